"""`Spec`: the complete settings of one member of an ensemble."""

import math
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Self

from densefit.engines.engine import step_work
from densefit.features.augmentation import Augmentation
from densefit.features.tables.encoders import MOST_BINNED_COLUMNS
from densefit.model.settings.config import (
    Backend,
    Config,
    Device,
    FeaturesName,
    InitialiserName,
    OptimiserName,
    Precision,
    ScheduleName,
)
from densefit.net.activations import ActivationName
from densefit.net.muon import Muon
from densefit.net.optimisers import SGD, AdamW, Optimiser
from densefit.tasks.classes import ClassWeight

# A timed run decides the length of each stage as it gets there, from its speed so far.
TIMED_STAGES = 20
SOLVERS = ("ridge", "lasso")  # These find a linear model's weights exactly, and take no steps.
# These are in the units of `step_work`.
_WORK_FOR_A_MEMBER = 1e9
_WORK_FOR_A_COLUMN = 3e7
_WORK_FOR_AN_UPDATE = 250  # For each weight.
_WORK_FOR_MUON = 25  # Times the square of a layer's units, and its inputs.
_INPUTS_FOR_A_LOOKUP = 3


@dataclass(frozen=True, kw_only=True)
class Spec:
    """All that decides how one network is built and trained, apart from its rows.

    A field means the same as the setting of that name in `Config`, but is never left open. The
    defaults are those of the plain recipe.
    """

    seed: int = 0
    threads: int = 1
    device: Device = "cpu"
    backend: Backend = "numpy"
    precision: Precision = "float32"

    # The inputs.
    features: FeaturesName = "standard"
    reads_text: bool = True  # In a table without text, this is the same for every member.
    bins: int = 0
    generated: int = 0
    min_frequency: int = 2
    side: int = 16
    whitening: float = 0.35
    shift: int = 0
    rotation: float = 0.0
    scale: float = 0.0
    mirror: bool = False
    elastic: float = 0.0
    views: int = 1

    # The network.
    hidden: tuple[int, ...] = (100,)
    activation: ActivationName = "relu"
    first_activation: ActivationName = "relu"
    batch_norm: bool = False
    dropout: float | tuple[float, ...] = 0.0
    lookup_dropout: float = 0.0
    gates: bool = False
    gate_pace: float = 2.0
    gate_penalty: float = 0.03
    factor_decay: float = 0.0
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    initialiser: InitialiserName = "he"
    spatial_prior: bool = False
    tiles: tuple[int, ...] = ()
    fan_in: tuple[int, ...] = ()

    # The cost.
    l2: float = 0.0
    label_smoothing: float = 0.0
    class_weight: ClassWeight = "equal"

    # The optimiser.
    optimiser: OptimiserName = "adamw"
    learning_rate: float = 0.001
    batch_size: int = 200
    momentum: float = 0.9
    square_momentum: float = 0.999
    weight_decay: float = 0.0
    muon_units: int = Muon.most_units
    muon_decay: float = 0.0
    schedule: ScheduleName = "constant"
    decay: float = 0.95
    warm_up: float = 0.05
    shuffle: bool = True

    # The length, in one of four units. The others are zero or empty.
    time: float = 0.0
    epochs: int = 0
    steps: int = 0
    stages: tuple[int, ...] = ()
    least_seconds: float = 0.0  # What a timed network may spend on steps, however late it starts.

    # Validation.
    check_every: int = 1
    patience: int = 0
    keep_best: bool = False
    averaging: float = 0.0
    calibrate: bool = False
    folds: int = 1  # With several, the temperature that judges each evaluation is kept near 1.

    @classmethod
    def of(cls, config: Config) -> Self:
        """These settings over the defaults. For a model's `config`, it is the first member's."""
        return cls(muon_decay=config.weight_decay or 0.0).overridden_by(config)

    def overridden_by(self, request: Config) -> Self:
        """This spec, with every setting that the user gave in place of its own."""
        given = {name: getattr(request, name) for name in SPEC_SETTINGS}
        spec = replace(self, **{name: value for name, value in given.items() if value is not None})
        if request.activation and not request.first_activation:
            spec = replace(spec, first_activation=request.activation)
        if request.text == ():
            spec = replace(spec, reads_text=False)
        if spec.steps:
            # The time then limits how many members are tried, and not this one's length.
            spec = replace(spec, time=0.0)
        return spec

    @property
    def is_solved(self) -> bool:
        """Whether the weights are solved for directly, by ridge or lasso regression."""
        return self.optimiser in SOLVERS

    @property
    def takes_steps(self) -> bool:
        """Whether it trains on batches. L-BFGS and the solvers read all the rows at once."""
        return self.optimiser in ("adamw", "muon", "sgd")

    @property
    def augmentation(self) -> Augmentation:
        return Augmentation(self.shift, self.rotation, self.scale, self.mirror, self.elastic)

    @property
    def activations(self) -> tuple[ActivationName, ...]:
        """The activation of each hidden layer."""
        if not self.hidden:
            return ()
        later = [self.activation for _ in self.hidden[1:]]
        return (self.first_activation, *later)

    @property
    def dropouts(self) -> tuple[float, ...]:
        """The dropout rate of each hidden layer."""
        if isinstance(self.dropout, tuple):
            return self.dropout
        return (self.dropout,) * len(self.hidden)

    def build_optimiser(self) -> Optimiser:
        if self.optimiser == "sgd":
            return SGD(self.momentum, self.weight_decay)
        if self.optimiser == "muon":
            return Muon(
                self.momentum,
                self.square_momentum,
                weight_decay=self.weight_decay,
                most_units=self.muon_units,
                matrix_decay=self.muon_decay,
            )
        return AdamW(self.momentum, self.square_momentum, weight_decay=self.weight_decay)

    def work(self, columns: int) -> float:
        """A rough measure of one network's time on a table, in the units of `step_work`."""
        fixed_work = _WORK_FOR_A_MEMBER + _WORK_FOR_A_COLUMN * columns
        if not self.takes_steps:
            return fixed_work
        binned = min(columns + self.generated, MOST_BINNED_COLUMNS)
        inputs = columns + binned * self.bins
        inputs_read = inputs
        if self.gates and self.bins:
            inputs_read = columns + binned * _INPUTS_FOR_A_LOOKUP
        units = (*self.hidden, 4)
        work = self.batch_size * step_work(connections((inputs_read, *units)), sum(units))
        work += _WORK_FOR_AN_UPDATE * connections((inputs, *units))
        if self.optimiser == "muon":
            for before, after in pairwise(self.hidden):
                work += _WORK_FOR_MUON * after**2 * before
        return fixed_work + self.steps * work

    def for_epochs(self, epochs: int) -> Self:
        """With this length, in place of any other."""
        return replace(self, epochs=epochs, time=0.0, steps=0, stages=())

    def shortened(self, share: float) -> Self:
        """With this share of the steps, and about as many evaluations."""
        steps = math.ceil(share * self.steps)
        return replace(self, steps=steps, check_every=math.ceil(share * self.check_every))

    def with_time_until(self, start: float, share: float) -> Self:
        """If it is timed, it ends when this share of the time that was left at `start` is used."""
        if not self.time:
            return self
        return replace(self, time=start + share * (self.time - start))

    def without_validation(self) -> Self:
        return replace(self, patience=0, keep_best=False, calibrate=False, folds=1)

    def reseeded(self, number: int) -> Self:
        """With the seed of one of a run's many networks."""
        return replace(self, seed=(self.seed * 128 + number) % 2**62)


# The settings that a `Config` and a `Spec` have in common.
SPEC_SETTINGS = tuple(
    field.name for field in fields(Spec) if field.name in Config.__struct_fields__
)


def connections(sizes: tuple[int, ...]) -> int:
    """The number of weights between fully connected layers of these sizes."""
    return sum(inputs * units for inputs, units in pairwise(sizes))


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return math.ceil(rows / batch_size)
