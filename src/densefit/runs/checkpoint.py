"""The file from which an unfinished run carries on."""

from pathlib import Path

import msgspec
import numpy as np

from densefit.settings.config import FORMAT_1_SETTINGS, Config, upgraded_settings
from densefit.support.archive import Archive, Content
from densefit.support.errors import DensefitError
from densefit.training.state import LoopState

CHECKPOINT_FILE = "checkpoint.safetensors"


class Circumstances(msgspec.Struct, frozen=True):
    """What a run had besides its settings."""

    locations: dict[str, str]
    fingerprint: str
    test_fingerprint: str | None  # None if it is not known.
    own_roles: tuple[str, ...]
    report: bool
    spares_model: bool  # The folder's model is an earlier run's, which stays until this one ends.
    # Releases split some data differently, so another fingerprint need not mean other data.
    is_from_earlier_release: bool = False


class Checkpoint(msgspec.Struct, frozen=True):
    config: Config
    states: dict[int, LoopState]
    circumstances: Circumstances

    def save(self, folder: Path) -> None:
        _ARCHIVE.write(folder / CHECKPOINT_FILE, self)


def load_checkpoint(folder: Path) -> Checkpoint:
    if not (folder / CHECKPOINT_FILE).exists():
        raise DensefitError(
            f"{folder} has no checkpoint: its run is finished, or stopped before it wrote one"
        )
    return _ARCHIVE.read(folder / CHECKPOINT_FILE)


def _from_format_1(old: Content, _tensors: dict[str, np.ndarray]) -> Content:
    for check in old["loop"]["findings"]["history"]:
        check["validation_score"] = check["validation_accuracy"]
        check["score_name"] = None if check["validation_loss"] is None else "accuracy"
    circumstances = old | {
        "test_fingerprint": None,
        "own_roles": ["augment"] * old["has_own_augmentation"],
        "report": True,
        "spares_model": False,
    }
    return {
        "config": old["config"] | FORMAT_1_SETTINGS,
        "states": {"0": old["loop"]},
        "circumstances": circumstances,
    }


def _from_format_2(old: Content, _tensors: dict[str, np.ndarray]) -> Content:
    circumstances = old["circumstances"] | {"is_from_earlier_release": True}
    return old | {"config": upgraded_settings(old["config"]), "circumstances": circumstances}


_ARCHIVE = Archive("checkpoint", Checkpoint, {1: _from_format_1, 2: _from_format_2})
