"""Settings that are each valid, but not together or not for this data."""

from densefit.model.settings.config import DIVERSIFIED, Config
from densefit.support.errors import DensefitError
from densefit.tasks.decisions import ThresholdCriterion
from densefit.training.recipes.members import is_solvable
from densefit.training.recipes.portfolio import PORTFOLIO
from densefit.training.splits.dataset import Dataset

_AUGMENTATIONS = ("shift", "rotation", "scale", "mirror", "elastic")


def refuse_conflicts(config: Config) -> None:
    hidden, dropout = config.hidden, config.dropout
    if config.decide is not None:
        ThresholdCriterion.parse(config.decide)
    # With further members, a time says how many are tried, and steps are the first one's length.
    is_timed = config.stages or (config.time and not config.members)
    if sum(map(bool, (is_timed, config.epochs, config.steps))) > 1:
        raise DensefitError("give only one of time, epochs and steps")
    if hidden is not None and isinstance(dropout, tuple) and len(dropout) != len(hidden):
        raise DensefitError(f"dropout has {len(dropout)} rates for {len(hidden)} hidden layers")
    if unknown := sorted({*(config.diversify or ())} - {*DIVERSIFIED}):
        raise DensefitError(f"diversify has {unknown[0]!r}; choose from {', '.join(DIVERSIFIED)}")
    if unknown := sorted({*(config.members or ())} - {*PORTFOLIO}):
        raise DensefitError(f"members has {unknown[0]!r}; choose from {', '.join(PORTFOLIO)}")
    if config.gates and (config.batch_norm or config.features not in (None, "sparse", "robust")):
        raise DensefitError("gates need sparse or robust features, and no batch normalisation")
    if config.gates and config.optimiser not in (None, "adamw", "muon"):
        raise DensefitError("gates need the optimiser adamw or muon")
    if config.optimiser in ("ridge", "lasso") and (hidden or config.refit or config.time):
        raise DensefitError(f"{config.optimiser} takes no hidden layer, no refit and no time")
    if config.increasing or config.decreasing:
        if {config.activation, config.first_activation} - {None, "relu", "tanh", "sigmoid"}:
            raise DensefitError("a monotone network's activation is relu, tanh or sigmoid")
        if config.optimiser in ("ridge", "lasso"):
            raise DensefitError(f"{config.optimiser} cannot keep to increasing or decreasing")
    if config.precision == "bfloat16" and config.backend not in (None, "fused"):
        raise DensefitError("bfloat16 needs the fused backend, and steps on batches")
    if config.initialiser == "zero" and hidden:
        raise DensefitError("hidden units that start at zero never learn; zero suits hidden=none")
    if config.optimiser == "lbfgs":
        drops = any(dropout) if isinstance(dropout, tuple) else dropout
        if drops or any(getattr(config, name) for name in _AUGMENTATIONS):
            raise DensefitError("L-BFGS needs a fixed cost, so no dropout or augmentation")
        if config.backend == "torch" or config.steps or config.stages:
            raise DensefitError("L-BFGS runs on the CPU with NumPy, and counts in epochs")
    if (config.folds or 1) > 1 and (config.refit or config.validation):
        raise DensefitError(
            "folds hold out every row in turn, so go with neither validation nor refit"
        )
    if config.refit and (config.time or config.optimiser == "lbfgs"):
        raise DensefitError("refit goes with neither a time budget nor L-BFGS")
    if (config.learning_rate or 0) * (config.weight_decay or 0) >= 1:
        raise DensefitError(
            "training would diverge at step 1: learning_rate x weight_decay must be below 1"
        )
    if (config.tiles or config.fan_in) and hidden is None:
        raise DensefitError("tiles and fan_in describe the layers in hidden; give that too")
    if config.tiles and hidden:
        fits = all(units % side**2 == 0 for units, side in zip(hidden, config.tiles))
        if len(config.tiles) > len(hidden) or not fits:
            raise DensefitError("each tiled layer's units must be a multiple of its tiles squared")
    if config.tiles and config.fan_in and len(config.tiles) != len(config.fan_in):
        raise DensefitError("fan_in needs one number for each of tiles")


def refuse_unsuited(config: Config, dataset: Dataset) -> None:
    if not dataset.schema.image_shape:
        asked = [
            name for name in (*_AUGMENTATIONS, "spatial_prior", "tiles") if getattr(config, name)
        ]
        asked += ["features=compact"] * (config.features == "compact")
        asked += ["views"] * ((config.views or 1) > 1)
        if asked:
            raise DensefitError(
                f"{', '.join(asked)} needs images, of shape (count, height, width[, channels])"
            )
    elif config.features in ("robust", "sparse") or config.bins:
        raise DensefitError("sparse and robust features, and bins, are for tables, not images")
    if dataset.schema.kind == "table" and config.features in ("centred", "raw"):
        raise DensefitError("a table's features are sparse, robust or standard")
    if config.text and config.features not in (None, "sparse"):
        raise DensefitError("text needs features=sparse")
    if config.members and (len(dataset.splits) == 1 or not dataset.schema.column_names):
        raise DensefitError("members needs a table with folds")
    for name in config.members or ():
        design = PORTFOLIO[name]
        has_no_inputs = dataset.schema.column_kinds == {"text"} and not design.reads_text
        if has_no_inputs or (design.is_solved and not is_solvable(dataset)):
            raise DensefitError(f"the member {name!r} does not suit this table")
    for name in ("gates", "max_size", "increasing", "decreasing"):
        if getattr(config, name) and not dataset.schema.column_names:
            raise DensefitError(f"{name} is for tables, not images")
    if config.increasing or config.decreasing:  # Each of these refuses what it cannot constrain.
        dataset.schema.directions(config.increasing or (), config.decreasing or ())
        dataset.target.output_directions()
    is_solved = config.optimiser in ("ridge", "lasso")
    has_text = "text" in dataset.schema.column_kinds
    if is_solved and (has_text or not dataset.validation or not is_solvable(dataset)):
        raise DensefitError(
            f"{config.optimiser} needs validation rows, numbers to predict by the squared loss, "
            "and a table with no text that is small enough to solve at once"
        )
    if config.refit and dataset.validation and not dataset.validation_share:
        raise DensefitError("refit takes back rows that were held out, not your own validation set")
    if config.decide:
        dataset.target.decided(None, "threshold=0.5")  # Refuses a target that has no thresholds.
    is_chosen = config.decide and ThresholdCriterion.parse(config.decide).kind != "threshold"
    for name in ("patience", "keep_best", "calibrate", *["decide"] * bool(is_chosen)):
        if getattr(config, name) and not dataset.validation:
            raise DensefitError(f"{name} needs validation rows, and there are none")
