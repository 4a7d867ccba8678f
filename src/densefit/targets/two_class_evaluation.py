"""Binary classification's additions to `ClassEvaluation`: curves, and the threshold slider."""

from functools import cached_property

import numpy as np

from densefit.targets.class_evaluation import ClassEvaluation
from densefit.targets.evaluation import Chart, Slider, percent
from densefit.targets.ranking import Ranking
from densefit.targets.weighting import binned_means, whole_counts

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

    def usefulness(self) -> str:
        name, rate = self.names[self.positive], self.mean(self.is_positive)
        (ranking,) = self.rankings
        tenth = np.array([0, 0.1])
        (top,) = binned_means(
            ranking.threshold_indices[:, 0], self.is_positive, self.row_weights, tenth
        )
        flagged = self.precision[self.positive]
        return (
            f"Finding {name!r}, which is {percent(rate)} of all rows and {percent(top)} of "
            f"the tenth that it ranks highest. At its threshold it finds "
            f"{percent(self.recall[self.positive])} of them"
            + (
                "."
                if np.isnan(flagged)
                else f", and {percent(flagged)} of those flagged are right."
            )
        )

    def slider(self) -> Slider:
        thresholds, weights = np.linspace(0, 1, _SLIDER_STEPS + 1), self.row_weights
        steps = np.searchsorted(thresholds, self.probabilities.clip(0, 1), side="right") - 1
        kinds = weights * self.is_positive, weights * ~self.is_positive
        hits, false_alarms = (
            whole_counts(np.bincount(steps, kind, len(thresholds))[::-1].cumsum()[::-1], weights)
            for kind in kinds
        )
        is_flagged = self.predictions == self.positive
        found, wrong = whole_counts(np.array(kinds) @ is_flagged, weights).tolist()
        threshold = self.decision.threshold if self.decision else 0.5
        return Slider(
            self.names[self.positive],
            threshold,
            (found, wrong),
            hits.tolist(),
            false_alarms.tolist(),
        )

    def charts(self) -> list[Chart]:
        (ranking,), name = self.rankings, repr(self.names[self.positive])
        flagged = ranking.flagged / ranking.flagged[-1]
        curves = [
            Chart(
                "Precision and recall",
                f"For {name}, as the threshold falls. The dashed line is guessing.",
                "precision_recall",
                (ranking.recalls, ranking.precisions),
            ),
            Chart(
                "ROC curve",
                f"How much of {name} is found for each rate of false alarms.",
                "roc",
                (ranking.false_alarm_rates, ranking.recalls),
            ),
            Chart(
                "Lift",
                f"How many times as common {name} is among the rows ranked highest.",
                "lift",
                (flagged, ranking.recalls),
            ),
            Chart(
                "Calibration",
                f"On the diagonal, {name} is as common as the model says.",
                "reliability",
                (self.probabilities, self.is_positive, self.row_weights),
            ),
        ]
        return curves if ranking.has_both_classes else super().charts()
