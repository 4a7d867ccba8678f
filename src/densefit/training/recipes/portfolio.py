"""The portfolio: the designs that a table's networks are made from, and which tables try which.

No one network suits every table, so several are trained, and the validation rows weigh them. Every
table tries a few brief designs. A longer design follows one of those, and is tried only if that one
proved useful. A table at its noise limit is thus done quickly, and a table with little noise gets
the long training that it rewards.

The designs were tuned on other tables than those that the manual reports, and
`python -m benchmarks portfolio` shows what each adds on those.
"""

from typing import NamedTuple

from densefit.model.settings.config import InitialiserName, OptimiserName
from densefit.model.settings.specs import SOLVERS
from densefit.net.activations import ActivationName
from densefit.training.splits.dataset import Dataset

_TINY_ROWS, _TINY_COLUMNS = 500, 100
_MANY_ROWS = 100_000


class Design(NamedTuple):
    """A kind of member, in terms that suit any number of rows and columns."""

    hidden: tuple[int, ...]
    optimiser: OptimiserName = "muon"
    learning_rate: float = 0.015
    length: int = 1600  # Training sees this many rows, times the square root of the table's rows.
    batch: float = 2.8  # A batch has this many rows, times that square root.
    gates: bool = True
    bins: int = 0
    activation: ActivationName = "relu"
    batch_norm: bool = False
    dropout: float = 0.0
    weight_decay: float = 0.1
    muon_decay: float = 0.1
    gate_penalty: float = 0.0
    factor_decay: float = 0.0
    averaging: float = 0.0
    momentum: float = 0.85
    initialiser: InitialiserName = "he"
    label_smoothing: float = 0.0
    rows_per_bin: int = 8  # A table with too few rows gets fewer bins.
    reads_text: bool = False
    generated: int = 0
    # The embeddings of rare categories help some tables, and on others only memorise noise.
    min_frequency: int = 2
    gate_pace: float = 2.0
    checks: int = 16  # How many times it is evaluated.
    patience: int = 0  # It stops once this many evaluations in a row are worse than its best.
    round: int = 1  # Of the trials. A time budget reaches the earlier rounds first.
    # It is tried only if the design that it follows lowered the ensemble's loss by this share.
    follows: str = ""
    least_gain: float = 0.0

    @property
    def is_solved(self) -> bool:
        """Whether its weights are solved for directly, and not found by gradient descent."""
        return self.optimiser in SOLVERS


# A network without gates or Muon. It is quick in NumPy, and learns words well.
_SIMPLE = Design(
    (128, 128), "adamw", 0.01, gates=False, batch_norm=True, bins=20, rows_per_bin=25, dropout=0.04,
    weight_decay=0.16, momentum=0.9, initialiser="quiet", gate_penalty=0.03,
)  # fmt: skip
# A small network that does better on noisy tables, in a fraction of the time.
_SMOOTH = _SIMPLE._replace(
    hidden=(64, 64), learning_rate=0.02, length=400, batch=4.0, activation="silu", batch_norm=False,
    rows_per_bin=200, dropout=0.1, weight_decay=0.12, averaging=0.7,
)  # fmt: skip
# Averaging over folds evens out overfitting. A network that is alone needs other means.
_ALONE = _SIMPLE._replace(rows_per_bin=200, dropout=0.3, averaging=0.65, label_smoothing=0.05)

# Gates and bins suit the thresholds and useless columns on which trees do well.
_GATED = Design(
    (64, 32), "muon", 0.015, length=500, batch=2.0, bins=16, generated=12, dropout=0.05,
    weight_decay=0.15, muon_decay=0.3, gate_pace=6.0, gate_penalty=0.03, factor_decay=0.4,
    averaging=0.5, momentum=0.8, min_frequency=25, checks=10, patience=4,
)  # fmt: skip
_FINE = _GATED._replace(
    hidden=(64, 64), learning_rate=0.02, length=1500, batch=2.8, bins=96, generated=0, dropout=0.0,
    weight_decay=0.2, muon_decay=0.15, gate_pace=16.0, gate_penalty=0.015, factor_decay=0.5,
    averaging=0.4, momentum=0.88, initialiser="quiet", min_frequency=8,
)  # fmt: skip
# Plain numbers with batch normalisation suit many classes, and measurements such as spectra.
_UNBINNED = Design(
    (128, 64), "muon", 0.015, length=1600, gates=False, batch_norm=True, activation="silu",
    dropout=0.02, weight_decay=0.08, muon_decay=0.8, momentum=0.9, checks=10, patience=4,
)  # fmt: skip

PORTFOLIO = {
    "gated":      _GATED,
    "ridge":      Design((), "ridge", gates=False, weight_decay=0.0),
    "lasso":      Design((), "lasso", gates=False, weight_decay=0.0),
    "linear":     Design((), "adamw", 0.03, length=400, batch=4.0, gate_penalty=0.1, averaging=0.6,
                         checks=8),
    "brief":      _UNBINNED._replace(hidden=(96, 32), optimiser="adamw", learning_rate=0.03,
                                     length=500, dropout=0.1, weight_decay=0.05,
                                     initialiser="quiet"),
    "shallow":    Design((64,), "adamw", 0.015, length=600, batch=4.0, bins=6, gates=False,
                         batch_norm=True, activation="silu", initialiser="quiet",
                         min_frequency=60, checks=10),

    "fine":       _FINE._replace(round=2, follows="gated", least_gain=0.005),
    "generated":  _FINE._replace(hidden=(64, 32), length=1300, bins=64, generated=12,
                                 min_frequency=60, round=2, follows="gated", least_gain=0.03),
    "unbinned":   _UNBINNED._replace(round=2, follows="brief", least_gain=0.005),

    "deep":       _FINE._replace(hidden=(64, 64, 64), length=2400, bins=0, generated=12,
                                 gate_pace=6.0, gate_penalty=0.05, factor_decay=1.0,
                                 round=3, follows="gated", least_gain=0.003),
    "normalised": Design((128, 128), "adamw", 0.025, length=2000, batch=2.0, bins=12, gates=False,
                         batch_norm=True, weight_decay=0.3, dropout=0.05, min_frequency=8,
                         checks=10, patience=4, round=3, follows="shallow", least_gain=0.003),
    "long":       _FINE._replace(hidden=(96, 48), length=4000, batch=4.0, round=3, follows="fine",
                                 least_gain=0.09),
    "wide":       _UNBINNED._replace(hidden=(192, 64), learning_rate=0.02, length=4500, batch=4.0,
                                     activation="relu", dropout=0.06, muon_decay=0.5,
                                     initialiser="quiet", round=3, follows="unbinned",
                                     least_gain=0.09),

    "small":      _GATED._replace(optimiser="adamw", learning_rate=0.01, length=700, bins=12,
                                  dropout=0.12, gate_pace=2.0, gate_penalty=0.08, factor_decay=1.5,
                                  averaging=0.6, round=4, follows="gated"),
    "additive":   Design((), "adamw", 0.005, length=800, batch=4.0, bins=31, weight_decay=0.0,
                         gate_penalty=0.1, averaging=0.6, round=4),
    "full":       _UNBINNED._replace(hidden=(128, 128), length=2400, bins=10, activation="relu",
                                     dropout=0.04, round=4, follows="gated"),
    "long_generated": _FINE._replace(hidden=(96, 48), length=5000, batch=4.0, bins=64, generated=12,
                                     round=4, follows="fine", least_gain=0.01),
    "long_wide":  _UNBINNED._replace(hidden=(192, 96), length=9000, batch=4.0, dropout=0.06,
                                     round=4, follows="unbinned", least_gain=0.015),
    "longest":    _FINE._replace(hidden=(128, 64, 64), learning_rate=0.012, length=9000, batch=4.0,
                                 bins=48, dropout=0.02, muon_decay=0.3, round=5, follows="fine",
                                 least_gain=0.02),

    "tiny":       _SIMPLE._replace(hidden=(64, 64), length=900, batch=4.0),
    "tiny_smooth": _SMOOTH,
    "text":       _SIMPLE._replace(length=1300, batch=2.0, reads_text=True),
    "smooth":     _SMOOTH._replace(reads_text=True),

    "alone":      _ALONE._replace(hidden=(256, 256), length=3000, batch=2.0),
    "tiny_alone": _ALONE._replace(length=1000, batch=4.0),
    "text_alone": _ALONE._replace(hidden=(256, 256), length=1300, batch=2.0, reads_text=True),
    "large":      Design((128, 128, 128), "muon", 0.006, bins=31, generated=12, dropout=0.02,
                         weight_decay=0.0, muon_decay=0.5, gate_pace=12.0, gate_penalty=0.015,
                         factor_decay=0.5, min_frequency=8),
}  # fmt: skip
LAST_ROUND = max(design.round for design in PORTFOLIO.values())
FIRST_DESIGNS = ("gated", "tiny")  # Of a table without text.


class Lineup(NamedTuple):
    """The designs that one kind of table tries, with the best value for time first."""

    usual: tuple[str, ...]
    further: tuple[str, ...]  # A time budget goes on to these.
    alone: str  # For a run without folds, which has too few held-out rows to weigh designs by.


_USUAL = (
    "gated", "ridge", "lasso", "linear", "brief", "shallow",
    "fine", "unbinned", "generated", "long", "wide",
)  # fmt: skip
# These lower a log loss by enough to pay for their time, but hardly change a squared error.
_FOR_CLASSES = ("deep", "normalised")
_FURTHER = ("small", "additive", "full", "long_generated", "long_wide", "longest")
_TINY = ("tiny", "tiny_smooth", "ridge", "lasso")
_TEXT = ("text", "smooth")


def lineup_for(dataset: Dataset) -> Lineup:
    usual: tuple[str, ...] = _USUAL + _FOR_CLASSES
    further: tuple[str, ...] = _FURTHER
    if dataset.task.kind == "regression":
        usual = _USUAL
        further = _FOR_CLASSES + _FURTHER
    if is_tiny(dataset):
        lineup = Lineup(_TINY, usual + further, "tiny_alone")
    else:
        lineup = Lineup(usual, further, "large" if has_many_rows(dataset) else "alone")

    kinds = dataset.schema.column_kinds
    if "text" not in kinds:
        return lineup
    if kinds == {"text"}:
        return Lineup(_TEXT, (), "text_alone")
    # The designs that read the text come first, since a short run may train no other.
    return Lineup(_TEXT + lineup.usual, lineup.further, "text_alone")


def is_tiny(dataset: Dataset) -> bool:
    is_narrow = 0 < len(dataset.schema.column_names) <= _TINY_COLUMNS
    return is_narrow and len(dataset.first_train) <= _TINY_ROWS


def has_many_rows(dataset: Dataset) -> bool:
    return dataset.training_rows > _MANY_ROWS
