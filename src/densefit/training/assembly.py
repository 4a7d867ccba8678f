"""Building the features, the network and the step rule that a resolved Config describes."""

import math
import operator

import numpy as np

from densefit.backends.engine import StepRule
from densefit.features.forms import ImageForm, TableForm
from densefit.features.images.compact import CompactImage
from densefit.features.standard import Standardised
from densefit.features.tables.columns import Kind
from densefit.features.tables.expansion import Expansion
from densefit.model.scorer import Features, View, choose_views
from densefit.net import SGD, AdamW, Architecture, CrossEntropy, Network
from densefit.net.initialisers import Initialiser
from densefit.net.tiles import grid_positions, wire_tiles
from densefit.recipes.symmetry import shift_step
from densefit.settings.config import Resolved
from densefit.support import limits
from densefit.support.arrays import is_sparse
from densefit.support.errors import DensefitError
from densefit.training.problem import Problem

_SAMPLE_NUMBERS = 8_000_000
_WIDE = 1000  # A sample of a sparse matrix with more columns misses most of them.


def fit_features(config: Resolved, problem: Problem) -> Features:
    row_size = math.prod(problem.train.rows.shape[1:])
    if config.features == "compact":
        sample = problem.train.sample(int(np.clip(2_000_000 // row_size, 32, 1000))).inputs()
        return CompactImage.fit(sample, config.side, config.whitening)
    if config.features == "robust" and is_sparse(rows := problem.train.rows) and row_size > _WIDE:
        return Standardised.fit_sparse(rows[problem.train.index])
    part = problem.train.sample(max(200, _SAMPLE_NUMBERS // row_size))
    sample = part.inputs()
    if isinstance(problem.form, TableForm):
        kinds: list[Kind] = [column.kind for column in problem.form.columns]
    elif config.features == "robust" or config.bins:
        kinds = ["number"] * row_size
    else:
        return Standardised.fit(sample, config.features != "raw", config.features == "standard")
    return Expansion.fit(
        sample, part.labels, kinds, config.bins, robust=config.features == "robust"
    )


def build_network(
    config: Resolved, problem: Problem, features: Features, own: Initialiser | None
) -> Network:
    if config.initialiser == "custom" and own is None:
        raise DensefitError(
            "these settings come from a run with its own initialiser; pass it again"
        )
    hidden, dropout = config.hidden, config.dropout
    sizes = (features.width, *hidden, len(problem.classes))
    _check_memory(config, sizes)
    sources: tuple[np.ndarray, ...] = ()
    if config.spatial_prior:
        sources = wire_tiles(_positions(features, problem), hidden, config.tiles, config.fan_in)
    architecture = Architecture(
        sizes,
        config.activation,
        config.batch_norm,
        dropout if isinstance(dropout, tuple) else (dropout,) * len(hidden),
        sources,
    )
    initialiser = own or config.initialiser
    return Network.create(architecture, initialiser=initialiser, seed=config.seed, dtype=np.float32)


def step_rule(config: Resolved) -> StepRule:
    optimiser = (
        SGD(config.momentum, config.weight_decay)
        if config.optimiser == "sgd"
        else AdamW(config.momentum, config.square_momentum, weight_decay=config.weight_decay)
    )
    loss = CrossEntropy(config.output, config.label_smoothing)
    return StepRule(loss, optimiser, config.l2, config.batch_size, config.device)


def prediction_views(config: Resolved, problem: Problem) -> tuple[View, ...]:
    """Only changes that training showed the network are worth averaging over."""
    if not isinstance(problem.form, ImageForm):
        return (View(),)
    step = min(config.shift, shift_step(problem.form.shape))
    return choose_views(config.views, step, config.mirror)


def _check_memory(config: Resolved, sizes: tuple[int, ...]) -> None:
    fan_in = config.fan_in if config.spatial_prior else ()
    weights = sum(map(operator.mul, fan_in + sizes[len(fan_in) :], sizes[1:]))
    # The parameters, their gradient, the optimiser's state, and copies for checks and files.
    copies = 60 if config.optimiser == "lbfgs" else 12
    numbers = copies * weights + 4 * max(config.batch_size, 64) * sum(sizes)
    limits.check_memory(4 * numbers, "this network", "use fewer hidden units or a smaller batch")


def _positions(features: Features, problem: Problem) -> np.ndarray:
    if isinstance(features, CompactImage):
        return np.concatenate([grid_positions(*shape) for shape in features.shapes])
    height, width, channels = problem.train.rows.shape[1:]
    return np.repeat(grid_positions(height, width), channels, axis=0)
