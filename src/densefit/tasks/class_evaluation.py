"""The metrics, tables and charts of classification."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from densefit.support.errors import listing
from densefit.tasks.decisions import Decision
from densefit.tasks.evaluation import (
    Advice,
    Breakdown,
    Chart,
    Evaluation,
    Metric,
    Score,
    Subject,
    Tile,
    finite,
    interval_figures,
    percent,
    worst_rows,
)
from densefit.tasks.flagging import DecisionRule, FlagCounts
from densefit.tasks.ranking import Ranking, mean_roc_auc, ranking_scores
from densefit.tasks.uncertainty import Estimate
from densefit.tasks.weighting import binned_means, effective_rows, whole_counts

_MOST_RECALLS = 12
_MOST_RANKED_CLASSES = 100
_FEWEST_ROWS_FOR_ADVICE = 10
_MEANINGS = {
    "accuracy": "The share of answers that are right.",
    "balanced_accuracy": "The accuracy if every class were equally common.",
    "roc_auc": "How often a case of {} is ranked above a case that is not. 1 is perfect.",
    "average_precision": (
        "The precision for {}, averaged over all possible thresholds. 1 is perfect."
    ),
}


def headline_for(counts: np.ndarray, positive: int | None) -> str:
    """Choose the metric to lead with. Accuracy is misleading under class imbalance."""
    shares = counts / counts.sum()
    if len(counts) > 2:
        return "balanced_accuracy" if shares[counts > 0].min() * len(counts) < 1 / 3 else "accuracy"
    if shares.min() >= 1 / 3:
        return "accuracy"
    return "average_precision" if shares[1 if positive is None else positive] < 0.1 else "roc_auc"


@dataclass(frozen=True, repr=False)
class ClassEvaluation(Evaluation):
    score_name = "accuracy"
    guess = "the commonest class"
    log_probabilities: np.ndarray
    labels: np.ndarray  # Class indices. A class that the model never saw is negative.
    weights: np.ndarray | None = None
    names: Sequence[str] = ()
    positive: int = 1
    decision: Decision | None = None
    headline_name: str | None = None  # If None, it is chosen from these rows' class shares.
    groups: np.ndarray | None = None
    # The class indices in the order of the network's outputs, in which 9 comes before 10.
    output_order: Sequence[int] = ()
    # Each class's share of the training rows, for all rows or for each. If None, these rows' own.
    training_shares: np.ndarray | None = None
    # `with_fold_answers` sets these: the cross-fitted predictions, and the original log
    # probabilities, which have one temperature for all rows.
    fold_predictions: np.ndarray | None = None
    ranked_by: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        logs = np.empty_like(self.log_probabilities)
        training_shares = np.empty(self.log_probabilities.shape)
        fold_predictions = np.empty(len(self), np.int64)
        for rows, fold in folds:
            logs[rows] = fold.log_probabilities
            training_shares[rows] = fold._guesses
            fold_predictions[rows] = fold.predictions
        return replace(
            self,
            log_probabilities=logs,
            training_shares=training_shares,
            fold_predictions=fold_predictions,
            ranked_by=self._ranked_by,
        )

    @property
    def display_order(self) -> np.ndarray:
        return np.array(self.output_order or range(self.log_probabilities.shape[1]))

    @cached_property
    def predictions(self) -> np.ndarray:
        if self.fold_predictions is not None:
            return self.fold_predictions
        if self.decision:
            return self.decision.apply(self.log_probabilities, self.positive)
        return self.log_probabilities.argmax(axis=1)

    @property
    def accuracy(self) -> float:
        return self.mean(self.predictions == self.labels)

    @property
    def score(self) -> float:
        return self.accuracy

    @property
    def loss(self) -> float:
        """Cross-entropy, over the rows of known classes."""
        known = self.labels >= 0
        return float(np.average(self.row_losses[known], weights=self.row_weights[known]))

    @property
    def row_losses(self) -> np.ndarray:
        logs = self.log_probabilities[np.arange(len(self)), self.labels.clip(0)]
        return np.where(self.labels >= 0, -logs, np.nan)

    @property
    def guessing_losses(self) -> np.ndarray:
        probabilities = self._guesses[np.arange(len(self)), self.labels.clip(0)]
        return np.where(self.labels >= 0, -np.log(probabilities + 1e-300), np.nan)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the accuracy."""
        is_right = self.predictions == self.labels
        return self.design.share_interval(Estimate.of_mean(is_right, self.row_weights))

    @cached_property
    def support(self) -> np.ndarray:
        """The total weight of each class."""
        return self._count(self.labels >= 0, self.labels)

    @property
    def shares(self) -> np.ndarray:
        return self.support / self.row_weights.sum()

    @property
    def baseline(self) -> float:
        """The accuracy of always predicting the training rows' majority class."""
        return self.mean(self._guesses.argmax(axis=1) == self.labels)

    @property
    def recall(self) -> np.ndarray:
        return self._hits_out_of(self.support)

    @property
    def precision(self) -> np.ndarray:
        return self._hits_out_of(self._count(slice(None), self.predictions))

    @property
    def balanced_accuracy(self) -> float:
        return float(np.nanmean(self.recall))

    @property
    def rankings(self) -> Iterable[Ranking]:
        """A one-against-the-rest ranking for each of the commonest classes."""
        for index in np.argsort(-self.support, kind="stable")[:_MOST_RANKED_CLASSES]:
            yield Ranking.of(self._ranked_by[:, index], self.labels == index, self.row_weights)

    @cached_property
    def scores(self) -> dict[str, Score]:
        """The metrics by name, with the headline first."""
        balanced = self._balanced_accuracy_estimate()
        ends, by_chance = self.design.share_interval(balanced), 1 / np.count_nonzero(self.support)
        scores = [
            Score("accuracy", "accuracy", self.accuracy, *self.interval, self.baseline, True),
            Score("balanced_accuracy", "balanced accuracy", balanced.value, *ends, by_chance, True),
            *ranking_scores(self.rankings, self.design),
        ]
        leading = self.headline_name or headline_for(self.support, self.positive)
        scores.sort(key=lambda score: score.name != leading or np.isnan(score.value))
        return {score.name: score for score in scores}

    @property
    def headline(self) -> Score:
        return next(iter(self.scores.values()))

    def metrics(self) -> dict[str, Metric]:
        weights = self.row_weights
        losses = Estimate.of_mean(np.nan_to_num(self.row_losses), weights * (self.labels >= 0))
        found = {"loss": Metric("log loss", losses)}
        if not self.decision:  # A threshold gives up accuracy on purpose.
            accuracy = Estimate.of_mean(self.predictions == self.labels, weights)
            found["accuracy"] = Metric("accuracy", accuracy, is_error=False)
        return found | mean_roc_auc(self.rankings)

    @property
    def roc_auc(self) -> float:
        return self.scores["roc_auc"].value

    @property
    def average_precision(self) -> float:
        return self.scores["average_precision"].value

    @property
    def unscorable_reason(self) -> str | None:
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
            for row in worst_rows(self.row_losses, is_wrong, self.row_weights, most)
        ]

    def purpose(self, subject: Subject) -> str:
        return (
            f"This model predicts {subject.class_name}, choosing among {len(self.names):,} classes."
        )

    def findings(self, subject: Subject) -> list[str]:
        confidence, is_right = self.log_probabilities.max(axis=1), self.predictions == self.labels
        (confident_accuracy,) = binned_means(
            confidence, is_right, self.row_weights, np.array([0.5, 1])
        )
        sentences = [
            f"It is right for {percent(self.accuracy)} of the {subject.noun}s.",
            f"Always answering with {self.guess} would be right for {percent(self.baseline)}.",
            f"On the half that it is surest of, it is right for {percent(confident_accuracy)}.",
        ]
        hardest = int(np.nanargmin(self.recall.round(6)))
        mistaken = self._count(~is_right & (self.labels == hardest), self.predictions)
        if self.recall[hardest].round(6) < 1:
            name, other = (
                self.names[hardest],
                self.names[(mistaken / mistaken.sum()).round(6).argmax()],
            )
            sentences += [
                f"The hardest class is {name!r}, of which it finds "
                f"{percent(self.recall[hardest])}.",
                f"When it misses {name!r}, it most often answers {other!r}.",
            ]
        return sentences

    @property
    def rule(self) -> DecisionRule | None:
        return DecisionRule.of(self.names[self.positive], self.decision, len(self.names))

    @property
    def flag_counts(self) -> FlagCounts:
        is_positive, is_flagged = self.labels == self.positive, self.predictions == self.positive
        kinds = is_flagged & is_positive, is_flagged & ~is_positive, is_positive, ~is_positive
        totals = np.array(kinds) @ self.row_weights
        return FlagCounts(*whole_counts(totals, self.row_weights).tolist())

    def threshold_findings(self, subject: Subject) -> list[str]:
        sentences = self.rule.findings(self.flag_counts, subject.noun) if self.rule else []
        if self.decision and self.accuracy < self.scores["accuracy"].guessing:
            sentences.append(
                "The accuracy is below that of guessing, because this threshold has another aim."
            )
        return sentences

    def output_guide(self) -> str:
        name = self.names[self.positive]
        return (
            "In predictions, the column 'label' holds the answer. Each class has a column for its "
            f"probability: {f'p_{name}'!r} is the probability of {name!r}."
        )

    def class_imbalance_advice(self) -> Advice | None:
        shares, recalls = self.shares, self.recall
        for index, share in enumerate(shares):
            is_rare = share * len(shares) < 0.4
            if not (is_rare and self._effective_rows_of(index) >= _FEWEST_ROWS_FOR_ADVICE):
                recalls[index] = np.inf
        weakest = int(recalls.argmin())
        if self.decision or not recalls[weakest] < 0.75 * np.nanmax(self.recall):
            return None
        name, is_positive = self.names[weakest], len(shares) == 2 and weakest == self.positive
        return Advice(
            f"Only {shares[weakest]:.1%} of the rows are {name!r}, and the model finds just "
            f"{recalls[weakest]:.0%} of those. A lower threshold finds more of them, at the price "
            "of more false alarms.",
            ({} if is_positive else {"positive": name}) | {"decide": "recall=0.9"},
        )

    def class_weight_advice(self) -> Advice | None:
        mean_probabilities = (
            self.row_weights @ np.exp(self.log_probabilities) / self.row_weights.sum()
        )
        most = int(np.argmax(mean_probabilities - self.shares))
        return Advice(
            f"Class weights bias the probabilities. The mean probability of {self.names[most]!r} "
            f"is {mean_probabilities[most]:.2f}, but its true rate is {self.shares[most]:.2f}. A "
            "threshold finds as many rows, and leaves the probabilities true.",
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
        recalls, which = list(self._by_name(self.recall).items()), "each class"
        if len(recalls) > _MOST_RECALLS:
            recalls = sorted(recalls, key=lambda pair: pair[1])[:_MOST_RECALLS]
            which = "the hardest classes"
        listed = ", ".join(f"{name} {recall:.0%}" for name, recall in recalls)
        return [f"The share of {which} that is found (recall): {listed}."]

    def tiles(self) -> list[Tile]:
        what = repr(self.names[self.positive]) if len(self.names) == 2 else "a class"
        scores = (score for score in self.scores.values() if np.isfinite(score.value))
        return [score.tile(_MEANINGS[score.name].format(what)) for score in scores]

    def breakdown(self) -> Breakdown:
        order, title = self.display_order, "Classes"
        precision, recall = self.precision, self.recall
        support = whole_counts(self.support, self.row_weights)
        if len(order) > _MOST_RECALLS:
            order, title = order[np.argsort(recall[order], kind="stable")], "Classes, weakest first"
        rows = [
            (self.names[n], f"{support[n]:,}", percent(precision[n]), percent(recall[n]))
            for n in order.tolist()
        ]
        text = (
            "Precision is how often the model is right when it answers with a class. Recall is how "
            "much of that class it finds."
        )
        header = "Class", "Rows", "Precision", "Recall"
        return Breakdown(title, text, header, rows, recall[order].tolist())

    def charts(self) -> list[Chart]:
        return [
            Chart(
                "Confusion matrix",
                "Each line is a true class, spread over the model's answers. Right answers "
                "lie on the diagonal.",
                "confusion_matrix",
                (self, self.names),
                is_square=True,
            ),
            Chart(
                "Calibration",
                "On the dashed line, the model is right as often as its probability says.",
                "calibration",
                (self,),
            ),
        ]

    def decision_boundary_chart(
        self, scores: Callable[[np.ndarray], np.ndarray], points: np.ndarray, caption: str
    ) -> list[Chart]:
        names = np.array(self.names)
        by_output = names[self.display_order]
        arguments = lambda grid: by_output[scores(grid).argmax(1)], points, names[self.labels]
        return [Chart("Decision boundary", caption, "decision_boundary", arguments)]

    @property
    def _guesses(self) -> np.ndarray:
        """For each row, the probabilities that guessing gives."""
        shares = self.training_shares
        if shares is None:
            shares = self.support / self.support.sum()
        return np.broadcast_to(shares, self.log_probabilities.shape)

    @property
    def _ranked_by(self) -> np.ndarray:
        return self.log_probabilities if self.ranked_by is None else self.ranked_by

    def _balanced_accuracy_estimate(self) -> Estimate:
        indices, counts = self.labels.clip(0), (self.labels >= 0) & (self.row_weights > 0)
        totals = np.where(counts, self.support[indices], np.inf)
        leverages = self.row_weights / totals / np.count_nonzero(self.support)
        deviations = (self.predictions == self.labels) - np.nan_to_num(self.recall)[indices]
        return Estimate(self.balanced_accuracy, leverages * deviations, leverages)

    def _effective_rows_of(self, index: int) -> int:
        return round(effective_rows(self.row_weights[self.labels == index]))

    def _by_name(self, shares: np.ndarray) -> dict[str, float]:
        shown = [n for n in self.display_order[: len(self.names)] if not np.isnan(shares[n])]
        return {self.names[index]: float(shares[index]) for index in shown}

    def _count(self, rows: np.ndarray | slice, indices: np.ndarray) -> np.ndarray:
        return np.bincount(indices[rows], self.row_weights[rows], self.log_probabilities.shape[1])

    def _hits_out_of(self, totals: np.ndarray) -> np.ndarray:
        hits = self._count(self.predictions == self.labels, self.labels)
        return hits / np.where(totals > 0, totals, np.nan)
