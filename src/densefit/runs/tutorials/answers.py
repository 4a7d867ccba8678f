"""Answering an experiment's question from what was measured."""

from typing import NamedTuple, Self

import numpy as np

from densefit.model.history import HistoryEntry
from densefit.tasks.scored_rows import ScoredClasses
from densefit.tasks.uncertainty import mean_interval
from densefit.training.trained_model import TrainedModel


class Result(NamedTuple):
    """What is kept of a trained network, to compare it with others."""

    accuracies: dict[str, float]  # For "train", "validation", and "test" if there is such a part.
    part: str  # The part that comparisons use.
    is_right: np.ndarray  # For each image of that part.
    is_guessed: np.ndarray  # Whether it has the commonest class of the training images.
    best: HistoryEntry | None  # The evaluation whose weights were kept, if not simply the last.

    @classmethod
    def of(cls, model: TrainedModel) -> Self:
        # The validation images may have chosen when to stop, and CIFAR-10 has too few of them.
        part = "test" if "test" in model.evaluations else "validation"
        scored = model.evaluations[part].scored
        assert isinstance(scored, ScoredClasses)
        commonest = np.bincount(model.evaluations["train"].scored.labels).argmax()
        accuracies = {name: evaluation.score for name, evaluation in model.evaluations.items()}
        best = model.kept_check if model.config.keep_best else None
        return cls(accuracies, part, scored.is_right, scored.labels == commonest, best)


def answer(result: Result, rival_is_right: np.ndarray, rival: str) -> str:
    """Say whether the network beat its rival, by the paired 95% interval of their difference."""
    gains = result.is_right.astype(float) - rival_is_right
    gain, low, high = mean_interval(gains)
    points = f"{100 * abs(gain):.1f} points"
    where = f"On the {result.part} images"
    if low > 0:
        return f"In this run, yes. {where}, this network is {points} more accurate than {rival}."
    if high < 0:
        return f"In this run, no. {where}, this network is {points} less accurate than {rival}."
    return (
        f"This run cannot tell. {where}, this network differs from {rival} by {points}, which "
        "could be chance."
    )
