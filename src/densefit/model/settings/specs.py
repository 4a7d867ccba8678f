"""The spec of one member of an ensemble, in typed parts. Each part of training gets its own."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal, Self, TypeVar

import msgspec

from densefit.features.augmentation import Augmentation
from densefit.model.settings.config import Config, as_dict
from densefit.net.optimisers import SGD, AdamW, Muon, Optimiser
from densefit.tasks.task import ClassWeight

Piece = TypeVar("Piece")

# A timed run decides the length of each stage as it gets there, from its speed so far.
TIMED_STAGES = 20
_WORK_FOR_FEATURES = 3e7  # For each column, in the units of `MemberSpec.work`.


class Machine(msgspec.Struct, frozen=True):
    threads: int
    device: str
    backend: str
    checkpoint_every: float
    precision: str = "float32"


class InputSpec(msgspec.Struct, frozen=True):
    features: str
    bins: int
    text: tuple[str, ...] | None = None  # Empty to leave all text out.
    gates: bool = False
    optimiser: str = ""
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    side: int = 0
    whitening: float = 0.0

    @property
    def reads_text(self) -> bool:
        """In a table without text, this is the same for every member."""
        return self.text != ()


class NetworkSpec(msgspec.Struct, frozen=True):
    hidden: tuple[int, ...]
    activation: str
    batch_norm: bool
    dropout: float | tuple[float, ...]
    initialiser: str
    spatial_prior: bool
    tiles: tuple[int, ...] = ()
    fan_in: tuple[int, ...] = ()
    first_activation: str | None = None
    gates: bool = False
    gate_penalty: float = 0.0
    factor_decay: float = 0.0

    @property
    def activations(self) -> tuple[str, ...]:
        first = self.first_activation or self.activation
        return (first, *[self.activation] * len(self.hidden))[: len(self.hidden)]

    @property
    def dropouts(self) -> tuple[float, ...]:
        return (
            self.dropout if isinstance(self.dropout, tuple) else (self.dropout,) * len(self.hidden)
        )


class Cost(msgspec.Struct, frozen=True):
    l2: float
    label_smoothing: float
    class_weight: ClassWeight


class Descent(msgspec.Struct, frozen=True):
    """Steps on batches. Its length is one of `time`, `epochs`, `steps` and `stages`."""

    # The parameters, their gradient, the optimiser's state, and copies for checks and files.
    copies_of_weights: ClassVar[int] = 12
    optimiser: Literal["adamw", "muon", "sgd"]
    learning_rate: float
    batch_size: int
    momentum: float
    square_momentum: float
    weight_decay: float
    schedule: Literal["constant", "decay", "linear"]
    decay: float
    warm_up: float
    shuffle: bool
    check_every: int
    lookup_dropout: float = 0.0
    muon_units: int = Muon.most_units
    muon_decay: float | None = None
    time: float | None = None
    epochs: int | None = None
    steps: int | None = None
    stages: tuple[int, ...] = ()

    def build_optimiser(self) -> Optimiser:
        if self.optimiser == "sgd":
            return SGD(self.momentum, self.weight_decay)
        kind = partial(Muon, most_units=self.muon_units, matrix_decay=self.muon_decay)
        return (kind if self.optimiser == "muon" else AdamW)(
            self.momentum, self.square_momentum, weight_decay=self.weight_decay
        )

    def describe(self) -> str:
        lengths = (
            (sum(self.stages), "steps"),
            (self.time, "s"),
            (self.epochs, "epochs"),
            (self.steps, "steps"),
        )
        length = next(f"{value:,g} {unit}" for value, unit in lengths if value)
        return (
            f"{length} of {self.optimiser}, rate {self.learning_rate:g}, batches of "
            f"{self.batch_size}"
        )


class Lbfgs(msgspec.Struct, frozen=True):
    """Iterations on all rows at once, for `epochs` or else for `time`."""

    copies_of_weights: ClassVar[int] = 60
    batch_size: int
    epochs: int | None = None
    time: float | None = None

    def describe(self) -> str:
        return f"{self.epochs:,} epochs of lbfgs" if self.epochs else f"{self.time:g} s of lbfgs"


class PenaltyPath(msgspec.Struct, frozen=True):
    """Exact solutions of a linear model, from a strong penalty to a weak one."""

    copies_of_weights: ClassVar[int] = 12
    time: ClassVar[None] = None
    optimiser: Literal["ridge", "lasso"]
    batch_size: int

    def describe(self) -> str:
        return f"{self.optimiser} regression, with the penalty that suits the validation rows"


AnyDriver = Descent | Lbfgs | PenaltyPath


def driver_of(config: Config) -> AnyDriver:
    if config.optimiser in ("ridge", "lasso"):
        return piece_of(config, PenaltyPath)
    if config.optimiser == "lbfgs":
        return piece_of(config, Lbfgs)
    # If both are set, the time limits how many members are tried, and not this one's length.
    return piece_of(msgspec.structs.replace(config, time=None) if config.steps else config, Descent)


class EarlyStopping(msgspec.Struct, frozen=True):
    patience: int
    keep_best: bool
    averaging: float
    calibrate: bool
    folds: int = 1  # With several, the temperature that judges each evaluation is kept near 1.


@dataclass(frozen=True)
class Spec:
    """All that decides how one network is built and trained, apart from its rows."""

    seed: int
    machine: Machine
    inputs: InputSpec
    augmentation: Augmentation
    network: NetworkSpec
    cost: Cost
    driver: AnyDriver
    stopping: EarlyStopping
    views: int  # Scoring from so many views must fit into a time budget too.
    least_seconds: float = 0.0  # What a timed network may spend on steps, however late it starts.

    @classmethod
    def of(cls, config: Config) -> Self:
        """`config` must be resolved, with no setting left open."""
        return cls(
            config.seed or 0,
            piece_of(config, Machine),
            piece_of(config, InputSpec),
            piece_of(config, Augmentation),
            piece_of(config, NetworkSpec),
            piece_of(config, Cost),
            driver_of(config),
            piece_of(config, EarlyStopping),
            config.views or 1,
        )

    def work(self, columns: int) -> float:
        """A rough measure of its time on a table, to compare with another spec's."""
        driver, sizes = self.driver, (4 * columns, *self.network.hidden, 8)
        if not isinstance(driver, Descent):
            return _WORK_FOR_FEATURES * columns
        weights = sum(map(operator.mul, sizes, sizes[1:]))
        # The update costs as much as so many rows: more with Muon, and with many bins.
        update = (sizes[-2] if driver.optimiser == "muon" else 0) + 2 * self.inputs.bins
        steps = (driver.steps or 0) * (driver.batch_size + update)
        return _WORK_FOR_FEATURES * columns + steps * (weights + 30 * sum(sizes))

    def with_driver(self, **changes: object) -> Self:
        return replace(self, driver=msgspec.structs.replace(self.driver, **changes))

    def for_epochs(self, epochs: int) -> Self:
        """With this length, in place of any other."""
        if isinstance(self.driver, PenaltyPath):
            return self
        others = {"steps": None, "stages": ()} if isinstance(self.driver, Descent) else {}
        return self.with_driver(epochs=epochs, time=None, **others)

    def with_time_until(self, start: float, share: float) -> Self:
        """If it is timed, it ends when this share of the time that was left at `start` is used."""
        end = self.driver.time
        return self.with_driver(time=start + share * (end - start)) if end else self

    def without_validation(self) -> Self:
        return replace(self, stopping=EarlyStopping(0, False, self.stopping.averaging, False))

    def reseeded(self, number: int) -> Self:
        """With the seed of one of a run's many networks."""
        return replace(self, seed=(self.seed * 128 + number) % 2**62)


def piece_of(config: Config, kind: type[Piece]) -> Piece:
    """Fails if a setting that the piece needs is still open."""
    return msgspec.convert(as_dict(config), kind)


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return -(-rows // batch_size)
