"""A complete Config, cut into typed parts. Each part of training is given only its own."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self, TypeVar

import msgspec

from densefit.features.augmentation import Augmentation
from densefit.net.optimisers import SGD, AdamW, Muon, Optimiser
from densefit.settings.config import Config, as_dict
from densefit.targets.target import ClassWeight

Piece = TypeVar("Piece")


class Machine(msgspec.Struct, frozen=True):
    threads: int
    device: str
    backend: str
    checkpoint_every: float


class InputPlan(msgspec.Struct, frozen=True):
    features: str
    bins: int
    text: tuple[str, ...] | None = None  # Empty to leave all text out.
    side: int = 0
    whitening: float = 0.0


class NetworkPlan(msgspec.Struct, frozen=True):
    hidden: tuple[int, ...]
    activation: str
    batch_norm: bool
    dropout: float | tuple[float, ...]
    initialiser: str
    spatial_prior: bool
    tiles: tuple[int, ...] = ()
    fan_in: tuple[int, ...] = ()
    first_activation: str | None = None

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
    time: float | None = None
    epochs: int | None = None
    steps: int | None = None
    stages: tuple[int, ...] = ()

    def build_optimiser(self) -> Optimiser:
        if self.optimiser == "sgd":
            return SGD(self.momentum, self.weight_decay)
        kind = Muon if self.optimiser == "muon" else AdamW
        return kind(self.momentum, self.square_momentum, weight_decay=self.weight_decay)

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


class EarlyStopping(msgspec.Struct, frozen=True):
    patience: int
    keep_best: bool
    averaging: float
    calibrate: bool


@dataclass(frozen=True)
class Plan:
    config: Config  # The same, as users see it.
    seed: int
    machine: Machine
    inputs: InputPlan
    augmentation: Augmentation
    views: int
    network: NetworkPlan
    cost: Cost
    driver: Descent | Lbfgs
    stopping: EarlyStopping
    refit: bool

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(
            config,
            config.seed or 0,
            piece_of(config, Machine),
            piece_of(config, InputPlan),
            piece_of(config, Augmentation),
            config.views or 1,
            piece_of(config, NetworkPlan),
            piece_of(config, Cost),
            piece_of(config, Lbfgs) if config.optimiser == "lbfgs" else piece_of(config, Descent),
            piece_of(config, EarlyStopping),
            bool(config.refit),
        )


def piece_of(config: Config, kind: type[Piece]) -> Piece:
    """Fails if a setting that the piece needs is still open."""
    return msgspec.convert(as_dict(config), kind)


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return -(-rows // batch_size)
