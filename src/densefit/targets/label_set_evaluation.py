"""How predicted sets of labels compare with the true ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.net.losses import softplus
from densefit.targets.evaluation import (
    Breakdown,
    Chart,
    Evaluation,
    Score,
    Tile,
    decimals,
    finite,
    interval_figures,
    percent,
    worst_rows,
)
from densefit.targets.ranking import Ranking, ranking_scores

_MOST_LISTED = 12


@dataclass(frozen=True)
class LabelSetEvaluation(Evaluation):
    """Overall figures are micro-averages: each pair of a row and a label counts once."""

    score_name, guess = "roc_auc", "each label's usual rate"
    log_odds: np.ndarray
    labels: np.ndarray  # Booleans, with a column for each label.
    weights: np.ndarray | None
    names: Sequence[str]
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def predictions(self) -> np.ndarray:
        return self.log_odds > 0

    @property
    def loss(self) -> float:
        """The mean binary cross-entropy of a label."""
        return float(np.average(self.row_losses, weights=self.weights))

    @property
    def row_losses(self) -> np.ndarray:
        return (softplus(self.log_odds) - self.labels * self.log_odds).mean(axis=1)

    @property
    def guessing_losses(self) -> np.ndarray:
        rates = np.average(self.labels, axis=0, weights=self.weights)
        return -np.log(np.where(self.labels, rates, 1 - rates) + 1e-300).mean(axis=1)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.log_odds.ravel(), self.labels.ravel())

    @property
    def roc_auc(self) -> float:
        return self.ranking.roc_auc

    @property
    def score(self) -> float:
        return self.roc_auc if self.ranking.has_both else 0.5

    @property
    def average_precision(self) -> float:
        return self.ranking.average_precision

    @property
    def f1(self) -> float:
        return _f1(self.predictions, self.labels)

    @property
    def accuracy(self) -> float:
        """The share of rows whose labels are all right."""
        return float((self.predictions == self.labels).all(axis=1).mean())

    @property
    def baseline(self) -> float:
        rates = np.broadcast_to(self.labels.mean(axis=0), self.labels.shape)
        return float(np.nan_to_num(Ranking.of(rates.ravel(), self.labels.ravel()).roc_auc, nan=0.5))

    @property
    def interval(self) -> tuple[float, float]:
        return self.ranking.roc_auc_interval

    @cached_property
    def by_label(self) -> dict[str, dict[str, float]]:
        figures = {}
        for name, scores, truth in zip(self.names, self.log_odds.T, self.labels.T):
            ranking, said = Ranking.of(scores, truth), scores > 0
            figures[name] = {
                "rows": int(truth.sum()),
                "roc_auc": ranking.roc_auc,
                "average_precision": ranking.average_precision,
                "precision": float(truth[said].mean()) if said.any() else np.nan,
                "recall": float(said[truth].mean()) if truth.any() else np.nan,
                "f1": _f1(said, truth),
            }
        return figures

    @cached_property
    def scores(self) -> list[Score]:
        area, precision = ranking_scores([self.ranking])
        return [area._replace(guessing=self.baseline), precision]

    @property
    def headline(self) -> Score:
        return self.scores[0]

    def mistakes(self, most: int) -> list[tuple[int, str]]:
        names, is_wrong = (
            np.array(self.names, object),
            (self.predictions != self.labels).any(axis=1),
        )
        rows = worst_rows(self.row_losses, is_wrong, most)
        return [(row, ";".join(names[self.predictions[row]])) for row in rows]

    def use(self) -> str:
        found = (self.predictions & self.labels).sum()
        recall, precision = (found / max(n.sum(), 1) for n in (self.labels, self.predictions))
        return (
            f"Tagging rows with any of {len(self.names):,} labels. It finds {percent(recall)} of "
            f"the true ones, and {percent(precision)} of those that it gives are right."
        )

    def summary(self) -> dict[str, object]:
        return {
            "roc_auc": finite(self.roc_auc),
            "average_precision": finite(self.average_precision),
            "f1": finite(self.f1),
            "accuracy": self.accuracy,
            "loss": self.loss,
            "rows": len(self),
            "interval": list(self.interval),
            **interval_figures(self.scores),
            "baseline": self.baseline,
            "labels": {
                name: {
                    key: value if key == "rows" else finite(value) for key, value in each.items()
                }
                for name, each in self.by_label.items()
            },
        }

    def line(self) -> str:
        return f"{self.headline}  F1 {decimals(self.f1)}  loss {self.loss:.4f}  {len(self):,} rows"

    def details(self) -> list[str]:
        areas = [(name, each["roc_auc"]) for name, each in self.by_label.items()]
        title = "ROC AUC" if len(areas) <= _MOST_LISTED else "lowest ROC AUC"
        if len(areas) > _MOST_LISTED:
            areas = sorted(areas, key=lambda pair: np.nan_to_num(pair[1], nan=2))[:_MOST_LISTED]
        listed = ", ".join(f"{name} {decimals(area)}" for name, area in areas)
        return [str(self.scores[1]), f"{title}: {listed}"]

    def tiles(self) -> list[Tile]:
        f1 = Tile("F1", decimals(self.f1), f"all labels right in {percent(self.accuracy)} of rows")
        return [*(score.tile() for score in self.scores), f1]

    def breakdown(self) -> Breakdown:
        rows = [
            (
                name,
                f"{f['rows']:,}",
                percent(f["precision"]),
                percent(f["recall"]),
                decimals(f["roc_auc"]),
            )
            for name, f in self.by_label.items()
        ]
        bars = [figures["roc_auc"] for figures in self.by_label.values()]
        return Breakdown("Labels", ("Label", "Rows", "Precision", "Recall", "ROC AUC"), rows, bars)

    def charts(self) -> list[Chart]:
        probabilities = np.exp(-softplus(-self.log_odds))
        return [
            Chart(
                "Precision and recall",
                "Over all labels, as the threshold falls. The dashed line is guessing.",
                "precision_recall",
                (self.ranking.recalls, self.ranking.precisions),
            ),
            Chart(
                "Calibration",
                "On the diagonal, a label is there as often as the model says.",
                "reliability",
                (probabilities.ravel(), self.labels.ravel()),
            ),
        ]


def _f1(said: np.ndarray, truth: np.ndarray) -> float:
    total = said.sum() + truth.sum()
    return float(2 * (said & truth).sum() / total) if total else np.nan
