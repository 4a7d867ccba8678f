"""How predicted numbers and their ranges compare with the true ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densefit.targets.evaluation import (
    Z_95,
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

_MOST_CHARTED = 4


@dataclass(frozen=True)
class NumberEvaluation(Evaluation):
    """Arrays have a column for each target. With several, overall figures are their means."""

    score_name, guess = "r2", "the mean"
    predictions: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None
    names: Sequence[str]
    # For each row, the loss that training minimises, on the standardised target; and for guessing.
    losses: tuple[np.ndarray, np.ndarray]
    bounds: tuple[np.ndarray, np.ndarray] | None  # Of the 90% ranges.
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def loss(self) -> float:
        return float(np.average(self.row_losses, weights=self.weights))

    @property
    def row_losses(self) -> np.ndarray:
        return self.losses[0]

    @property
    def guessing_losses(self) -> np.ndarray:
        return self.losses[1]

    @property
    def rmse(self) -> float:
        return float(self._figures()["rmse"].mean())

    @property
    def mae(self) -> float:
        return float(self._figures()["mae"].mean())

    @property
    def r2(self) -> float:
        return float(self._figures()["r2"].mean())

    @property
    def coverage(self) -> float:
        return float(self._figures()["coverage"].mean())

    @property
    def score(self) -> float:
        return self.r2

    @property
    def headline(self) -> Score:
        return Score("r2", "R²", self.r2, *self.interval, 0.0)

    @property
    def interval(self) -> tuple[float, float]:
        """By the delta method, for the ratio of two means."""
        squares = (self.labels - self.labels.mean(axis=0)) ** 2
        left = (self.predictions - self.labels) ** 2 - (1 - self._figures()["r2"]) * squares
        influences = (left / np.maximum(squares.mean(axis=0), 1e-300)).mean(axis=1)
        reach = 0.0 if self.blind_spot else Z_95 * influences.std() / len(self) ** 0.5
        return self.r2 - reach, min(self.r2 + reach, 1.0)

    @property
    def blind_spot(self) -> str | None:
        return None if np.ptp(self.labels, axis=0).all() else "only one value of the target"

    def mistakes(self, most: int) -> list[tuple[int, str]]:
        errors = (self.predictions - self.labels) / (self.labels.std(axis=0) + 1e-300)
        rows = worst_rows((errors**2).sum(axis=1), errors.any(axis=1), most)
        return [(row, " ".join(map(spell_number, self.predictions[row]))) for row in rows]

    def use(self) -> str:
        errors = np.abs(self.predictions - self.labels)[:, 0]
        guessing = np.abs(self.labels[:, 0] - np.median(self.labels[:, 0])).mean()
        most = float(np.quantile(errors, 0.9))
        name = "the target" if self.names[0] == "0" else repr(self.names[0])
        return (
            f"Estimating {name}. It is off by {spell_number(errors.mean())} on average, where one "
            f"answer for all is off by {spell_number(guessing)}, and in nine rows of ten by less "
            f"than {spell_number(most)}."
        )

    def summary(self) -> dict[str, object]:
        figures = self._figures()
        summary: dict[str, object] = {key: finite(each.mean()) for key, each in figures.items()}
        summary |= {"loss": self.loss, "rows": len(self), "interval": list(self.interval)}
        summary |= interval_figures([self.headline])
        if len(self.names) > 1:
            summary["targets"] = {
                name: {key: finite(each[place]) for key, each in figures.items()}
                for place, name in enumerate(self.names)
            }
        return summary

    def line(self) -> str:
        ranges = f"  90% ranges hold {self.coverage:.1%}" if self.bounds else ""
        errors = f"RMSE {spell_number(self.rmse)}  MAE {spell_number(self.mae)}"
        return f"{errors}  R² {self.r2:.3f}{ranges}  {len(self):,} rows"

    def details(self) -> list[str]:
        errors = [
            f"{name} {spell_number(rmse)}"
            for name, rmse in zip(self.names, self._figures()["rmse"])
        ]
        return [str(self.headline), *[f"RMSE: {', '.join(errors[:12])}"] * (len(errors) > 1)]

    def tiles(self) -> list[Tile]:
        figures = {key: each.mean() for key, each in self._figures().items()}
        tiles = [
            Tile(
                "RMSE",
                spell_number(self.rmse),
                f"guessing gets {spell_number(figures['baseline_rmse'])}",
            ),
            self.headline.tile(),
        ]
        width = f"they are {spell_number(figures['width'])} wide on average"
        return tiles + [Tile("90% ranges hold", percent(self.coverage), width)] * bool(self.bounds)

    def breakdown(self) -> Breakdown:
        f = self._figures()
        rows = [
            (
                name,
                spell_number(f["rmse"][n]),
                spell_number(f["mae"][n]),
                percent(f["coverage"][n]),
                decimals(f["r2"][n]),
            )
            for n, name in enumerate(self.names)
        ]
        header = ("Target", "RMSE", "MAE", "Coverage", "R²")
        return Breakdown("Targets", header, rows, f["r2"].clip(0).tolist())

    def charts(self) -> list[Chart]:
        charts = []
        for place, name in enumerate(self.names[:_MOST_CHARTED]):
            pair = self.predictions[:, place], self.labels[:, place]
            of = f" for {name}" * (len(self.names) > 1)
            charts += [
                Chart(
                    f"Predicted against true{of}",
                    "On the diagonal, the answer is exact.",
                    "predicted_against_true",
                    pair,
                ),
                Chart(
                    f"Residuals{of}",
                    "The line is their mean. Off zero, the model is biased there.",
                    "residuals",
                    pair,
                ),
            ]
            if self.bounds:
                caption = (
                    "Rows are grouped by the width of their range. Each group should hold 90%."
                )
                ends = (each[:, place] for each in self.bounds)
                charts.append(Chart(f"Coverage{of}", caption, "coverage", (*ends, pair[1])))
        return charts

    def _figures(self) -> dict[str, np.ndarray]:
        def mean(values: np.ndarray) -> np.ndarray:
            return np.average(values, axis=0, weights=self.weights)

        errors, variance = (
            self.predictions - self.labels,
            mean((self.labels - mean(self.labels)) ** 2),
        )
        lower, upper = self.bounds or (errors * np.nan,) * 2
        is_held = np.where(np.isnan(lower), np.nan, (lower <= self.labels) & (self.labels <= upper))
        return {
            "rmse": mean(errors**2) ** 0.5,
            "mae": mean(np.abs(errors)),
            "r2": np.where(variance > 0, 1 - mean(errors**2) / np.where(variance, variance, 1), 0),
            "coverage": mean(is_held),
            "width": mean(upper - lower),
            "baseline_rmse": variance**0.5,
        }


def spell_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
