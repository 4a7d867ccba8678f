"""How answers compare with the truth, in the terms that reports and searches need of any task."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

Z_95 = 1.959964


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
    score_name: ClassVar[str]  # As in `summary`.
    score_title: ClassVar[str]

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def loss(self) -> float:
        """With no smoothing or penalty. Stopping and searches minimise it."""
        raise NotImplementedError

    @property
    def score(self) -> float:
        """The headline. It is 1 for perfect answers, and higher is better."""
        raise NotImplementedError

    @property
    def baseline(self) -> float:
        """The score of the best answer that ignores the inputs."""
        raise NotImplementedError

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% confidence interval for the score."""
        raise NotImplementedError

    @property
    def skill(self) -> float:
        """The share of the baseline's error that the model removes."""
        return (self.score - self.baseline) / max(1 - self.baseline, 1e-12)

    @property
    def blind_spot(self) -> str | None:
        """What these rows lack, if that makes them unable to judge the model."""
        return None

    def typical(self) -> "Evaluation":
        """Without the rows whose truth training took for a slip, which would swamp a verdict."""
        return self

    def spell(self, score: float) -> str:
        return f"{self.score_title} {score:.3f}"

    def baseline_text(self) -> str:
        raise NotImplementedError

    def summary(self) -> dict[str, object]:
        """For metrics.json."""
        raise NotImplementedError

    def line(self) -> str:
        """For the terminal."""
        raise NotImplementedError

    def details(self) -> str:
        """A second line for the terminal, or nothing."""
        return ""

    def tiles(self) -> list[Tile]:
        raise NotImplementedError

    def breakdown(self) -> Breakdown:
        raise NotImplementedError

    def charts(self) -> list[Chart]:
        raise NotImplementedError

    def picture_charts(self, images: object) -> list[Chart]:
        return []

    def map_chart(
        self, scores: Callable[[np.ndarray], np.ndarray], points: np.ndarray, caption: str
    ) -> list[Chart]:
        """For inputs of two numbers."""
        return []


def percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:.2%}" if 0.98 < share < 1 else f"{share:.1%}"


def decimals(score: float) -> str:
    return "–" if np.isnan(score) else f"{score:.3f}"


def finite(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if np.isfinite(value) else None


def wilson_interval(share: float, rows: int) -> tuple[float, float]:
    middle = share + Z_95**2 / (2 * rows)
    reach = Z_95 * (share * (1 - share) / rows + Z_95**2 / (4 * rows**2)) ** 0.5
    low, high = ((middle + sign * reach) / (1 + Z_95**2 / rows) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)
