"""Telling the user how a run is going."""

import logging
import sys
from collections.abc import Iterable

from densefit.model.settings.config import Config
from densefit.report.description import describe_config
from densefit.support.notices import Note, Notes, log, notify
from densefit.support.progress import ShowProgress, is_watched, printable
from densefit.training.supervision import Observer


def announce(notes: Iterable[Note], progress: bool) -> None:
    """Raise the notices. Other notes are logged, or printed if a terminal is watching."""
    for note in notes:
        if note.is_notice:
            notify(note.text)
        elif log.isEnabledFor(logging.INFO):
            log.log(note.level, "%s", note.text)
        elif progress and is_watched():
            print(printable(note.text), file=sys.stderr)


class ProgressDisplay(Observer):
    """Announces the settings that were chosen, and then moves a progress bar."""

    def __init__(self, show: ShowProgress, progress: bool) -> None:
        self.show = show
        self.progress = progress

    def planned(self, config: Config) -> None:
        announce(Notes().detail(*describe_config(config)), self.progress)

    def progressed(self, done: float, status: str) -> None:
        self.show(done, status)
