"""How answers compare with the truth, in the terms that reports and searches need of any task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from densefit.targets.uncertainty import Sample
from densefit.targets.weighting import as_weights


class Score(NamedTuple):
    """A figure that is 1 for perfect answers, with its 95% interval."""

    name: str  # As in `summary`.
    title: str
    value: float
    low: float
    high: float
    guessing: float  # What the best answer that ignores the inputs gets.
    is_share: bool = False

    def spell(self, value: float) -> str:
        digits = 2 if 0.98 < round(self.value, 6) < 1 else 1
        return f"{value:.{digits}%}" if self.is_share else decimals(value)

    @property
    def span(self) -> str:
        return f"{self.spell(self.low)} to {self.spell(self.high)}"

    @property
    def brief(self) -> str:
        return f"{self.title} {self.spell(self.value)}"

    def __str__(self) -> str:
        return f"{self.brief} (95%: {self.span})"

    def tile(self) -> "Tile":
        remark = f"95% interval {self.span}; guessing gets {self.spell(self.guessing)}"
        return Tile(self.title, self.spell(self.value), remark)


class Slider(NamedTuple):
    """The rows that each threshold from 0 to 1, in equal steps, would flag, by their weights."""

    name: str
    threshold: float
    now: tuple[int, int]  # Hits and false alarms, at that threshold.
    hits: list[int]
    false_alarms: list[int]


class Advice(NamedTuple):
    text: str
    settings: Mapping[str, object] = {}


class Tile(NamedTuple):
    """One large figure at the top of a report."""

    title: str
    figure: str
    remark: str


class Chart(NamedTuple):
    title: str
    caption: str
    plot: str  # A function of densefit.plots.
    arguments: tuple[object, ...]


class Breakdown(NamedTuple):
    """The figures for each class, label or number."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    bars: Sequence[float]  # From 0 to 1, or NaN.


class Evaluation:
    """In every figure, a row of weight k counts as k rows. Only the length is the plain count."""

    score_name: ClassVar[str]  # As in `summary`.
    guess: ClassVar[str]  # The best answer that ignores the inputs.
    weights: np.ndarray | None
    groups: np.ndarray | None  # Rows with the same number are not independent.

    def __len__(self) -> int:
        raise NotImplementedError

    @cached_property
    def row_weights(self) -> np.ndarray:
        return as_weights(self.weights, len(self))

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.row_weights, self.groups)

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of a value for each row."""
        return float(np.average(values, weights=self.row_weights))

    def with_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        """The same rows, with each fold's answers taken from an evaluation of that fold alone.

        Ranking scores stay as they are, since they compare rows across folds, and a different
        temperature for each fold would reorder those.
        """
        raise NotImplementedError

    @property
    def loss(self) -> float:
        """With no smoothing or penalty. Stopping and searches minimise it."""
        raise NotImplementedError

    @property
    def row_losses(self) -> np.ndarray:
        """Each row's part in the loss, or NaN if it has none."""
        raise NotImplementedError

    @property
    def guessing_losses(self) -> np.ndarray:
        """The same for the best answer that ignores the inputs."""
        raise NotImplementedError

    @property
    def score(self) -> float:
        """The task's usual score, which histories and searches follow."""
        raise NotImplementedError

    @property
    def headline(self) -> Score:
        """The score that suits this data."""
        raise NotImplementedError

    @property
    def blind_spot(self) -> str | None:
        """What these rows lack, if that makes them unable to judge the model."""
        return None

    def mistakes(self, most: int) -> list[tuple[int, str]]:
        """The rows whose labels the model most disagrees with, and what it says of each."""
        raise NotImplementedError

    def use(self) -> str:
        """What a model with these answers is good for."""
        raise NotImplementedError

    def neglect(self) -> Advice | None:
        """If the answers pass over a rare kind of row."""
        return None

    def tilt(self) -> Advice | None:
        """What class weights did to the probabilities."""
        return None

    def slider(self) -> Slider | None:
        return None

    def summary(self) -> dict[str, object]:
        """For metrics.json."""
        raise NotImplementedError

    def line(self) -> str:
        """For the terminal."""
        raise NotImplementedError

    def details(self) -> list[str]:
        """More lines for the terminal."""
        return []

    def tiles(self) -> list[Tile]:
        raise NotImplementedError

    def breakdown(self) -> Breakdown:
        raise NotImplementedError

    def charts(self) -> list[Chart]:
        raise NotImplementedError

    def map_chart(
        self, scores: Callable[[np.ndarray], np.ndarray], points: np.ndarray, caption: str
    ) -> list[Chart]:
        """For inputs of two numbers."""
        return []


def percent(share: float) -> str:
    digits = 2 if 0.98 < round(share, 6) < 1 else 1
    return "–" if np.isnan(share) else f"{share:.{digits}%}"


def decimals(score: float) -> str:
    return "–" if np.isnan(score) else f"{score:.3f}"


def finite(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if np.isfinite(value) else None


def interval_figures(scores: Sequence[Score]) -> dict[str, object]:
    """For a summary. The first score is the headline."""
    spans = {s.name: [s.low, s.high] if np.isfinite(s.low) else None for s in scores}
    return {"headline": scores[0].name, "intervals": spans}


def worst_rows(
    losses: np.ndarray, is_wrong: np.ndarray, weights: np.ndarray, most: int
) -> list[int]:
    wrong = np.flatnonzero(is_wrong & (weights > 0))
    return wrong[np.argsort(-losses[wrong], kind="stable")[:most]].tolist()
