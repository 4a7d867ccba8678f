"""The settings that apply to only some data, which the help and config.toml otherwise leave out."""

from densefit.model.settings.config import Config, as_dict

_FOR_IMAGES = (
    "image_size", "transpose", "skip_damaged", "spatial_prior", "tiles", "fan_in", "side",
    "whitening", "shift", "rotation", "scale", "mirror", "elastic", "views",
)  # fmt: skip
_FOR_TABLES = (
    "max_size", "lookup_dropout", "gates", "gate_pace", "gate_penalty", "factor_decay",
    "increasing", "decreasing", "bins", "generated", "min_frequency", "members", "diversify",
)  # fmt: skip
_NOT_FOR_TASK = {
    "classification": ("tweedie_power", "exposure_column", "label_separator"),
    "multilabel": ("tweedie_power", "exposure_column", "positive", "decide"),
    "regression": (
        "positive", "decide", "output", "label_smoothing", "class_weight", "label_separator",
    ),
}  # fmt: skip
# The values with which a setting does nothing, where that is not simply zero, false or empty.
_IDLE_VALUES = {"views": 1, "min_frequency": 2, "output": "softmax", "class_weight": "equal"}


def inapplicable_settings(has_images: bool | None, task: str | None) -> set[str]:
    """The names of the settings that play no part. Either argument is None if it is not known."""
    names: set[str] = set()
    if has_images is not None:
        names.update(_FOR_TABLES if has_images else _FOR_IMAGES)
    if task in _NOT_FOR_TASK:
        names.update(_NOT_FOR_TASK[task])
    return names


def applicable_settings(config: Config, data_kind: str) -> dict[str, object]:
    """A trained model's settings, without the idle ones that a later run would fill in again.

    `data_kind` is that of its schema.
    """
    settings = as_dict(config)
    for name in inapplicable_settings(data_kind == "images", config.task) & settings.keys():
        if not settings[name] or settings[name] == _IDLE_VALUES.get(name):
            del settings[name]
    return settings
