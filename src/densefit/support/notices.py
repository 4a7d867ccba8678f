"""Telling the user what was left out, guessed or could not be read."""

import inspect
import logging
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from densefit.support.errors import DensefitWarning
from densefit.support.progress import printable

log = logging.getLogger("densefit")
# Without a handler, logging would print each notice beside its warning.
log.addHandler(logging.NullHandler())


def notify(*notices: str) -> None:
    """Log each notice, and raise it as a warning at the user's own line of code."""
    for notice in notices:
        log.warning("%s", notice)
        warnings.warn(printable(notice), DensefitWarning, stacklevel=_depth_in_densefit())


def continued(notices: Sequence[str], sentence: str) -> list[str]:
    """Add a sentence to the last of these notices, which often describe the same cells."""
    if not notices:
        return [sentence]
    return [*notices[:-1], f"{notices[-1]}. {sentence}"]


def _depth_in_densefit() -> int:
    """The `stacklevel` of the nearest caller outside densefit."""
    frame = inspect.currentframe()
    depth = 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "densefit":
        frame = frame.f_back
        depth += 1
    return depth


class Note(NamedTuple):
    text: str
    level: int  # As in `logging`.

    @property
    def is_notice(self) -> bool:
        """A notice is raised as a warning; any other note is only logged."""
        return self.level == logging.WARNING


class Notes(list[Note]):
    """Messages collected while reading and preparing data, in order and without repeats."""

    def detail(self, *texts: str) -> Self:
        """Add notes that the command prints only with --verbose."""
        return self.merge(Note(text, logging.DEBUG) for text in texts)

    def tell(self, *texts: str) -> Self:
        """Add notes that are only for information."""
        return self.merge(Note(text, logging.INFO) for text in texts)

    def warn(self, *texts: str) -> Self:
        """Add notices, which `notify` will raise as warnings."""
        return self.merge(Note(text, logging.WARNING) for text in texts)

    def merge(self, notes: Iterable[Note]) -> Self:
        self[:] = dict.fromkeys([*self, *notes])
        return self

    def notify(self) -> None:
        """Log the notices among these notes, and raise each as a warning."""
        notify(*(note.text for note in self if note.is_notice))
