"""How predicted classes compare with the true ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.support.errors import listing
from densefit.targets.evaluation import (
    Breakdown,
    Chart,
    Evaluation,
    Tile,
    finite,
    percent,
    wilson_interval,
)
from densefit.targets.ranking import Ranking

_MOST_RECALLS = 12
_MOST_RANKED_CLASSES = 100


@dataclass(frozen=True)
class ClassEvaluation(Evaluation):
    score_name = score_title = "accuracy"
    log_probabilities: np.ndarray
    labels: np.ndarray  # Class numbers. A label that the model never saw is negative.
    weights: np.ndarray | None = None
    names: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.log_probabilities.argmax(axis=1)

    @property
    def accuracy(self) -> float:
        return float(np.average(self.predictions == self.labels, weights=self.weights))

    @property
    def score(self) -> float:
        return self.accuracy

    @property
    def loss(self) -> float:
        """Cross-entropy, over the rows of known classes."""
        known = np.flatnonzero(self.labels >= 0)
        weights = None if self.weights is None else self.weights[known]
        logs = self.log_probabilities[known, self.labels[known]]
        return -float(np.average(logs, weights=weights))

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.accuracy, len(self))

    @property
    def support(self) -> np.ndarray:
        return self._count(self.labels >= 0, self.labels)

    @property
    def baseline(self) -> float:
        return float(self.support.max() / len(self))

    @property
    def recall(self) -> np.ndarray:
        return self._hits_out_of(self.support)

    @property
    def precision(self) -> np.ndarray:
        return self._hits_out_of(self._count(slice(None), self.predictions))

    @property
    def balanced_accuracy(self) -> float:
        return float(np.nanmean(self.recall))

    @cached_property
    def rankings(self) -> list[Ranking]:
        """Of the second of two classes; or of each class against the rest, the commonest first."""
        count = self.log_probabilities.shape[1]
        chosen = [1] if count == 2 else np.argsort(-self.support)[:_MOST_RANKED_CLASSES].tolist()
        rankings = (Ranking.of(self.log_probabilities[:, n], self.labels == n) for n in chosen)
        return [ranking for ranking in rankings if ranking.has_both]

    @property
    def roc_auc(self) -> float:
        return float(np.mean([each.roc_auc for each in self.rankings] or np.nan))

    @property
    def average_precision(self) -> float:
        return float(np.mean([each.average_precision for each in self.rankings] or np.nan))

    @property
    def blind_spot(self) -> str | None:
        absent = [name for name, rows in zip(self.names, self.support) if not rows]
        return f"no row of class {listing(absent)}" if np.count_nonzero(self.support) < 2 else None

    def spell(self, score: float) -> str:
        return f"{score:.1%}"

    def baseline_text(self) -> str:
        return f"always answering with the majority class ({self.baseline:.1%})"

    def summary(self) -> dict[str, object]:
        return {
            "accuracy": self.accuracy,
            "loss": self.loss,
            "rows": len(self),
            "interval": list(self.interval),
            "majority_baseline": self.baseline,
            "balanced_accuracy": self.balanced_accuracy,
            "roc_auc": finite(self.roc_auc),
            "average_precision": finite(self.average_precision),
            "recall": self._recalls(),
        }

    def line(self) -> str:
        low, high = self.interval
        return (
            f"{self.accuracy:>7.2%} accuracy (95%: {low:.1%} to {high:.1%})"
            f"  loss {self.loss:.4f}  {len(self):,} rows"
        )

    def details(self) -> str:
        recalls, title = list(self._recalls().items()), "Recall"
        if len(recalls) > _MOST_RECALLS:
            recalls, title = (
                sorted(recalls, key=lambda pair: pair[1])[:_MOST_RECALLS],
                "Lowest recall",
            )
        return f"{title}: {', '.join(f'{name} {recall:.0%}' for name, recall in recalls)}"

    def tiles(self) -> list[Tile]:
        low, high = map(percent, self.interval)
        return [
            Tile("accuracy", percent(self.accuracy), f"95% interval {low} to {high}"),
            Tile("Majority-class baseline", percent(self.baseline), "always the commonest answer"),
        ]

    def breakdown(self) -> Breakdown:
        order, title = np.arange(len(self.names)), "Classes"
        support, precision, recall = self.support, self.precision, self.recall
        if len(order) > _MOST_RECALLS:
            order, title = np.argsort(recall, kind="stable"), "Classes, weakest first"
        rows = [
            (self.names[n], f"{support[n]:,}", percent(precision[n]), percent(recall[n]))
            for n in order.tolist()
        ]
        return Breakdown(
            title, ("Class", "Rows", "Precision", "Recall"), rows, recall[order].tolist()
        )

    def charts(self) -> list[Chart]:
        return [
            Chart(
                "Confusion matrix",
                "Each row is one true class, spread over the model's answers.",
                "confusion_matrix",
                (self, self.names),
            ),
            Chart(
                "Calibration",
                "On the diagonal, the model is right as often as it claims to be.",
                "calibration",
                (self,),
            ),
        ]

    def picture_charts(self, images: object) -> list[Chart]:
        caption = "The true class, then the answer. Wrong labels show up here."
        return [Chart("Most confident mistakes", caption, "mistakes", (images, self, self.names))]

    def map_chart(
        self, scores: Callable[[np.ndarray], np.ndarray], points: np.ndarray, caption: str
    ) -> list[Chart]:
        names = np.array(self.names)
        arguments = lambda places: names[scores(places).argmax(axis=1)], points, names[self.labels]
        return [Chart("Decision boundary", caption, "decision_boundary", arguments)]

    def _recalls(self) -> dict[str, float]:
        return {name: float(r) for name, r in zip(self.names, self.recall) if not np.isnan(r)}

    def _count(self, rows: np.ndarray | slice, numbers: np.ndarray) -> np.ndarray:
        return np.bincount(numbers[rows], minlength=self.log_probabilities.shape[1])

    def _hits_out_of(self, totals: np.ndarray) -> np.ndarray:
        hits = self._count(self.predictions == self.labels, self.labels)
        return hits / np.where(totals > 0, totals, np.nan)
