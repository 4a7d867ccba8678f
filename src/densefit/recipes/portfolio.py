"""The portfolio: the kinds of member that a table's ensemble is made of, best value for time first.

No one network suits every table, so several are trained, and the held-out rows weigh them. The
order comes from `python -m benchmarks portfolio`, which scores many designs on other tables than
those that the manual reports.
"""

import operator
from typing import NamedTuple, Self

import numpy as np

from densefit.backends.engine import step_work
from densefit.preparation.dataset import Dataset

_MOST_KNOTS = 1000  # In all columns together.
_MOST_LOOKED_UP_WEIGHTS = 1_600_000
_BYTES_FOR_A_COLUMN = 600
_CHECKS = 16
_MOST_SOLVER_WORK = 3e9
_FEWEST_COLUMNS_FOR_LASSO = 40


class Design(NamedTuple):
    """A kind of member, in terms that suit any number of rows and columns."""

    hidden: tuple[int, ...]
    optimiser: str = "muon"
    learning_rate: float = 0.015
    length: int = 1600  # Training sees this many rows, times the square root of the table's rows.
    batch: float = 2.8  # A batch has this many rows, times that square root.
    gates: bool = True
    bins: int = 0
    activation: str = "relu"
    batch_norm: bool = False
    dropout: float = 0.0
    weight_decay: float = 0.1
    muon_decay: float = 0.1
    gate_penalty: float = 0.0
    factor_decay: float = 0.0
    averaging: float = 0.0

    def settings(self, dataset: Dataset) -> dict[str, object]:
        rows, columns = dataset.training_rows, dataset.train.rows.width
        batch_size = min(16 * int(np.clip(round(self.batch * rows**0.5 / 16), 2, 32)), rows)
        steps = max(round(self.length * rows**0.5), rows) // batch_size
        bins = min(self.bins, rows // 8, max(4, _MOST_KNOTS // columns))
        own = {name: value for name, value in self._asdict().items() if name not in _SCALED}
        return (
            own
            | {
                "hidden": narrowed(self.hidden, dataset),
                "features": "standard" if self.is_solved else "sparse",
                "bins": bins if bins > 1 else 0,
                "muon_units": max(self.hidden, default=1),
                "momentum": 0.85,
                "batch_size": batch_size,
                "steps": steps,
                "check_every": max(5, steps // _CHECKS),
                "patience": 0,
            }
            | ({"text": ()} if self.is_solved else {})
        )

    def within(self, size: float, dataset: Dataset) -> Self:
        """A design that is narrow enough for three of its networks to fit in this many bytes."""
        # In a wide table, what the file holds on the columns may leave room for only one.
        design, room = self, min(size / 3, size - _BYTES_FOR_A_COLUMN * dataset.train.rows.width)
        while design.hidden and 4 * design._weights(dataset) > room and design.hidden[0] > 4:
            narrower = tuple(max(4, 3 * units // 16 * 4) for units in design.hidden)
            design = design._replace(
                hidden=narrower, bins=max(7 * design.bins // 8, min(design.bins, 4))
            )
        return design

    def work(self, dataset: Dataset) -> float:
        """About what one network costs, in the operations that `step_work` counts."""
        rows_seen = self.length * dataset.training_rows**0.5
        lookups = 6 * dataset.train.rows.width * (self.hidden or (8,))[0]
        weights = lookups + 2 * sum(map(operator.mul, self.hidden, self.hidden[1:]))
        return rows_seen * step_work(weights, sum(self.hidden))

    def _weights(self, dataset: Dataset) -> int:
        inputs = dataset.train.rows.width * (2 + self.bins) + dataset.schema.embeddings
        sizes = (inputs, *self.hidden, dataset.target.width)
        return sum(map(operator.mul, sizes, sizes[1:]))

    @property
    def is_solved(self) -> bool:
        """Whether its weights are solved for directly, and not found by gradient descent."""
        return self.optimiser in ("ridge", "lasso")

    def suits(self, dataset: Dataset) -> bool:
        if self.is_solved:
            is_wide = dataset.train.rows.width >= _FEWEST_COLUMNS_FOR_LASSO
            return is_solvable(dataset) and (is_wide or self.optimiser == "ridge")
        # A linear model is found by gradient descent only if it cannot be solved for.
        return bool(self.hidden or self.bins) or not is_solvable(dataset)


_SCALED = ("length", "batch")

# The benchmark did not pick ridge, lasso or linear. They come early because they cost little.
PORTFOLIO = {
    "gated":      Design((64, 64), "adamw", 0.01, length=1600, batch=2.0, bins=12, dropout=0.05,
                         factor_decay=0.3, averaging=0.6),
    "ridge":      Design((), "ridge", gates=False, weight_decay=0.0),
    "lasso":      Design((), "lasso", gates=False, weight_decay=0.0),
    "linear":     Design((), "adamw", 0.03, length=600, batch=4.0, gate_penalty=0.1, averaging=0.6),
    "shallow":    Design((64,), "muon", 0.025, length=1600, batch=4.0, bins=6, gates=False,
                         batch_norm=True, activation="silu"),
    "fine":       Design((64, 64), "muon", 0.01, length=1600, batch=2.8, bins=128, muon_decay=0.3,
                         gate_penalty=0.03, factor_decay=1.5, averaging=0.6),
    "normalised": Design((128, 128), "adamw", 0.025, length=3600, batch=1.4, bins=20, gates=False,
                         batch_norm=True, weight_decay=0.3),
    "unbinned":   Design((64, 64), "muon", 0.025, length=1600, batch=4.0, dropout=0.02,
                         muon_decay=0.5, gate_penalty=0.1, factor_decay=1.5, averaging=0.6),
    "additive":   Design((), "muon", 0.005, length=800, batch=4.0, bins=31, dropout=0.15,
                         weight_decay=0.0, gate_penalty=0.1, averaging=0.6),
    "deep":       Design((64, 64, 64), "muon", 0.025, length=3600, batch=4.0, bins=31,
                         gate_penalty=0.03, factor_decay=0.3),
    "brief":      Design((64, 64), "muon", 0.01, length=400, batch=4.0, bins=20, gates=False,
                         batch_norm=True, activation="silu", dropout=0.02, weight_decay=0.0),
    "small":      Design((32, 32), "muon", 0.01, length=800, batch=2.0, bins=12, dropout=0.15,
                         weight_decay=0.0, gate_penalty=0.1, factor_decay=1.5, averaging=0.6),
    "wide":       Design((128, 128), "muon", 0.005, length=800, batch=1.4, bins=20, gates=False,
                         batch_norm=True, weight_decay=0.0, muon_decay=0.3),
}  # fmt: skip
USUAL_MEMBERS = 8  # So many are trained without a time budget.
# For a table that is too large for folds. Its many rows call for a larger network.
ALONE = Design(
    (128, 128, 128), "muon", 0.006, bins=31, dropout=0.02, weight_decay=0.0, muon_decay=0.5,
    gate_penalty=0.03, factor_decay=1.5,
)  # fmt: skip


def is_solvable(dataset: Dataset) -> bool:
    """Whether ridge and lasso regression apply, and would be quick."""
    features = 2 * dataset.train.rows.width + dataset.schema.embeddings
    fewer, more = sorted([len(dataset.train), features])
    return (
        dataset.target.has_squared_loss
        and not (dataset.stored or np.isnan(dataset.labelled.labels).any())
        and "text" not in dataset.schema.column_kinds
        and fewer**2 * more <= _MOST_SOLVER_WORK
    )


def narrowed(hidden: tuple[int, ...], dataset: Dataset) -> tuple[int, ...]:
    """The first layer narrows to keep a table of many categories or words small."""
    # A few rows cannot make use of many weights, which would only make the model's file large.
    weights = min(_MOST_LOOKED_UP_WEIGHTS, max(dataset.training_rows**2 // 10, 30_000))
    most = max(16, weights // (dataset.schema.embeddings + 1) // 16 * 16)
    return (*(min(units, most) for units in hidden[:1]), *hidden[1:])
