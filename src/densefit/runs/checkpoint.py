"""The file from which an unfinished run carries on."""

from pathlib import Path

import msgspec

from densefit.model.migrations.checkpoints import CHECKPOINT_MIGRATIONS
from densefit.model.settings.config import Config
from densefit.support.archive import Archive
from densefit.support.errors import DensefitError
from densefit.training.state import LoopState

CHECKPOINT_FILE = "checkpoint.safetensors"


class Circumstances(msgspec.Struct, frozen=True):
    """What a run had besides its settings, which resuming must find again or check."""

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


_ARCHIVE = Archive("checkpoint", Checkpoint, CHECKPOINT_MIGRATIONS)
