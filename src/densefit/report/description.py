"""Describing the network and its training in a few lines, for the terminal and the report."""

from densefit.features.augmentation import Augmentation
from densefit.model.settings.config import Config
from densefit.model.settings.specs import driver_of, piece_of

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
    title = "First design" if config.members else "Network"
    lines = [
        f"{title}: {_describe_network(config)}",
        f"Training plan: {'up to ' * bool(config.patience)}{driver_of(config).describe()}",
    ]
    if (folds := config.folds or 1) > 1:
        lines.append(f"Averaging: each of {folds} folds trains its own networks")
    if kinds := list(dict.fromkeys(config.members or ())):
        lines.append(
            f"Ensemble: these designs also train, and stay if they help: {', '.join(kinds)}"
        )
    if config.refit:
        lines.append("Refit: after validation, the network trains again on all rows")
    if transforms := _describe_augmentation(piece_of(config, Augmentation)):
        lines.append(f"Augmentation: {transforms}")
    if (config.views or 1) > 1:
        lines.append(
            f"Test-time augmentation: predictions average {config.views} views of an image"
        )
    return lines


def _describe_network(config: Config) -> str:
    if config.hidden:
        layers = f"hidden layers of {', '.join(map(str, config.hidden))}"
    else:
        layers = "your own blocks" if config.activation == "custom" else "no hidden layer"
    if config.spatial_prior and config.tiles:
        layers += f"; spatial prior on {len(config.tiles)} of them"
    layers += "; learnt column selection" * bool(config.gates)
    return f"{layers}; {_FEATURES[config.features or 'standard'].format(config.side)}"


def _describe_augmentation(augmentation: Augmentation) -> str:
    amounts = {
        f"shifts of {augmentation.shift} px": augmentation.shift,
        f"rotation to {augmentation.rotation:g}°": augmentation.rotation,
        f"stretching to {augmentation.scale:.0%}": augmentation.scale,
        f"bending by {augmentation.elastic:g} px": augmentation.elastic,
        "mirroring": augmentation.mirror,
    }
    return ", ".join(name for name, amount in amounts.items() if amount)
