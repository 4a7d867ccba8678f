"""Write the typed keywords from `Config`. Run `make keywords` after changing that.

Editors and type checkers read only source, so they need the settings spelled out as a `TypedDict`.
"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from densefit.data.options import ReadOptions
from densefit.model.settings.config import SETTINGS, Setting

PATH = Path(__file__).parent.parent / "src/densefit/model/settings/keywords.py"
# Python callers may give their own code for these.
_CUSTOM = {"initialiser": "Initialiser", "activation": "ActivationFunction", "loss": "Loss"}
# An update takes these and the settings for reading. The others stay as they were in training.
_FOR_UPDATES = ("decide", "seed", "threads", "backend")
_WIDER = {
    "target": "str | int | Sequence[str | int]",
    "positive": "str | float | bool",
    "time": "float | str",
    "checkpoint_every": "float | str",
    "max_size": "str | int",
    "encoder": "PathLike",
    "sheet": "str | int",
    "class_weight": "str | Mapping[str, float] | Mapping[int, float]",
}
_HEAD = '''"""Typed keywords. `make keywords` writes this file from `Config`."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from densefit.net import ActivationFunction, Loss
from densefit.net.initialisers import Initialiser
from densefit.support.files import PathLike

# fmt: off
# ruff: noqa: E501
'''


def spelled(kind: object) -> str:
    if get_origin(kind) is Literal:
        return f"Literal{json.dumps(get_args(kind))}"
    if get_origin(kind) is tuple:
        item = (get_args(get_args(kind)[0]) or get_args(kind))[0].__name__
        # A list may also be one item, or be written as on the command line.
        return "Sequence[str | int] | int" if item == "str" else f"Sequence[{item}] | {item} | str"
    return getattr(kind, "__name__", str(kind))


def kinds_of(setting: Setting) -> tuple[object, ...]:
    """A list's type already takes a single item."""
    return setting.kinds[-1:] if setting.is_list else setting.kinds


def field(setting: Setting) -> str:
    kinds = _WIDER.get(setting.name) or " | ".join(map(spelled, kinds_of(setting)))
    custom = f" | {_CUSTOM[setting.name]}" if setting.name in _CUSTOM else ""
    return f'    {setting.name}: {kinds}{custom} | None\n    """{setting.description}"""\n'


def typed_dict(name: str, base: str, settings: list[Setting]) -> str:
    fields = "".join(map(field, settings))
    return f"\n\nclass {name}({base}, total=False):\n{fields}"


def source() -> str:
    reading = [SETTINGS[name] for name in SETTINGS if name in ReadOptions.__struct_fields__]
    updating = [SETTINGS[name] for name in _FOR_UPDATES]
    declared = [*reading, *updating, SETTINGS["cv"]]  # Each function has its own argument for cv.
    others = [setting for setting in SETTINGS.values() if setting not in declared]
    return (
        _HEAD
        + typed_dict("ReadSettings", "TypedDict", reading)
        + typed_dict("UpdateSettings", "ReadSettings", updating)
        + typed_dict("Settings", "UpdateSettings", others)
    )


if __name__ == "__main__":
    PATH.write_text(source(), "utf-8")
