"""The metrics, tables and charts of multilabel classification."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from densefit.net.losses import softplus
from densefit.support.errors import listing
from densefit.tasks.evaluation import (
    Breakdown,
    Chart,
    Evaluation,
    Metric,
    Score,
    Subject,
    Tile,
    decimals,
    finite,
    interval_figures,
    percent,
    worst_rows,
)
from densefit.tasks.ranking import Ranking, mean_roc_auc, ranking_scores
from densefit.tasks.uncertainty import Estimate
from densefit.tasks.weighting import whole_counts

_MOST_LISTED = 12


@dataclass(frozen=True, repr=False)
class LabelSetEvaluation(Evaluation):
    """Overall figures are micro-averages: each pair of a row and a label counts once."""

    score_name = "roc_auc"
    guess = "each label's usual rate"
    log_odds: np.ndarray
    labels: np.ndarray  # Booleans, with a column for each label.
    is_known: np.ndarray  # False where a label's cell was blank. That pair counts in no figure.
    weights: np.ndarray | None
    names: Sequence[str]
    groups: np.ndarray | None = None
    # Each label's rate in the training rows, for all rows or for each. If None, these rows' own.
    training_rates: np.ndarray | None = None
    # `with_fold_answers` keeps the original log odds here, which have one temperature for all rows.
    ranked_by: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        log_odds = np.empty_like(self.log_odds)
        rates = np.empty(self.log_odds.shape)
        for rows, fold in folds:
            log_odds[rows] = fold.log_odds
            rates[rows] = fold._guesses
        return replace(self, log_odds=log_odds, training_rates=rates, ranked_by=self._ranked_by)

    @property
    def predictions(self) -> np.ndarray:
        return (self.log_odds > 0) & self.is_known

    @property
    def loss(self) -> float:
        """The mean binary cross-entropy of a label."""
        return self.mean(self.row_losses)

    @property
    def row_losses(self) -> np.ndarray:
        return (softplus(self.log_odds) - self.labels * self.log_odds).mean(
            axis=1, where=self.is_known
        )

    @property
    def guessing_losses(self) -> np.ndarray:
        probabilities = np.where(self.labels, self._guesses, 1 - self._guesses)
        return -np.log(probabilities + 1e-300).mean(axis=1, where=self.is_known)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self._ranked_by, self.labels, self.row_weights, self.is_known)

    @property
    def roc_auc(self) -> float:
        return self.ranking.roc_auc

    @property
    def score(self) -> float:
        return self.roc_auc if self.ranking.has_both_classes else 0.5

    @property
    def average_precision(self) -> float:
        return self.ranking.average_precision

    @property
    def f1(self) -> float:
        return _precision_recall_f1(*self._counts.sum(axis=1))["f1"]

    @property
    def accuracy(self) -> float:
        """The share of rows whose labels are all right."""
        return self.mean((self.predictions == self.labels).all(axis=1))

    @property
    def baseline(self) -> float:
        """The ROC AUC of answering with each label's usual rate."""
        present = self._totals(self.labels)
        absent = self._totals(~self.labels & self.is_known)
        is_present = np.repeat([True, False], len(present))
        rates = np.average(self._guesses, axis=0, weights=self.row_weights)
        usual = Ranking.of(np.tile(rates, 2), is_present, np.append(present, absent))
        return usual.roc_auc if usual.has_both_classes else 0.5

    @property
    def interval(self) -> tuple[float, float]:
        return (
            (self.headline.low, self.headline.high) if self.ranking.has_both_classes else (0.0, 1.0)
        )

    @cached_property
    def by_label(self) -> dict[str, dict[str, float]]:
        figures = {}
        for index, name in enumerate(self.names):
            has_label = self.labels[:, index]
            ranking = Ranking.of(
                self._ranked_by[:, index], has_label, self.row_weights * self.is_known[:, index]
            )
            figures[name] = {
                "rows": int(has_label.sum()),
                "roc_auc": ranking.roc_auc,
                "average_precision": ranking.average_precision,
                **_precision_recall_f1(*self._counts[:, index]),
            }
        return figures

    @cached_property
    def scores(self) -> list[Score]:
        area, precision = ranking_scores([self.ranking], self.design)
        return [area._replace(guessing=self.baseline), precision]

    @property
    def headline(self) -> Score:
        return self.scores[0]

    def metrics(self) -> dict[str, Metric]:
        losses = Estimate.of_mean(self.row_losses, self.row_weights)
        return {"loss": Metric("log loss", losses)} | mean_roc_auc([self.ranking])

    def mistakes(self, most: int) -> list[tuple[int, str]]:
        names, is_wrong = (
            np.array(self.names, object),
            (self.predictions != self.labels).any(axis=1),
        )
        rows = worst_rows(self.row_losses, is_wrong, self.row_weights, most)
        return [(row, ";".join(names[self.predictions[row]])) for row in rows]

    def purpose(self, subject: Subject) -> str:
        of = f" of {subject.target!r}" * bool(subject.target)
        return (
            f"This model predicts which of {len(self.names):,} labels{of} apply to each "
            f"{subject.noun}."
        )

    def findings(self, subject: Subject) -> list[str]:
        overall = _precision_recall_f1(*self._counts.sum(axis=1))
        recall, precision = np.nan_to_num([overall["recall"], overall["precision"]])
        return [
            f"The labels are {listing(self.names, 4)}.",
            "The model gives each label whose probability is over 0.5.",
            f"Of the labels that it gives, {percent(precision)} are right (precision).",
            f"It finds {percent(recall)} of the true labels (recall).",
            f"For {percent(self.accuracy)} of the {subject.noun}s, every label is right.",
        ]

    def output_guide(self) -> str:
        return (
            "In predictions, the column 'labels' holds the answer. Each label has a column for its "
            f"probability, such as {f'p_{self.names[0]}'!r}."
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
        which = "each label" if len(areas) <= _MOST_LISTED else "the hardest labels"
        if len(areas) > _MOST_LISTED:
            areas = sorted(areas, key=lambda pair: np.nan_to_num(pair[1], nan=2))[:_MOST_LISTED]
        listed = ", ".join(f"{name} {decimals(area)}" for name, area in areas)
        return [f"The ROC AUC of {which}: {listed}."]

    def tiles(self) -> list[Tile]:
        area, precision = self.scores
        return [
            area.tile("The chance that a true label is ranked above a false one. 1 is perfect."),
            precision.tile(
                "How often a given label is right, averaged over thresholds. 1 is perfect."
            ),
            Tile("F1", decimals(self.f1), "Precision and recall in one score. 1 is perfect."),
        ]

    def breakdown(self) -> Breakdown:
        counts = whole_counts(self._totals(self.labels), self.row_weights).tolist()
        rows = [
            (
                name,
                f"{count:,}",
                percent(f["precision"]),
                percent(f["recall"]),
                decimals(f["roc_auc"]),
            )
            for (name, f), count in zip(self.by_label.items(), counts)
        ]
        bars = [figures["roc_auc"] for figures in self.by_label.values()]
        text = (
            "Precision is how often the model is right when it gives a label. Recall is how many "
            "of the rows with that label it finds."
        )
        header = "Label", "Rows", "Precision", "Recall", "ROC AUC"
        return Breakdown("Labels", text, header, rows, bars)

    def charts(self) -> list[Chart]:
        probabilities = np.exp(-softplus(-self.log_odds))
        return [
            Chart(
                "Precision and recall",
                "A lower threshold finds more of the true labels, but fewer of those given are "
                "right. The dashed line is guessing.",
                "precision_recall",
                (self.ranking.recalls, self.ranking.precisions),
            ),
            Chart(
                "Calibration",
                "On the dashed line, a label is there as often as the model's probability says.",
                "reliability",
                (
                    probabilities[self.is_known],
                    self.labels[self.is_known],
                    self.row_weights.repeat(self.is_known.sum(axis=1)),
                ),
            ),
        ]

    @cached_property
    def _guesses(self) -> np.ndarray:
        """For each row, the probabilities that guessing gives."""
        rates = self.training_rates
        if rates is None:
            rates = self._totals(self.labels) / self._totals(self.is_known).clip(1e-300)
        return np.broadcast_to(rates, self.labels.shape)

    @property
    def _ranked_by(self) -> np.ndarray:
        return self.log_odds if self.ranked_by is None else self.ranked_by

    @cached_property
    def _counts(self) -> np.ndarray:
        """For each label, the weight of its true positives, predicted positives and positives."""
        given = self.predictions
        return np.array([self._totals(each) for each in (given & self.labels, given, self.labels)])

    def _totals(self, flags: np.ndarray) -> np.ndarray:
        return np.einsum("r,rl->l", self.row_weights, flags)


def _precision_recall_f1(hits: float, given: float, present: float) -> dict[str, float]:
    totals = {"precision": given, "recall": present, "f1": (given + present) / 2}
    return {name: float(hits / total) if total else np.nan for name, total in totals.items()}
