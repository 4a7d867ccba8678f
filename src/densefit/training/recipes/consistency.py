"""Settings that are each valid, but not together or not for this data."""

from collections.abc import Collection

from densefit.model.settings.config import DIVERSIFIED, Config
from densefit.model.settings.specs import SOLVERS
from densefit.support.errors import DensefitError
from densefit.tasks.decisions import ThresholdCriterion
from densefit.tasks.quantities import monotone_directions
from densefit.tasks.thresholds import with_decision
from densefit.training.recipes.members import is_solvable
from densefit.training.recipes.portfolio import PORTFOLIO
from densefit.training.splits.dataset import Dataset

_AUGMENTATIONS = ("shift", "rotation", "scale", "mirror", "elastic")


def refuse_conflicts(config: Config) -> None:
    """Refuse settings that contradict each other. Any of them may still be open."""
    if config.decide is not None:
        ThresholdCriterion.parse(config.decide)
    _check_length(config)
    _check_names("diversify", config.diversify or (), DIVERSIFIED)
    _check_names("members", config.members or (), PORTFOLIO)
    _check_network(config)
    _check_optimiser(config)
    _check_validation(config)
    _check_tiles(config)


def _check_length(config: Config) -> None:
    # With further members, a time says how many are tried, and steps are the first one's length.
    is_timed = config.stages or (config.time and not config.members)
    lengths = [length for length in (is_timed, config.epochs, config.steps) if length]
    if len(lengths) > 1:
        raise DensefitError("give only one of time, epochs and steps")


def _check_names(setting: str, names: Collection[str], known: Collection[str]) -> None:
    unknown = sorted(set(names) - set(known))
    if unknown:
        raise DensefitError(f"{setting} has {unknown[0]!r}; choose from {', '.join(known)}")


def _check_network(config: Config) -> None:
    hidden, dropout = config.hidden, config.dropout
    if hidden is not None and isinstance(dropout, tuple) and len(dropout) != len(hidden):
        raise DensefitError(f"dropout has {len(dropout)} rates for {len(hidden)} hidden layers")
    if config.gates and (config.batch_norm or config.features not in (None, "sparse", "robust")):
        raise DensefitError("gates need sparse or robust features, and no batch normalisation")
    if config.gates and config.optimiser not in (None, "adamw", "muon"):
        raise DensefitError("gates need the optimiser adamw or muon")
    if config.increasing or config.decreasing:
        if {config.activation, config.first_activation} - {None, "relu", "tanh", "sigmoid"}:
            raise DensefitError("a monotone network's activation is relu, tanh or sigmoid")
        if config.optimiser in SOLVERS:
            raise DensefitError(f"{config.optimiser} cannot keep to increasing or decreasing")
    if config.initialiser == "zero" and hidden:
        raise DensefitError("hidden units that start at zero never learn; zero suits hidden=none")


def _check_optimiser(config: Config) -> None:
    if config.optimiser in SOLVERS and (config.hidden or config.refit or config.time):
        raise DensefitError(f"{config.optimiser} takes no hidden layer, no refit and no time")
    if config.precision == "bfloat16" and config.backend not in (None, "fused"):
        raise DensefitError("bfloat16 needs the fused backend, and steps on batches")
    if config.optimiser == "lbfgs":
        drops = any(config.dropout) if isinstance(config.dropout, tuple) else config.dropout
        if drops or any(getattr(config, name) for name in _AUGMENTATIONS):
            raise DensefitError("L-BFGS needs a fixed cost, so no dropout or augmentation")
        if config.backend == "torch" or config.steps or config.stages:
            raise DensefitError("L-BFGS runs on the CPU with NumPy, and counts in epochs")
    if (config.learning_rate or 0) * (config.weight_decay or 0) >= 1:
        raise DensefitError(
            "training would diverge at step 1: learning_rate x weight_decay must be below 1"
        )


def _check_validation(config: Config) -> None:
    if config.folds and config.folds > 1 and config.refit:
        raise DensefitError("folds train an ensemble, and refit is for a single network")
    if config.folds and config.validation and round(1 / config.validation) < config.folds:
        raise DensefitError(
            f"{config.folds} folds cannot each hold out {config.validation:g} of the rows"
        )
    if config.refit and (config.time or config.optimiser == "lbfgs"):
        raise DensefitError("refit goes with neither a time budget nor L-BFGS")


def _check_tiles(config: Config) -> None:
    hidden, tiles, fan_in = config.hidden, config.tiles, config.fan_in
    if (tiles or fan_in) and hidden is None:
        raise DensefitError("tiles and fan_in describe the layers in hidden; give that too")
    if tiles and hidden:
        fits = all(units % side**2 == 0 for units, side in zip(hidden, tiles))
        if len(tiles) > len(hidden) or not fits:
            raise DensefitError("each tiled layer's units must be a multiple of its tiles squared")
    if tiles and fan_in and len(tiles) != len(fan_in):
        raise DensefitError("fan_in needs one number for each of tiles")


def refuse_unsuited(request: Config, dataset: Dataset) -> None:
    """Refuse settings that this data cannot take."""
    _check_inputs(request, dataset)
    _check_members(request, dataset)
    for name in ("gates", "max_size", "increasing", "decreasing"):
        if getattr(request, name) and not dataset.schema.column_names:
            raise DensefitError(f"{name} is for tables, not images")
    if request.increasing or request.decreasing:  # Each of these refuses what it cannot constrain.
        dataset.schema.directions(request.increasing or (), request.decreasing or ())
        monotone_directions(dataset.task)
    if request.optimiser in SOLVERS:
        has_text = "text" in dataset.schema.column_kinds
        if has_text or not dataset.first_validation or not is_solvable(dataset):
            raise DensefitError(
                f"{request.optimiser} needs validation rows, numbers to predict by the squared "
                "loss, and a table with no text that is small enough to solve at once"
            )
    _check_held_out_rows(request, dataset)


def _check_inputs(request: Config, dataset: Dataset) -> None:
    if not dataset.schema.image_shape:
        for_images = (*_AUGMENTATIONS, "spatial_prior", "tiles")
        asked = [name for name in for_images if getattr(request, name)]
        if request.features == "compact":
            asked.append("features=compact")
        if request.views not in (None, 1):
            asked.append("views")
        if asked:
            raise DensefitError(
                f"{', '.join(asked)} needs images, of shape (count, height, width[, channels])"
            )
    elif request.features in ("robust", "sparse") or request.bins or request.generated:
        raise DensefitError(
            "sparse and robust features, bins and generated columns are for tables, not images"
        )
    if dataset.schema.kind == "table" and request.features in ("centred", "raw"):
        raise DensefitError("a table's features are sparse, robust or standard")
    if request.text and request.features not in (None, "sparse"):
        raise DensefitError("text needs features=sparse")


def _check_members(request: Config, dataset: Dataset) -> None:
    if not request.members:
        return
    if len(dataset.folds) == 1 or not dataset.schema.column_names:
        raise DensefitError("members needs a table with folds")
    for name in request.members:
        design = PORTFOLIO[name]
        has_no_inputs = dataset.schema.column_kinds == {"text"} and not design.reads_text
        if has_no_inputs or (design.is_solved and not is_solvable(dataset)):
            raise DensefitError(f"the member {name!r} does not suit this table")


def _check_held_out_rows(request: Config, dataset: Dataset) -> None:
    if request.refit and dataset.validation_folds.kind == "given":
        raise DensefitError("refit takes back rows that were held out, not your own validation set")
    need_validation = ["patience", "keep_best", "calibrate"]
    if request.decide:
        # This refuses a task that has no thresholds.
        with_decision(dataset.task, None, "threshold=0.5")
        if ThresholdCriterion.parse(request.decide).kind != "threshold":
            need_validation.append("decide")
    for name in need_validation:
        if getattr(request, name) and not dataset.first_validation:
            raise DensefitError(f"{name} needs validation rows, and there are none")
