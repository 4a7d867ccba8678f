"""Binary classification's additions to `ClassEvaluation`: curves, and the threshold slider."""

from functools import cached_property

import numpy as np

from densefit.tasks.class_evaluation import ClassEvaluation
from densefit.tasks.evaluation import Chart, Subject, percent
from densefit.tasks.flagging import Slider
from densefit.tasks.ranking import Ranking
from densefit.tasks.weighting import binned_means, whole_counts

_SLIDER_STEPS = 1000


class TwoClassEvaluation(ClassEvaluation):
    @property
    def probabilities(self) -> np.ndarray:
        """Each row's probability of the positive class."""
        return np.exp(self.log_probabilities[:, self.positive])

    @property
    def is_positive(self) -> np.ndarray:
        return self.labels == self.positive

    @cached_property
    def rankings(self) -> list[Ranking]:
        logs = self._ranked_by  # Log odds still order rows whose probabilities round to 1.
        log_odds = logs[:, self.positive] - logs[:, 1 - self.positive]
        return [Ranking.of(log_odds, self.is_positive, self.row_weights)]

    def purpose(self, subject: Subject) -> str:
        return f"This model predicts whether {subject.class_name} is {self.names[self.positive]!r}."

    def findings(self, subject: Subject) -> list[str]:
        name, rate = self.names[self.positive], self.mean(self.is_positive)
        (ranking,) = self.rankings
        tenth = np.array([0, 0.1])
        (top,) = binned_means(
            ranking.threshold_indices[:, 0], self.is_positive, self.row_weights, tenth
        )
        noun = subject.noun
        return [
            f"In {percent(rate)} of the {noun}s, {subject.class_name} is {name!r}.",
            f"In the 10% of {noun}s that the model ranks highest, that share is {percent(top)}.",
        ]

    def slider(self) -> Slider:
        thresholds, weights = np.arange(_SLIDER_STEPS + 1) / _SLIDER_STEPS, self.row_weights
        steps = np.searchsorted(thresholds, self.probabilities.clip(0, 1), side="right") - 1
        kinds = weights * self.is_positive, weights * ~self.is_positive
        hits, false_alarms = (
            whole_counts(np.bincount(steps, kind, len(thresholds))[::-1].cumsum()[::-1], weights)
            for kind in kinds
        )
        found, wrong, *_ = self.flag_counts
        assert self.rule
        return Slider(self.rule, (found, wrong), hits.tolist(), false_alarms.tolist())

    def charts(self) -> list[Chart]:
        (ranking,), name = self.rankings, repr(self.names[self.positive])
        flagged = ranking.flagged / ranking.flagged[-1]
        curves = [
            Chart(
                "Precision and recall",
                f"A lower threshold finds more of {name}, but fewer of its flags are right. The "
                "dashed line is guessing.",
                "precision_recall",
                (ranking.recalls, ranking.precisions),
            ),
            Chart(
                "ROC curve",
                f"How much of {name} is found for each rate of false alarms. ROC AUC is the area "
                "under this curve. The dashed line is guessing.",
                "roc",
                (ranking.false_alarm_rates, ranking.recalls),
            ),
            Chart(
                "Lift",
                f"A lift of 2 means that {name} is twice as common among the rows ranked highest "
                "as among all rows.",
                "lift",
                (flagged, ranking.recalls),
            ),
            Chart(
                "Calibration",
                f"On the dashed line, {name} is as common as the model's probability says.",
                "reliability",
                (self.probabilities, self.is_positive, self.row_weights),
            ),
        ]
        return curves if ranking.has_both_classes else super().charts()
