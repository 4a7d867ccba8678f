"""The report's threshold slider: its counts, and the command that applies a threshold."""

import shlex
from pathlib import Path
from typing import NamedTuple, Self

from densefit.report.outcome import Outcome
from densefit.report.summary import PART_WORDS
from densefit.tasks.flagging import Slider


class ThresholdPanel(NamedTuple):
    """A threshold is chosen on the validation rows, so that the test rows stay independent."""

    slider: Slider
    part: str  # Which rows the slider counts, such as "validation".
    # Only the number of flagged test rows is shown, which reveals none of their labels.
    test: Slider | None
    command_start: str
    where: str  # The folder in which the command works, in words.

    @classmethod
    def of(cls, outcome: Outcome, folder: Path) -> Self | None:
        evaluations = outcome.model.evaluations
        part = "validation" if "validation" in evaluations else outcome.reported_part
        if not (slider := evaluations[part].slider()):
            return None
        test = evaluations["test"].slider() if part != outcome.reported_part else None
        where = "the folder in which the model was trained"
        if folder.is_absolute() and folder.is_relative_to(Path.cwd()):
            folder = folder.relative_to(Path.cwd())
        elif folder.is_absolute():  # The outer folders would reveal the user's own paths.
            folder, where = Path(folder.name), f"the folder that holds {folder.name!r}"
        path = "./" * folder.as_posix().startswith("-") + folder.as_posix()
        return cls(slider, PART_WORDS[part], test, shlex.join(["densefit", "predict", path]), where)

    @property
    def criterion(self) -> str:
        """The value of --decide that gives the model's own threshold, quoted for a shell."""
        return shlex.quote(self.slider.rule.criterion)

    @property
    def counts(self) -> dict[str, object]:
        """All that the page's script needs. These are only numbers."""
        slider, test = self.slider, self.test
        return {
            "hits": slider.hits,
            "alarms": slider.false_alarms,
            "costs": slider.rule.costs,
            "test": test and list(map(sum, zip(test.hits, test.false_alarms))),
        }
