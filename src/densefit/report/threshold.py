"""The report's threshold slider: its counts, and the command that applies a threshold."""

import shlex
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from densefit.report.commands import RunFolder
from densefit.report.findings import flag_counts, format_cost
from densefit.report.outcome import Outcome
from densefit.report.parts import PART_WORDS
from densefit.tasks.decisions import Decision
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.ranking import sums_from_the_end
from densefit.tasks.scored_rows import ScoredClasses
from densefit.tasks.weighting import whole_counts

_SLIDER_STEPS = 1000


class Slider(NamedTuple):
    """Weighted counts of the flagged rows, at thresholds from 0 to 1."""

    positive: str
    decision: Decision
    now: tuple[int, int]  # The hits and false alarms under the model's own threshold.
    hits: list[int]
    false_alarms: list[int]

    @classmethod
    def of(cls, evaluation: Evaluation) -> Self | None:
        """Only a classifier of two classes has one."""
        scored = evaluation.scored
        if not (isinstance(scored, ScoredClasses) and scored.class_count == 2):
            return None
        assert scored.shown_decision
        weights = scored.row_weights
        thresholds = np.arange(_SLIDER_STEPS + 1) / _SLIDER_STEPS
        steps = np.searchsorted(thresholds, scored.probabilities.clip(0, 1), side="right") - 1

        def flagged_at_each_threshold(rows: np.ndarray) -> list[int]:
            totals = np.bincount(steps, weights * rows, len(thresholds))
            return whole_counts(sums_from_the_end(totals), weights).tolist()

        hits, false_alarms, _, _ = flag_counts(scored)
        return cls(
            scored.names[scored.positive],
            scored.shown_decision,
            now=(hits, false_alarms),
            hits=flagged_at_each_threshold(scored.is_positive),
            false_alarms=flagged_at_each_threshold(~scored.is_positive),
        )

    def cost(self, false_alarms: int, misses: int) -> str:
        assert self.decision.costs
        return format_cost(self.decision.costs, false_alarms, misses)


class ThresholdPanel(NamedTuple):
    """A threshold is chosen on the validation rows, so that the test rows stay independent."""

    slider: Slider
    part: str  # Which rows the slider counts, such as "validation".
    # Only the number of flagged test rows is shown, which reveals none of their labels.
    test: Slider | None
    run: RunFolder

    @classmethod
    def of(cls, outcome: Outcome, folder: Path) -> Self | None:
        evaluations = outcome.model.evaluations
        part = "validation" if "validation" in evaluations else outcome.reported_part
        slider = Slider.of(evaluations[part])
        if slider is None:
            return None
        test = Slider.of(evaluations["test"]) if part != outcome.reported_part else None
        return cls(slider, PART_WORDS[part], test, RunFolder.of(folder))

    @property
    def criterion(self) -> str:
        """The value of --decide that gives the model's own threshold, quoted for a shell."""
        return shlex.quote(self.slider.decision.criterion)

    @property
    def counts(self) -> dict[str, object]:
        """All that the page's script needs. These are only numbers."""
        flagged_in_test = None
        if self.test:
            flagged_in_test = np.add(self.test.hits, self.test.false_alarms).tolist()
        return {
            "hits": self.slider.hits,
            "alarms": self.slider.false_alarms,
            "costs": self.slider.decision.costs,
            "test": flagged_in_test,
        }
