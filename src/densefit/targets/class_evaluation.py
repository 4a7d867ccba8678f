"""How predicted classes compare with the true ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.support.errors import listing
from densefit.targets.decisions import Decision
from densefit.targets.evaluation import (
    Z_95,
    Advice,
    Breakdown,
    Chart,
    Evaluation,
    Score,
    Tile,
    finite,
    interval_figures,
    percent,
    wilson_interval,
    worst_rows,
)
from densefit.targets.ranking import Ranking, ranking_scores

_MOST_RECALLS = 12
_MOST_RANKED_CLASSES = 100
_ROWS_TO_SHOW_NEGLECT = 10


def headline_for(counts: np.ndarray, positive: int | None) -> str:
    """Accuracy hides how a rare class fares, so it leads only where none is rare."""
    shares = counts / counts.sum()
    if len(counts) > 2:
        return "balanced_accuracy" if shares[counts > 0].min() * len(counts) < 1 / 3 else "accuracy"
    if shares.min() >= 1 / 3:
        return "accuracy"
    return "average_precision" if shares[1 if positive is None else positive] < 0.1 else "roc_auc"


@dataclass(frozen=True)
class ClassEvaluation(Evaluation):
    score_name, guess = "accuracy", "the majority class"
    log_probabilities: np.ndarray
    labels: np.ndarray  # Class numbers. A label that the model never saw is negative.
    weights: np.ndarray | None = None
    names: Sequence[str] = ()
    positive: int = 1
    decision: Decision | None = None
    headline_name: str | None = None  # If None, these rows choose it.
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def predictions(self) -> np.ndarray:
        if self.decision:
            return self.decision.apply(self.log_probabilities, self.positive)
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
        known = self.labels >= 0
        weights = None if self.weights is None else self.weights[known]
        return float(np.average(self.row_losses[known], weights=weights))

    @property
    def row_losses(self) -> np.ndarray:
        logs = self.log_probabilities[np.arange(len(self)), self.labels.clip(0)]
        return np.where(self.labels >= 0, -logs, np.nan)

    @property
    def guessing_losses(self) -> np.ndarray:
        known, places = self.labels >= 0, self.labels.clip(0)
        totals = np.bincount(places, known * (1.0 if self.weights is None else self.weights))
        return np.where(known, -np.log(totals[places] / totals.sum() + 1e-300), np.nan)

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
        """Of each class against the rest, the commonest first."""
        chosen = np.argsort(-self.support)[:_MOST_RANKED_CLASSES].tolist()
        return [Ranking.of(self.log_probabilities[:, n], self.labels == n) for n in chosen]

    @cached_property
    def scores(self) -> dict[str, Score]:
        """The headline comes first."""
        rows = self.support[self.support > 0]
        # With Agresti and Coull's further rows, so that a recall of 0 or 1 is still in doubt.
        recalls = (self.recall[self.support > 0] * rows + 1) / (rows + 2)
        reach = Z_95 * float(np.sum(recalls * (1 - recalls) / rows) ** 0.5) / len(rows)
        mean = self.balanced_accuracy
        balanced = mean, max(mean - reach, 0.0), min(mean + reach, 1.0), 1 / len(rows)
        scores = [
            Score("accuracy", "accuracy", self.accuracy, *self.interval, self.baseline, True),
            Score("balanced_accuracy", "balanced accuracy", *balanced, True),
            *ranking_scores(self.rankings),
        ]
        leading = self.headline_name or headline_for(self.support, self.positive)
        scores.sort(key=lambda score: score.name != leading or np.isnan(score.value))
        return {score.name: score for score in scores}

    @property
    def headline(self) -> Score:
        return next(iter(self.scores.values()))

    @property
    def roc_auc(self) -> float:
        return self.scores["roc_auc"].value

    @property
    def average_precision(self) -> float:
        return self.scores["average_precision"].value

    @property
    def blind_spot(self) -> str | None:
        absent = [name for name, rows in zip(self.names, self.support) if not rows]
        return f"no row of class {listing(absent)}" if np.count_nonzero(self.support) < 2 else None

    def mistakes(self, most: int) -> list[tuple[int, str]]:
        likeliest = self.log_probabilities.argmax(axis=1)
        is_wrong = (likeliest != self.labels) & (self.labels >= 0)
        return [
            (
                row,
                f"{self.names[likeliest[row]]} ({np.exp(self.log_probabilities[row].max()):.1%})",
            )
            for row in worst_rows(self.row_losses, is_wrong, most)
        ]

    def use(self) -> str:
        confidence = self.log_probabilities.max(axis=1)
        surer = np.argsort(-confidence, kind="stable")[: (len(self) + 1) // 2]
        return (
            f"Choosing among {len(self.names):,} classes. It is right for {percent(self.accuracy)} "
            f"of rows, and for {percent((self.predictions == self.labels)[surer].mean())} of the "
            "half that it is surest of."
        )

    def neglect(self) -> Advice | None:
        support = self.support
        is_rare = (support >= _ROWS_TO_SHOW_NEGLECT) & (support * len(support) < 0.4 * len(self))
        recalls = np.where(is_rare, self.recall, np.inf)
        weakest = int(recalls.argmin())
        if self.decision or not recalls[weakest] < 0.75 * np.nanmax(self.recall):
            return None
        name, is_positive = self.names[weakest], len(support) == 2 and weakest == self.positive
        return Advice(
            f"Taking the likeliest class finds only {recalls[weakest]:.0%} of {name!r}, which is "
            f"{support[weakest] / len(self):.1%} of the rows; a threshold finds more, for more "
            "false alarms.",
            ({} if is_positive else {"positive": name}) | {"decide": "recall=0.9"},
        )

    def tilt(self) -> Advice | None:
        claimed = np.exp(self.log_probabilities).mean(axis=0)
        most = int(np.argmax(claimed - self.support / len(self)))
        return Advice(
            f"Class weights tilt the probabilities: those of {self.names[most]!r} average "
            f"{claimed[most]:.2f} against a true {self.support[most] / len(self):.2f}. Without "
            "weights they stay true rates, and a threshold finds as many rows.",
            {"class_weight": "equal"}
            | ({"positive": self.names[most]} if len(self.names) > 2 else {})
            | ({} if self.decision else {"decide": "f1"}),
        )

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
            **interval_figures(list(self.scores.values())),
            "threshold": self.decision and self.decision.threshold,
            "precision": self._by_name(self.precision),
            "recall": self._by_name(self.recall),
        }

    def line(self) -> str:
        return f"{self.headline}  loss {self.loss:.4f}  {len(self):,} rows"

    def details(self) -> list[str]:
        recalls, title = list(self._by_name(self.recall).items()), "recall"
        if len(recalls) > _MOST_RECALLS:
            recalls = sorted(recalls, key=lambda pair: pair[1])[:_MOST_RECALLS]
            title = "lowest recall"
        others = [str(score) for score in self.scores.values() if np.isfinite(score.value)][1:]
        listed = ", ".join(f"{name} {recall:.0%}" for name, recall in recalls)
        return [*others, f"{title}: {listed}", *[self.at_threshold()] * bool(self.decision)]

    def at_threshold(self) -> str:
        threshold, place = self.decision.threshold if self.decision else 0.5, self.positive
        return (
            f"threshold {threshold:.4g} for {self.names[place]!r}: precision "
            f"{percent(self.precision[place])}, recall {percent(self.recall[place])}"
        )

    def tiles(self) -> list[Tile]:
        return [score.tile() for score in self.scores.values()]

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

    def map_chart(
        self, scores: Callable[[np.ndarray], np.ndarray], points: np.ndarray, caption: str
    ) -> list[Chart]:
        names = np.array(self.names)
        arguments = lambda places: names[scores(places).argmax(axis=1)], points, names[self.labels]
        return [Chart("Decision boundary", caption, "decision_boundary", arguments)]

    def _by_name(self, shares: np.ndarray) -> dict[str, float]:
        return {name: float(s) for name, s in zip(self.names, shares) if not np.isnan(s)}

    def _count(self, rows: np.ndarray | slice, numbers: np.ndarray) -> np.ndarray:
        return np.bincount(numbers[rows], minlength=self.log_probabilities.shape[1])

    def _hits_out_of(self, totals: np.ndarray) -> np.ndarray:
        hits = self._count(self.predictions == self.labels, self.labels)
        return hits / np.where(totals > 0, totals, np.nan)
