"""What `study.json` holds. A change here needs a new version, and a migration."""

import hashlib
from pathlib import Path

import msgspec

from densefit.runs.checkpoint import CHECKPOINT_FILE
from densefit.runs.folder import STUDY_FILE, file_checksum
from densefit.settings.config import Config, as_dict
from densefit.support.archive import Content
from densefit.tuning.space import CheckedSpace, LogRange
from densefit.tuning.trial import Trial

STUDY_VERSION = 3


class Question(msgspec.Struct, frozen=True):
    """What a study is about. Another question's trials could not be compared with its own."""

    space: CheckedSpace
    base: Config
    fingerprint: str

    @property
    def content(self) -> Content:
        content = {
            "data": self.fingerprint,
            "space": self.space,
            "logarithmic": sorted(
                n for n, values in self.space.items() if isinstance(values, LogRange)
            ),
            "settings": as_dict(msgspec.structs.replace(self.base, threads=None)),
        }
        return msgspec.json.decode(msgspec.json.encode(content))

    @property
    def short_name(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.content, order="sorted")).hexdigest()[:6]


class StoredStudy(msgspec.Struct, frozen=True):
    question: Content
    version: int = STUDY_VERSION
    journal: list[Content] = []
    # Trials of an older format. Their losses are from other rows, so they are never ranked.
    earlier: list[Trial] = []
    # The checksums of the run files that the search wrote, or was told to overwrite. It is None
    # while the search writes its results, so that it can carry on if it is killed then.
    files: dict[str, str] | None = {}

    def may_replace(self, path: Path) -> bool:
        if self.files is None:
            return path.name != CHECKPOINT_FILE
        return path.name == STUDY_FILE or self.files.get(path.name) == file_checksum(path)
