"""Carrying on a study of format 1 or 2.

Those formats ranked trials on rows that are now split differently, and their fingerprint of the
data depends on an encoding that has changed too. So their trials are kept but never ranked, and
such a study is recognised by its settings and its space alone.
"""

from pathlib import Path

import msgspec

from densefit.migrations.settings import FORMAT_1_SETTINGS
from densefit.migrations.studies import upgraded_study
from densefit.model.model import MODEL_FILE
from densefit.runs.folder import run_file_checksums
from densefit.settings.config import Config, fill
from densefit.support.archive import Content
from densefit.support.errors import counted
from densefit.support.files import write_file
from densefit.support.notices import notify
from densefit.tuning.space import stored_space
from densefit.tuning.stored import STUDY_VERSION, Question, StoredStudy
from densefit.tuning.trial import Settings, Trial

_EARLIER_MODEL_FILE = "earlier-model.safetensors"
_MOST_RETRIED = 3
# Every release's default space varies these, where they apply and the user left them open.
_ALWAYS_VARIED = {"learning_rate", "weight_decay", "l2"}


def upgraded(content: Content, folder: Path) -> Content:
    """A study's content with today's fields. Its version stays until it is carried over."""
    if content["version"] == STUDY_VERSION:
        return content
    # A search wrote this table last, and any other run deleted it on replacing the model.
    files = run_file_checksums(folder) if (folder / "search.csv").exists() else {}
    return upgraded_study(content) | {"files": files}


def began_in_format_1(stored: StoredStudy, given: Config) -> bool:
    """Whether the study has the given settings, and also those that format 1 implied."""
    implied = Question({}, fill(given, **FORMAT_1_SETTINGS), "").content["settings"]
    return stored.question["settings"] == implied


def continued_question(
    stored: StoredStudy, asked: Question, is_default_space: bool
) -> Question | None:
    """The question with which `stored` carries on, or None if it is another search's study."""
    before = stored.question
    began_earlier = stored.version < STUDY_VERSION or stored.earlier
    # The default space follows the recipe, so an older study keeps the one that it began with.
    was_default = asked.space.keys() & _ALWAYS_VARIED <= before["space"].keys()
    if began_earlier and is_default_space and was_default:
        space = stored_space(before["space"], before["logarithmic"])
        asked = msgspec.structs.replace(asked, space=space)
    unchecked = {"data": before["data"]} if stored.version < STUDY_VERSION else {}
    return asked if asked.content | unchecked == before else None


def carried_over(stored: StoredStudy, question: Question, folder: Path) -> StoredStudy:
    """The study in today's format, if it is an older one that `question` carries on.

    Nothing shows whether the data is still the same, so the older study's model is kept too.
    """
    if stored.version == STUDY_VERSION or not continued_question(stored, question, False):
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
    return msgspec.structs.replace(stored, version=STUDY_VERSION, question=question.content)


def settings_to_retry(earlier: list[Trial]) -> list[Settings]:
    """The settings of the best earlier trials, the best first."""
    complete = sorted((t for t in earlier if t.state == "complete"), key=lambda t: t.loss or 0.0)
    return [trial.settings for trial in complete[:_MOST_RETRIED]]
