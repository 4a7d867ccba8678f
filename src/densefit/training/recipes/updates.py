"""The recipe for one round of an update. `training/fine_tuning.py` sets its learning rate."""

from densefit.model.record import ModelRecord
from densefit.model.settings.config import Config, fill, make_config
from densefit.model.settings.specs import Spec
from densefit.net import ACTIVATIONS, Dense
from densefit.training.recipes import make_plan, with_compiled_engine
from densefit.training.splits.dataset import Dataset

_FEWEST_STEPS = 30


def update_recipe(config: Config, dataset: Dataset, earlier: ModelRecord) -> Spec:
    """The networks exist already, so the spec's description of a network goes unused."""
    rows, objective, views = len(dataset.train), earlier.objective, earlier.views
    batch_size = min(rows, 16 * max(2, min(round(rows**0.5 / 8), 16)))
    steps = max(_FEWEST_STEPS, rows // batch_size)
    blocks = (block for each in earlier.members for block in each.network.architecture.blocks)
    if not all(type(b) is Dense and b.activation in (None, *ACTIVATIONS.values()) for b in blocks):
        config = fill(config, backend="numpy")  # Only the reference runs custom components.
    config = make_config(
        config,
        recipe="plain",
        steps=steps,
        check_every=steps,
        batch_size=batch_size,
        schedule="linear",
        warm_up=0.2,
        square_momentum=0.99,
        increasing=objective.increasing,
        decreasing=objective.decreasing,
        class_weight=objective.class_weight,
        # The model's test-time augmentation shows which changes to an image keep its label.
        shift=max(view.down for view in views),
        mirror=any(view.mirrored for view in views),
    )
    return make_plan(with_compiled_engine(config), dataset).first
