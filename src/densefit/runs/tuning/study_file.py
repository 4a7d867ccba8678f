"""Reading `study.json`, and deciding whether a search can resume the study in it.

The file is a released format, so a change to its fields needs a new version and a migration.

Studies of earlier formats trained other networks, and ranked them on validation rows that are now
split differently. Their fingerprint of the data depends on an encoding that has also changed. Their
trials are therefore kept but never ranked, and such a study is recognised by its settings and
search space alone.
"""

import hashlib
from pathlib import Path

import msgspec

from densefit.model.migrations.settings import FORMAT_1_SETTINGS
from densefit.model.migrations.studies import upgraded_study
from densefit.model.model import MODEL_FILE
from densefit.model.settings.config import Config, as_dict
from densefit.runs.folder import STUDY_FILE, file_checksum, run_file_checksums
from densefit.runs.tuning.space import LogRange, ValidatedSpace, space_from_json
from densefit.runs.tuning.trial import Trial, TrialSettings
from densefit.support.archive import Content
from densefit.support.errors import DensefitError, counted, reading
from densefit.support.files import write_file
from densefit.support.notices import notify
from densefit.training.checkpoint import CHECKPOINT_FILE

STUDY_VERSION = 4

_EARLIER_MODEL_FILE = "earlier-model.safetensors"
_MOST_RETRIED = 3
# Every release's default space varies these, where they apply and the user left them open.
_ALWAYS_VARIED = {"learning_rate", "weight_decay", "l2"}


class SearchDefinition(msgspec.Struct, frozen=True):
    """What defines a search: its space, its fixed settings and a fingerprint of its data.

    Trials can be compared only if they were run under the same definition.
    """

    space: ValidatedSpace
    base: Config
    fingerprint: str

    @property
    def content(self) -> Content:
        """The definition as stored. The thread count is left out, so a search can move machines."""
        logarithmic = [name for name, values in self.space.items() if isinstance(values, LogRange)]
        content = {
            "data": self.fingerprint,
            "space": self.space,
            "logarithmic": sorted(logarithmic),
            "settings": as_dict(msgspec.structs.replace(self.base, threads=None)),
        }
        return msgspec.json.decode(msgspec.json.encode(content))

    @property
    def short_name(self) -> str:
        """A short hash of the definition, which names the search's default folder."""
        return hashlib.sha256(msgspec.json.encode(self.content, order="sorted")).hexdigest()[:6]


class StoredStudy(msgspec.Struct, frozen=True):
    """The content of `study.json`. `journal` is Optuna's own log of the trials."""

    definition: Content = msgspec.field(name="question")
    version: int = STUDY_VERSION
    journal: list[Content] = []
    # Trials of an older format. Their losses are from other rows, so they are never ranked.
    earlier: list[Trial] = []
    # Checksums of the run files that the search wrote or was told to overwrite, which it may
    # therefore replace. This is None while results are being written, so that a search that is
    # killed at that moment can still resume.
    files: dict[str, str] | None = {}

    def may_replace(self, path: Path) -> bool:
        """Whether a resumed search may write over this file without `--overwrite`."""
        if self.files is None:
            return path.name != CHECKPOINT_FILE
        return path.name == STUDY_FILE or self.files.get(path.name) == file_checksum(path)


def read_study(folder: Path) -> StoredStudy | None:
    """Return the study in a run folder, or None if it has none."""
    path = folder / STUDY_FILE
    if not path.exists():
        return None
    with reading(path, "a densefit study"):
        content = msgspec.json.decode(path.read_bytes())
        if content["version"] > STUDY_VERSION:
            raise DensefitError("a newer densefit wrote this study; upgrade densefit")
        return msgspec.convert(_upgraded(content, folder), StoredStudy)


def _upgraded(content: Content, folder: Path) -> Content:
    """Give a study today's fields. It keeps its old version number until `migrate_study`."""
    if content["version"] == STUDY_VERSION:
        return content
    if content["version"] >= 3:
        return upgraded_study(content)
    # Older formats stored no checksums. A search wrote search.csv last, and any other run deleted
    # it when replacing the model, so its presence shows that the files are the search's.
    files = run_file_checksums(folder) if (folder / "search.csv").exists() else {}
    return upgraded_study(content) | {"files": files}


def as_in_format_1(request: Config) -> Config:
    """What the same request meant in format 1, which had fewer settings."""
    return Config(**(FORMAT_1_SETTINGS | as_dict(request)))  # type: ignore[arg-type]


def began_in_format_1(stored: StoredStudy, given: Config) -> bool:
    """Whether the study has the given settings, and also those that format 1 implied."""
    implied = SearchDefinition({}, as_in_format_1(given), "").content["settings"]
    return stored.definition["settings"] == implied


def resumable_definition(
    stored: StoredStudy, wanted: SearchDefinition, is_default_space: bool
) -> SearchDefinition | None:
    """Return the definition to resume `stored` with, or None if it belongs to another search."""
    recorded = stored.definition
    began_earlier = stored.version < STUDY_VERSION or stored.earlier
    # The default space changes with the recipe, so an older study keeps the one that it began with.
    was_default = wanted.space.keys() & _ALWAYS_VARIED <= recorded["space"].keys()
    if began_earlier and is_default_space and was_default:
        space = space_from_json(recorded["space"], recorded["logarithmic"])
        wanted = msgspec.structs.replace(wanted, space=space)
    content = wanted.content
    if stored.version < STUDY_VERSION:
        content["data"] = recorded["data"]  # An older fingerprint cannot be checked.
    return wanted if content == recorded else None


def migrate_study(stored: StoredStudy, definition: SearchDefinition, folder: Path) -> StoredStudy:
    """Convert an older study to today's format, if the search with `definition` resumes it.

    There is no way to tell whether the data is still the same, so the older study's model is copied
    aside before the search replaces it.
    """
    if stored.version == STUDY_VERSION:
        return stored
    if not resumable_definition(stored, definition, is_default_space=False):
        return stored
    notice = (
        f"An earlier densefit ran {counted(len(stored.earlier), 'trial')} of the search in "
        f"{folder}, on other validation rows. They are kept and count towards --trials, but are "
        "not ranked; their best settings are tried again first"
    )
    if (folder / MODEL_FILE).exists():
        write_file(folder / _EARLIER_MODEL_FILE, (folder / MODEL_FILE).read_bytes())
        notice += f". Their model is kept as {_EARLIER_MODEL_FILE}"
    notify(notice)
    return msgspec.structs.replace(stored, version=STUDY_VERSION, definition=definition.content)


def settings_to_retry(earlier: list[Trial]) -> list[TrialSettings]:
    """The settings of the best trials of an older format, best first, to run again."""
    complete = [trial for trial in earlier if trial.state == "complete"]
    complete.sort(key=lambda trial: trial.rank)
    return [trial.settings for trial in complete[:_MOST_RETRIED]]
