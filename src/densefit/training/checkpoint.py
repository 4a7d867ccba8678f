"""The file from which an unfinished run carries on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec

from densefit.model.migrations.checkpoints import CHECKPOINT_MIGRATIONS
from densefit.model.settings.config import Config
from densefit.support.archive import Archive
from densefit.support.errors import DensefitError
from densefit.support.notices import notify
from densefit.training.state import LoopState

CHECKPOINT_FILE = "checkpoint.safetensors"


class RunSetup(msgspec.Struct, frozen=True):
    """What a run had besides its settings, which resuming must find again or check."""

    locations: dict[str, str]  # Of the data; empty if it came from memory.
    fingerprint: str
    test_fingerprint: str | None  # None if it is not known.
    own_roles: tuple[str, ...]  # Which components were the user's own code.
    report: bool
    spares_model: bool  # The folder's model is an earlier run's, which stays until this one ends.
    # Releases split some data differently, so another fingerprint need not mean other data.
    is_from_earlier_release: bool = False


class Checkpoint(msgspec.Struct, frozen=True):
    config: Config
    states: dict[int, LoopState]
    setup: RunSetup = msgspec.field(name="circumstances")

    @property
    def seconds(self) -> float:
        """How long the run had gone on."""
        return max((state.seconds for state in self.states.values()), default=0.0)

    def without_states(self) -> Self:
        """The same run, before any training."""
        return msgspec.structs.replace(self, states={})

    def save(self, folder: Path) -> None:
        _ARCHIVE.write(folder / CHECKPOINT_FILE, self)


@dataclass
class CheckpointWriter:
    """Writes a run's checkpoints. If the disk refuses them, training goes on."""

    folder: Path
    setup: RunSetup
    resumed_states: dict[int, LoopState] = field(default_factory=dict)
    has_failed: bool = False

    def write(self, config: Config, states: dict[int, LoopState]) -> None:
        try:
            Checkpoint(config, states, self.setup).save(self.folder)
        except OSError as error:
            if not self.has_failed:
                notify(
                    f"Cannot write a checkpoint to {self.folder} ({error.strerror}); training "
                    "goes on"
                )
            self.has_failed = True


def load_checkpoint(folder: Path) -> Checkpoint:
    if not (folder / CHECKPOINT_FILE).exists():
        raise DensefitError(
            f"{folder} has no checkpoint: its run is finished, or stopped before it wrote one"
        )
    return _ARCHIVE.read(folder / CHECKPOINT_FILE)


_ARCHIVE = Archive("checkpoint", Checkpoint, CHECKPOINT_MIGRATIONS)
