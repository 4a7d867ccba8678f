"""The settings that a search may vary, and how."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from densefit.preparation.dataset import Dataset
from densefit.settings.config import Config, find_setting, make_config
from densefit.support.errors import DensefitError


@dataclass(frozen=True)
class Range:
    """Any number from low to high, all equally likely."""

    low: float
    high: float


@dataclass(frozen=True)
class LogRange(Range):
    """Any number from low to high, with each factor of ten equally likely."""


# For each setting a range, a list of values, or a constant.
Space = Mapping[str, object]
CheckedSpace = dict[str, Range | list[object]]

# These decide what the validation rows are, so trials that varied them could not be compared.
_FIXED_GROUPS = ("Reading files",)
_FIXED = {"validation", "threads", "device", "backend", "recipe", "folds", "task", "loss"}
_FIXED |= {"positive", "decide"}  # These change no loss.


def parse_variation(text: str) -> tuple[str, object]:
    """Read NAME=LOW:HIGH, NAME=log:LOW:HIGH or NAME=A/B/C."""
    name, equals, values = (part.strip() for part in text.partition("="))
    *kind, low, high = ["", *values.split(":")]
    try:
        if not equals or kind not in ([], [""], ["", "log"]):
            raise ValueError
        span = kind and (LogRange if "log" in kind else Range)(float(low), float(high))
    except ValueError:
        raise DensefitError(
            f"cannot read {text!r}; write NAME=LOW:HIGH, NAME=log:LOW:HIGH or NAME=A/B/C"
        ) from None
    return name.replace("-", "_"), span or values.split("/")


def split_space(space: Space) -> tuple[CheckedSpace, dict[str, object]]:
    """Check a space, and return what varies and what is constant."""
    varied: CheckedSpace = {}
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


def stored_space(content: Mapping[str, object], logarithmic: list[str]) -> CheckedSpace:
    """A space from the JSON of a study."""
    space = {
        name: (LogRange if name in logarithmic else Range)(**values)
        if isinstance(values, dict)
        else values
        for name, values in content.items()
    }
    return split_space(space)[0]


def default_space(given: Config, recipe: Config, dataset: Dataset) -> CheckedSpace:
    """Vary what matters most, around the recipe's choices, unless the user fixed it."""
    rate = recipe.learning_rate or 1.0
    space: CheckedSpace = {"learning_rate": LogRange(rate / 10, rate * 5)}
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


def covers(space: CheckedSpace, settings: dict[str, object]) -> bool:
    return all(
        values.low <= cast(float, settings[name]) <= values.high
        if isinstance(values, Range)
        else settings[name] in values
        for name, values in space.items()
    )
