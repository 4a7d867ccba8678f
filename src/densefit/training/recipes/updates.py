"""The specs for a warm start: a round of an update, and a pass of `partial_fit`.

The networks exist already, so these specs' description of a network goes unused.
"""

from dataclasses import replace

from densefit.model.member import Member
from densefit.model.predictor import Predictor
from densefit.model.settings.config import Config, fill
from densefit.model.settings.specs import Spec
from densefit.net import ACTIVATIONS, Dense
from densefit.support.errors import DensefitError
from densefit.training.recipes import make_plan, with_compiled_engine
from densefit.training.splits.dataset import Dataset

_FEWEST_STEPS = 30


def update_spec(request: Config, dataset: Dataset, earlier: Predictor) -> Spec:
    """`updates/fine_tuning.py` gives each round its own learning rate."""
    if not all(_has_kernels(member) for member in earlier.members):
        request = fill(request, backend="numpy")
    objective = earlier.objective
    request = fill(
        with_compiled_engine(request),
        recipe="plain",
        increasing=objective.increasing,
        decreasing=objective.decreasing,
        class_weight=objective.class_weight,
    )
    rows = len(dataset.first_train)
    sixteens = max(2, min(round(rows**0.5 / 8), 16))
    batch_size = min(rows, 16 * sixteens)
    steps = max(_FEWEST_STEPS, rows // batch_size)
    return replace(
        make_plan(request, dataset).first,
        epochs=0,
        steps=steps,
        check_every=steps,
        batch_size=batch_size,
        schedule="linear",
        warm_up=0.2,
        square_momentum=0.99,
        # The model's test-time augmentation shows which changes to an image keep its label.
        shift=max(view.down for view in earlier.views),
        mirror=any(view.mirrored for view in earlier.views),
    )


def partial_fit_spec(spec: Spec, rows: int, steps_taken: int) -> Spec:
    """One pass over so many rows, at a constant rate."""
    if not spec.takes_steps or spec.class_weight == "balanced":
        raise DensefitError("L-BFGS and balanced class weights need all the data at once")
    if spec.batch_norm and rows < 2:
        raise DensefitError("batch normalisation needs batches of 2 or more rows")
    return replace(
        spec.for_epochs(1).without_validation(),
        seed=spec.seed + steps_taken,  # Each pass then shuffles the rows differently.
        batch_size=min(spec.batch_size, rows),
        schedule="constant",
        averaging=0.0,
    )


def _has_kernels(member: Member) -> bool:
    """Only the reference engine runs custom blocks and activations."""
    known = (None, *ACTIVATIONS.values())
    blocks = member.network.architecture.blocks
    return all(type(block) is Dense and block.activation in known for block in blocks)
