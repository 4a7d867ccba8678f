"""The settings that a verdict suggests against underfitting, overfitting or a harmful choice."""

import shlex

from densefit.features.schema import Schema
from densefit.settings.config import Config, spell
from densefit.targets.evaluation import Advice

_NARROW, _USUAL_HIDDEN = 32, (128, 128)

Settings = dict[str, object]


def is_narrow(config: Config) -> bool:
    """Whether the network has no hidden layer, or one with very few units."""
    return config.activation != "custom" and min(config.hidden or (0,)) < _NARROW


def for_harmful_settings(config: Config, schema: Schema) -> Advice | None:
    """Advice on any settings that no recipe chooses, and that can stop a network from learning."""
    found: list[tuple[str, Settings]] = []
    usual_rate = 0.01 if config.optimiser == "sgd" else 0.001
    if config.features in ("raw", "centred"):
        is_compact = schema.image_shape and config.recipe == "auto" and config.optimiser != "lbfgs"
        harm = f"--features {config.features} leaves the inputs unscaled."
        found.append((harm, {"features": "compact" if is_compact else "standard"}))
    if config.optimiser != "lbfgs" and (config.learning_rate or 0) > 100 * usual_rate:
        harm = f"--learning-rate {spell(config.learning_rate)} takes very large steps."
        found.append((harm, {"learning_rate": usual_rate}))
    if not found:
        return None
    text = " ".join(["Your settings are the likely cause.", *(harm for harm, _ in found)])
    return Advice(text, {name: value for _, each in found for name, value in each.items()})


def for_underfitting(config: Config, seconds: float, is_still_falling: bool) -> Settings:
    """Relax any setting that limits the network, and train longer if the loss was still falling."""
    settings: Settings = {}
    if is_narrow(config):
        settings["hidden"] = _USUAL_HIDDEN
    if _dropout(config) > 0.45:
        settings["dropout"] = 0.1
    if (config.l2 or 0) > 0.005:
        settings["l2"] = 0.0001
    if (config.weight_decay or 0) > 1:
        settings["weight_decay"] = 0.1
    least = 0.005 if config.optimiser == "sgd" else 0.0005
    if config.optimiser != "lbfgs" and (config.learning_rate or 1) < least:
        settings["learning_rate"] = 10 * least
    if is_still_falling and (config.time or (config.folds or 1) > 1 or config.stages):
        settings["time"] = max(2, round(4 * (config.time or seconds)))
    elif is_still_falling and config.steps:
        settings["steps"] = 4 * config.steps
    elif is_still_falling:
        settings["epochs"] = max(4 * (config.epochs or 0), 20)
    return settings


def for_overfitting(config: Config, has_risen: bool) -> Settings:
    """Add regularisation, and keep the best weights if the validation loss has risen."""
    settings: Settings = {"keep_best": True} if has_risen and not config.keep_best else {}
    if config.optimiser == "lbfgs" or not config.hidden:
        return settings | {"l2": max(10 * (config.l2 or 0), 0.01)}
    if _dropout(config) < 0.3:
        settings["dropout"] = 0.2 if config.spatial_prior and not _dropout(config) else 0.4
    if (decay := config.weight_decay or 0) < 0.05 and config.optimiser != "sgd":
        settings["weight_decay"] = max(0.1, 2 * decay)
    return settings


def format_advice(advice: Advice) -> str:
    """The advice's text, followed by its settings as command-line options."""
    options = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(spell(value))}")
        for name, value in advice.settings.items()
    ]
    return (advice.text + f" Try {' '.join(options)}." * bool(options)).strip()


def _dropout(config: Config) -> float:
    rates = config.dropout
    return max(rates, default=0.0) if isinstance(rates, tuple) else rates or 0.0
