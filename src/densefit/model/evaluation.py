"""How predictions compare with labels."""

from dataclasses import dataclass

import numpy as np

from densefit.support.errors import DensefitError, listing
from densefit.support.progress import log
from densefit.targets.classes import UNKNOWN, UNLABELLED, Classes, distinct_labels


@dataclass(frozen=True)
class Evaluation:
    log_probabilities: np.ndarray
    labels: np.ndarray  # Class numbers. A label that the model never saw is negative.
    weights: np.ndarray | None = None

    @property
    def predictions(self) -> np.ndarray:
        return self.log_probabilities.argmax(axis=1)

    @property
    def accuracy(self) -> float:
        return float(np.average(self.predictions == self.labels, weights=self.weights))

    @property
    def loss(self) -> float:
        """Cross-entropy, with no smoothing or penalty, over the rows of known classes."""
        known = np.flatnonzero(self.labels >= 0)
        weights = None if self.weights is None else self.weights[known]
        return -float(
            np.average(self.log_probabilities[known, self.labels[known]], weights=weights)
        )

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval for the accuracy."""
        rows, accuracy, z = len(self.labels), self.accuracy, 1.959964
        middle = accuracy + z**2 / (2 * rows)
        reach = z * (accuracy * (1 - accuracy) / rows + z**2 / (4 * rows**2)) ** 0.5
        low, high = ((middle + sign * reach) / (1 + z**2 / rows) for sign in (-1, 1))
        return max(low, 0.0), min(high, 1.0)

    @property
    def support(self) -> np.ndarray:
        return self._count(self.labels >= 0, self.labels)

    @property
    def baseline(self) -> float:
        """The accuracy of always answering with these rows' commonest class."""
        return float(self.support.max() / len(self.labels))

    @property
    def recall(self) -> np.ndarray:
        return self._hits_out_of(self.support)

    @property
    def precision(self) -> np.ndarray:
        return self._hits_out_of(self._count(slice(None), self.predictions))

    def summary(self, classes: Classes) -> dict[str, object]:
        return {
            "accuracy": self.accuracy,
            "loss": self.loss,
            "rows": len(self.labels),
            "interval": list(self.interval),
            "majority_baseline": self.baseline,
            "recall": {
                name: float(recall)
                for name, recall in zip(classes.names, self.recall)
                if not np.isnan(recall)
            },
        }

    def _count(self, rows: np.ndarray | slice, numbers: np.ndarray) -> np.ndarray:
        return np.bincount(numbers[rows], minlength=self.log_probabilities.shape[1])

    def _hits_out_of(self, totals: np.ndarray) -> np.ndarray:
        hits = self._count(self.predictions == self.labels, self.labels)
        return hits / np.where(totals > 0, totals, np.nan)


def match_labels(labels: np.ndarray, classes: Classes, what: str) -> np.ndarray:
    """Number held-out labels. A few unknown ones count as mistakes; more are refused."""
    numbers = classes.encode(labels)
    unknown, labelled = numbers == UNKNOWN, int((numbers != UNLABELLED).sum())
    if not labelled:
        raise DensefitError(f"{what} has no labels")
    if unknown.any():
        message = (
            f"{unknown.sum():,} of {labelled:,} rows in {what} have labels that the model does not "
            f"know: {listing(distinct_labels(labels[unknown]))}. It knows {listing(classes.names)}"
        )
        if unknown.sum() > labelled / 2:
            raise DensefitError(message)
        log.warning("%s. Those rows count as mistakes", message)
    if labelled < len(numbers):
        log.warning("Left out %s rows of %s that have no label", len(numbers) - labelled, what)
    return numbers
