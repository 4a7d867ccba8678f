"""The search space: which settings a search varies, and over what values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from densefit.model.settings.config import Config, checked, find_setting
from densefit.model.settings.specs import Spec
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

# These decide the validation rows or the score, so trials that varied them could not be compared.
_FIXED_GROUPS = ("Reading files",)
_FIXED = {
    "validation", "folds", "cv", "data_hash", "threads", "device", "backend", "recipe", "task",
    "loss", "metric",
}  # fmt: skip
_FIXED |= {"positive", "decide"}  # These change no loss.


def parse_variation(text: str) -> tuple[str, object]:
    """Parse one `--vary` option: NAME=LOW:HIGH, NAME=log:LOW:HIGH or NAME=A/B/C."""
    name, equals, values = text.partition("=")
    name = name.strip().replace("-", "_")
    values = values.strip()
    if equals:
        with suppress(ValueError):
            match values.split(":"):
                case [choices]:
                    return name, choices.split("/")
                case [low, high]:
                    return name, Range(float(low), float(high))
                case ["log", low, high]:
                    return name, LogRange(float(low), float(high))
    raise DensefitError(
        f"cannot read {text!r}; write NAME=LOW:HIGH, NAME=log:LOW:HIGH or NAME=A/B/C"
    )


def split_space(space: Space) -> tuple[ValidatedSpace, dict[str, object]]:
    """Validate a user's space, and return the settings that vary and those that are constant."""
    varied: ValidatedSpace = {}
    constants = {}
    for name, values in space.items():
        setting = find_setting(name)
        if isinstance(values, Range):
            varied[name] = _checked_range(name, values)
        elif not isinstance(values, list):
            constants[name] = values
        elif not values:
            raise DensefitError(f"the list of values for {name} is empty")
        elif len(values) == 1:
            constants[name] = values[0]
        else:
            varied[name] = [typed(name, value) for value in values]
        if name in varied and (name in _FIXED or setting.group in _FIXED_GROUPS):
            raise DensefitError(f"{name} must be the same for every trial; give it one value")
    return varied, constants


def typed(name: str, value: object) -> object:
    """The value in the type of `Config`, such as a tuple where JSON has a list."""
    return None if value is None else checked(name, value)


def _checked_range(name: str, values: Range) -> Range:
    if not values.low < values.high or (isinstance(values, LogRange) and values.low <= 0):
        raise DensefitError(f"{name}'s range must rise, and a log range start above 0")
    low = checked(name, values.low)
    high = checked(name, values.high)
    if isinstance(low, tuple):  # A range over `hidden` is over the units of one layer.
        return replace(values, low=low[0], high=high[0])
    return replace(values, low=low, high=high)


def space_from_json(content: Mapping[str, object], logarithmic: list[str]) -> ValidatedSpace:
    """Rebuild a space from a study file. `logarithmic` names the settings that are `LogRange`s."""
    space = dict(content)
    for name, values in content.items():
        if isinstance(values, dict):
            kind = LogRange if name in logarithmic else Range
            space[name] = kind(**values)
    varied, _ = split_space(space)
    return varied


def default_space(request: Config, spec: Spec, dataset: Dataset) -> ValidatedSpace:
    """Vary the settings that matter most, around the values that the recipe chose for `spec`.

    The user's own settings are never varied.
    """
    space: ValidatedSpace = {}
    if spec.optimiser == "lbfgs":
        space["l2"] = LogRange(1e-6, 1.0)
    else:
        rate = spec.learning_rate
        space["learning_rate"] = LogRange(rate / 10, rate * 5)
        space["weight_decay"] = LogRange(min(1e-3, 1e-4 / rate), min(1.0, 0.1 / rate))
    if dataset.task.kind != "regression":
        space["label_smoothing"] = Range(0.0, 0.2)
    if spec.hidden:
        # One function for all layers would replace that of the first layer.
        if spec.first_activation == spec.activation and not request.first_activation:
            space["activation"] = _including(["relu", "gelu"], spec.activation)
        if spec.optimiser != "lbfgs" and not isinstance(spec.dropout, tuple):
            space["dropout"] = Range(0.0, 0.2 if spec.spatial_prior else 0.5)
        if dataset.schema.column_names and not isinstance(request.dropout, tuple):
            shapes = [(units,) * depth for units in (64, 128, 256, 512) for depth in (1, 2, 3)]
            space["hidden"] = _including(shapes, spec.hidden)
    if spec.features == "compact":
        space["whitening"] = Range(0.0, 0.5)
    return {name: values for name, values in space.items() if getattr(request, name) is None}


def _including(choices: Sequence[object], choice: object) -> list[object]:
    return list(dict.fromkeys([*choices, choice]))


def covers(space: ValidatedSpace, settings: dict[str, object]) -> bool:
    """Whether every one of the settings lies inside the space."""
    return all(_contains(values, settings[name]) for name, values in space.items())


def _contains(values: Range | list[object], value: object) -> bool:
    if isinstance(values, Range):
        return isinstance(value, int | float) and values.low <= value <= values.high
    return value in values
