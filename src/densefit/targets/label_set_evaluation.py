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
    Tile,
    decimals,
    finite,
    percent,
)
from densefit.targets.ranking import Ranking

_MOST_LISTED = 12


@dataclass(frozen=True)
class LabelSetEvaluation(Evaluation):
    """Overall figures are micro-averages: each pair of a row and a label counts once."""

    score_name, score_title = "roc_auc", "ROC AUC"
    log_odds: np.ndarray
    labels: np.ndarray  # Booleans, with a column for each label.
    weights: np.ndarray | None
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def predictions(self) -> np.ndarray:
        return self.log_odds > 0

    @property
    def loss(self) -> float:
        """The mean binary cross-entropy of a label."""
        losses = softplus(self.log_odds) - self.labels * self.log_odds
        return float(np.average(losses.mean(axis=1), weights=self.weights))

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

    def baseline_text(self) -> str:
        return f"always giving each label its usual rate ({self.spell(self.baseline)})"

    def summary(self) -> dict[str, object]:
        return {
            "roc_auc": finite(self.roc_auc),
            "average_precision": finite(self.average_precision),
            "f1": finite(self.f1),
            "accuracy": self.accuracy,
            "loss": self.loss,
            "rows": len(self),
            "interval": list(self.interval),
            "baseline": self.baseline,
            "labels": {
                name: {
                    key: value if key == "rows" else finite(value) for key, value in each.items()
                }
                for name, each in self.by_label.items()
            },
        }

    def line(self) -> str:
        low, high = self.interval
        return (
            f"ROC AUC {self.score:.3f} (95%: {low:.3f} to {high:.3f})  F1 {decimals(self.f1)}"
            f"  loss {self.loss:.4f}  {len(self):,} rows"
        )

    def details(self) -> str:
        areas = [(name, each["roc_auc"]) for name, each in self.by_label.items()]
        title = "ROC AUC" if len(areas) <= _MOST_LISTED else "Lowest ROC AUC"
        if len(areas) > _MOST_LISTED:
            areas = sorted(areas, key=lambda pair: np.nan_to_num(pair[1], nan=2))[:_MOST_LISTED]
        return f"{title}: {', '.join(f'{name} {decimals(area)}' for name, area in areas)}"

    def tiles(self) -> list[Tile]:
        low, high = map(decimals, self.interval)
        return [
            Tile("ROC AUC", decimals(self.score), f"over all labels; 95% interval {low} to {high}"),
            Tile("Baseline", decimals(self.baseline), "each label at its usual rate"),
            Tile("F1", decimals(self.f1), f"all labels right in {percent(self.accuracy)} of rows"),
        ]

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
