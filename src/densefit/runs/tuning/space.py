"""The search space: which settings a search varies, and over what values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from densefit.model.settings.config import Config, find_setting, make_config
from densefit.support.errors import DensefitError
from densefit.training.splits.dataset import Dataset


@dataclass(frozen=True)
class Range:
    """A number drawn uniformly from `low` to `high`."""

    low: float
    high: float


@dataclass(frozen=True)
class LogRange(Range):
    """A number drawn log-uniformly from `low` to `high`, so each factor of ten is as likely."""


# Maps each setting's name to a Range, a list of choices or a constant.
Space = Mapping[str, object]
ValidatedSpace = dict[str, Range | list[object]]

# These decide what the validation rows are, so trials that varied them could not be compared.
_FIXED_GROUPS = ("Reading files",)
_FIXED = {"validation", "threads", "device", "backend", "recipe", "folds", "task", "loss"}
_FIXED |= {"positive", "decide"}  # These change no loss.


def parse_variation(text: str) -> tuple[str, object]:
    """Parse one `--vary` option: NAME=LOW:HIGH, NAME=log:LOW:HIGH or NAME=A/B/C."""
    name, equals, values = (part.strip() for part in text.partition("="))
    *kind, low, high = ["", *values.split(":")]
    try:
        if not equals or kind not in ([], [""], ["", "log"]):
            raise ValueError
        interval = kind and (LogRange if "log" in kind else Range)(float(low), float(high))
    except ValueError:
        raise DensefitError(
            f"cannot read {text!r}; write NAME=LOW:HIGH, NAME=log:LOW:HIGH or NAME=A/B/C"
        ) from None
    return name.replace("-", "_"), interval or values.split("/")


def split_space(space: Space) -> tuple[ValidatedSpace, dict[str, object]]:
    """Validate a user's space, and return the settings that vary and those that are constant."""
    varied: ValidatedSpace = {}
    constants = {}
    for name, values in space.items():
        setting = find_setting(name)
        if isinstance(values, Range):
            if not values.low < values.high or (isinstance(values, LogRange) and values.low <= 0):
                raise DensefitError(f"{name}'s range must rise, and a log range start above 0")
            low, high = (
                getattr(make_config(None, **{name: end}), name) for end in (values.low, values.high)
            )
            varied[name] = type(values)(
                *(end[0] if isinstance(end, tuple) else end for end in (low, high))
            )
        elif isinstance(values, list) and len(values) != 1:
            if not values:
                raise DensefitError(f"the list of values for {name} is empty")
            varied[name] = [getattr(make_config(None, **{name: value}), name) for value in values]
        else:
            constants[name] = values[0] if isinstance(values, list) else values
        if name in varied and (name in _FIXED or setting.group in _FIXED_GROUPS):
            raise DensefitError(f"{name} must be the same for every trial; give it one value")
    return varied, constants


def space_from_json(content: Mapping[str, object], logarithmic: list[str]) -> ValidatedSpace:
    """Rebuild a space from a study file. `logarithmic` names the settings that are `LogRange`s."""
    space = {
        name: (LogRange if name in logarithmic else Range)(**values)
        if isinstance(values, dict)
        else values
        for name, values in content.items()
    }
    return split_space(space)[0]


def default_space(given: Config, recipe: Config, dataset: Dataset) -> ValidatedSpace:
    """Vary the settings that matter most, around the values that the recipe chose.

    `given` has the user's own settings, which are never varied. `recipe` is the same config after
    the recipe has resolved it.
    """
    rate = recipe.learning_rate or 1.0
    space: ValidatedSpace = {"learning_rate": LogRange(rate / 10, rate * 5)}
    if recipe.optimiser == "lbfgs":
        space = {"l2": LogRange(1e-6, 1.0)}
    else:
        space["weight_decay"] = LogRange(min(1e-3, 1e-4 / rate), min(1.0, 0.1 / rate))
    if "label_smoothing" not in dataset.target.preferences:
        space["label_smoothing"] = Range(0.0, 0.2)
    if recipe.hidden:
        if not recipe.first_activation:  # One function for all layers would replace that.
            space["activation"] = list(dict.fromkeys(["relu", "gelu", recipe.activation]))
        if recipe.optimiser != "lbfgs" and not isinstance(recipe.dropout, tuple):
            space["dropout"] = Range(0.0, 0.2 if recipe.spatial_prior else 0.5)
        if dataset.schema.column_names and not isinstance(given.dropout, tuple):
            shapes = [(units,) * depth for units in (64, 128, 256, 512) for depth in (1, 2, 3)]
            space["hidden"] = list(dict.fromkeys([*shapes, recipe.hidden]))
    if recipe.features == "compact":
        space["whitening"] = Range(0.0, 0.5)
    return {name: values for name, values in space.items() if getattr(given, name) is None}


def covers(space: ValidatedSpace, settings: dict[str, object]) -> bool:
    """Whether every one of the settings lies inside the space."""
    return all(
        values.low <= cast(float, settings[name]) <= values.high
        if isinstance(values, Range)
        else settings[name] in values
        for name, values in space.items()
    )
