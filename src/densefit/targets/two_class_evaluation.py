"""The further figures of two classes, of which one is looked for."""

from functools import cached_property

import numpy as np

from densefit.targets.class_evaluation import ClassEvaluation
from densefit.targets.evaluation import Chart, Slider, percent
from densefit.targets.ranking import Ranking

_SLIDER_STEPS = 1000


class TwoClassEvaluation(ClassEvaluation):
    @property
    def chances(self) -> np.ndarray:
        return np.exp(self.log_probabilities[:, self.positive])

    @property
    def is_positive(self) -> np.ndarray:
        return self.labels == self.positive

    @cached_property
    def rankings(self) -> list[Ranking]:
        logs = self.log_probabilities  # Their difference keeps its order where both round off.
        return [Ranking.of(logs[:, self.positive] - logs[:, 1 - self.positive], self.is_positive)]

    def use(self) -> str:
        name, rate = self.names[self.positive], self.is_positive.mean()
        top = self.is_positive[np.argsort(-self.chances, kind="stable")[: len(self) // 10 + 1]]
        flagged = self.precision[self.positive]
        return (
            f"Finding {name!r}, which is {percent(rate)} of all rows and {percent(top.mean())} of "
            f"the tenth that it ranks highest. At its threshold it finds "
            f"{percent(self.recall[self.positive])} of them"
            + (
                "."
                if np.isnan(flagged)
                else f", and {percent(flagged)} of those flagged are right."
            )
        )

    def slider(self) -> Slider:
        thresholds, is_flagged = (
            np.linspace(0, 1, _SLIDER_STEPS + 1),
            self.predictions == self.positive,
        )
        kinds = self.is_positive, ~self.is_positive
        hits, false_alarms = (
            (rows.sum() - np.searchsorted(np.sort(self.chances[rows]), thresholds)).tolist()
            for rows in kinds
        )
        now = int(is_flagged[kinds[0]].sum()), int(is_flagged[kinds[1]].sum())
        threshold = self.decision.threshold if self.decision else 0.5
        return Slider(self.names[self.positive], threshold, now, hits, false_alarms)

    def charts(self) -> list[Chart]:
        (ranking,), name = self.rankings, repr(self.names[self.positive])
        flagged = (ranking.hits + ranking.false_alarms) / len(self)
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
                (self.chances, self.is_positive),
            ),
        ]
        return curves if ranking.has_both else super().charts()
