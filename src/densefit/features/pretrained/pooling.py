"""Pooling: how the hidden states of a text's tokens become one vector.

Any modules that sentence-transformers lists after the pooling, such as a dense layer, are not run.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from densefit.support.errors import DensefitError

# Each takes states of shape (texts, tokens, width). Texts are never padded, so there is no mask.
_POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cls": lambda states: states[:, 0],
    "max": lambda states: states.max(axis=1),
    "mean": lambda states: states.mean(axis=1),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=1) / states.shape[1] ** 0.5,
    "weightedmean": lambda states: np.average(states, 1, np.arange(states.shape[1]) + 1),
    "lasttoken": lambda states: states[:, -1],
}
# Older releases of sentence-transformers store a flag for each mode, in place of `pooling_mode`.
_MODES_BY_FLAG = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "weightedmean_tokens": "weightedmean",
}
_FLAG_PREFIX = "pooling_mode_"


def pooling_file(folder: Path) -> Path | None:
    """The settings of sentence-transformers' pooling module, if the encoder has one."""
    listing = folder / "modules.json"
    if listing.exists():
        for module in json.loads(listing.read_bytes()):
            if module["type"].endswith(".Pooling"):
                path = folder / module["path"] / "config.json"
                if not path.exists():
                    raise DensefitError(f"its pooling settings, {module['path']}, are missing")
                return path
    return next(folder.glob("*_Pooling/config.json"), None)


def pooling_modes(folder: Path) -> list[str]:
    """The modes that the encoder was trained with. One that names none gets the mean."""
    path = pooling_file(folder)
    settings = json.loads(path.read_bytes()) if path else {}
    modes = settings.get("pooling_mode")
    if not modes:
        modes = _flagged_modes(settings)
    if not modes:
        return ["mean"]
    if isinstance(modes, str):
        modes = [modes]
    for mode in modes:
        if mode not in _POOLINGS:
            raise DensefitError(f"its pooling mode {mode!r} is none that densefit knows")
    return modes


def _flagged_modes(settings: dict[str, object]) -> list[str]:
    modes = []
    for key, is_on in settings.items():
        if _FLAG_PREFIX in key and is_on:
            flag = key.removeprefix(_FLAG_PREFIX)
            modes.append(_MODES_BY_FLAG.get(flag, flag))
    return modes


def format_2_pooling_modes(folder: Path) -> list[str]:
    """The mode that models of format 2 were trained with, whatever else their encoder asks for."""
    path = folder / "1_Pooling/config.json"
    if path.exists() and json.loads(path.read_bytes()).get("pooling_mode_cls_token"):
        return ["cls"]
    return ["mean"]


def pool(states: np.ndarray, modes: list[str]) -> np.ndarray:
    """Join the modes' vectors, and scale each text's to a length of 1."""
    pooled = np.hstack([_POOLINGS[mode](states) for mode in modes])
    return pooled / np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)
