"""The file from which an unfinished run carries on."""

from pathlib import Path

import msgspec

from densefit.settings.config import Config
from densefit.support.archive import read_archive, write_archive
from densefit.support.errors import DensefitError
from densefit.training.loop import LoopState

CHECKPOINT_FILE = "checkpoint.safetensors"


class Checkpoint(msgspec.Struct, frozen=True):
    config: Config
    loop: LoopState
    locations: dict[str, str]
    fingerprint: str
    has_own_augmentation: bool

    def save(self, folder: Path) -> None:
        write_archive(folder / CHECKPOINT_FILE, "checkpoint", self)


def load_checkpoint(folder: Path) -> Checkpoint:
    if not (folder / CHECKPOINT_FILE).exists():
        raise DensefitError(
            f"{folder} has no checkpoint: its run is finished, or stopped before it wrote one"
        )
    return read_archive(folder / CHECKPOINT_FILE, "checkpoint", Checkpoint)
