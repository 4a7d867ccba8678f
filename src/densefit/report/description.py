"""Describing the network and its training in a few lines, for the terminal and the report."""

from densefit.features.augmentation import Augmentation
from densefit.model.settings.config import Config
from densefit.model.settings.specs import Spec

_FEATURES = {
    "compact": "images reduced to a side of {}",
    "sparse": "columns scaled and encoded",
    "robust": "robustly scaled inputs",
    "standard": "standardised inputs",
    "centred": "centred inputs",
    "raw": "unscaled inputs",
}


def describe_config(config: Config) -> list[str]:
    """Summarise a resolved config, in which the recipe has filled every open setting."""
    spec = Spec.of(config)
    title = "First design" if config.members else "Network"
    plan = _describe_optimiser(spec)
    if spec.patience:
        plan = f"up to {plan}"
    lines = [f"{title}: {_describe_network(config)}", f"Training plan: {plan}"]
    if config.folds and config.folds > 1:
        lines.append(f"Averaging: each of {config.folds} folds trains its own networks")
    if config.members:
        designs = ", ".join(dict.fromkeys(config.members))
        lines.append(f"Ensemble: these designs also train, and stay if they help: {designs}")
    if config.refit:
        lines.append("Refit: after validation, the network trains again on all rows")
    transforms = _describe_augmentation(spec.augmentation)
    if transforms:
        lines.append(f"Augmentation: {transforms}")
    if spec.views > 1:
        lines.append(f"Test-time augmentation: predictions average {spec.views} views of an image")
    return lines


def _describe_network(config: Config) -> str:
    if config.hidden:
        parts = [f"hidden layers of {', '.join(map(str, config.hidden))}"]
    elif config.activation == "custom":
        parts = ["your own blocks"]
    else:
        parts = ["no hidden layer"]
    if config.spatial_prior and config.tiles:
        parts.append(f"spatial prior on {len(config.tiles)} of them")
    if config.gates:
        parts.append("learnt column selection")
    features = config.features if config.features else "standard"
    parts.append(_FEATURES[features].format(config.side))
    return "; ".join(parts)


def _describe_optimiser(spec: Spec) -> str:
    if spec.is_solved:
        return f"{spec.optimiser} regression, with the penalty that suits the validation rows"
    if spec.optimiser == "lbfgs":
        length = f"{spec.epochs:,} epochs" if spec.epochs else f"{spec.time:g} s"
        return f"{length} of lbfgs"
    if sum(spec.stages):
        length = f"{sum(spec.stages):,g} steps"
    elif spec.time:
        length = f"{spec.time:,g} s"
    elif spec.epochs:
        length = f"{spec.epochs:,g} epochs"
    else:
        length = f"{spec.steps:,g} steps"
    return (
        f"{length} of {spec.optimiser}, rate {spec.learning_rate:g}, batches of {spec.batch_size}"
    )


def _describe_augmentation(augmentation: Augmentation) -> str:
    amounts = {
        f"shifts of {augmentation.shift} px": augmentation.shift,
        f"rotation to {augmentation.rotation:g}°": augmentation.rotation,
        f"stretching to {augmentation.scale:.0%}": augmentation.scale,
        f"bending by {augmentation.elastic:g} px": augmentation.elastic,
        "mirroring": augmentation.mirror,
    }
    return ", ".join(name for name, amount in amounts.items() if amount)
