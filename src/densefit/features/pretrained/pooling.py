"""Pooling: how the hidden states of a text's tokens become one vector."""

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
    if (listing := folder / "modules.json").exists():
        for module in json.loads(listing.read_bytes()):
            if module["type"].endswith(".Pooling"):
                if not (path := folder / module["path"] / "config.json").exists():
                    raise DensefitError(f"its pooling settings, {module['path']}, are missing")
                return path
    return next(folder.glob("*_Pooling/config.json"), None)


def pooling_modes(folder: Path) -> list[str]:
    """The modes that the encoder was trained with. One that names none gets the mean."""
    path = pooling_file(folder)
    settings = json.loads(path.read_bytes()) if path else {}
    flags = [k.removeprefix(_FLAG_PREFIX) for k, on in settings.items() if _FLAG_PREFIX in k and on]
    named = settings.get("pooling_mode") or [_MODES_BY_FLAG.get(each, each) for each in flags]
    modes = [named] if isinstance(named, str) else named or ["mean"]
    if unknown := [mode for mode in modes if mode not in _POOLINGS]:
        raise DensefitError(f"its pooling mode {unknown[0]!r} is none that densefit knows")
    return modes


def format_2_pooling_modes(folder: Path) -> list[str]:
    """The mode that models of format 2 were trained with, whatever else their encoder asks for."""
    path = folder / "1_Pooling/config.json"
    is_cls = path.exists() and json.loads(path.read_bytes()).get("pooling_mode_cls_token")
    return ["cls" if is_cls else "mean"]


def pool(states: np.ndarray, modes: list[str]) -> np.ndarray:
    """Join the modes' vectors, and scale each text's to a length of 1."""
    pooled = np.hstack([_POOLINGS[mode](states) for mode in modes])
    return pooled / np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)
