"""The user's Python code that takes part in a run, and the observer that follows it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.model.history import HistoryEntry
from densefit.model.settings.config import Config, fill
from densefit.net import ACTIVATIONS, ActivationFunction, Block, Loss, Network
from densefit.net.initialisers import Initialiser
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError
from densefit.training.state import LoopState

# Called after each evaluation, with the network that was scored. Returning True ends training.
Callback = Callable[[HistoryEntry, Network], object]
# Takes a copy of some rows and returns altered ones. Several threads may call it at once.
Augment = Callable[[Array, np.random.Generator], Array]


@dataclass(frozen=True)
class CustomComponents:
    """The functions, blocks and losses that the user wrote."""

    augment: Augment | None = None
    callbacks: Sequence[Callback] = ()
    blocks: Sequence[Block] | None = None  # The hidden ones.
    initialiser: Initialiser | None = None
    activation: ActivationFunction | None = None
    loss: Loss | None = None

    @classmethod
    def part_from(cls, arguments: Mapping[str, object]) -> tuple[Self, dict[str, object]]:
        """Take the user's code out of the arguments, and return the settings that are left."""
        settings, parts = dict(arguments), {}
        for name in ("augment", "callbacks", "blocks"):
            if (given := settings.pop(name, None)) is not None:
                parts[name] = given
        if (activation_function := settings.get("activation")) in list(ACTIVATIONS.values()):
            settings["activation"] = activation_function.name
        for name in ("initialiser", "activation", "loss"):
            if not isinstance(settings.get(name), str | None):
                parts[name] = settings.pop(name)
        return cls(**parts), settings  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        kinds = [
            (self.activation, ActivationFunction),
            (self.loss, Loss),
            *((b, Block) for b in self.blocks or ()),
        ]
        for part, kind in kinds:
            if part is not None and not isinstance(part, kind):
                raise DensefitError(f"{part!r} must be an instance of densefit.net.{kind.__name__}")

    @property
    def settings(self) -> dict[str, object]:
        """A run's config records these as "custom", so that it cannot be repeated without them."""
        names = [name for name in ("initialiser", "activation", "loss") if getattr(self, name)]
        blocks = (
            {} if self.blocks is None else {"activation": "custom", "hidden": (), "gates": False}
        )
        return {**dict.fromkeys(names, "custom"), **blocks}

    @property
    def roles(self) -> tuple[str, ...]:
        """The names of the components that affect the trained weights."""
        names = ("augment", "blocks", "activation", "loss")
        return tuple(name for name in names if getattr(self, name) is not None)

    def activations(self, names: Sequence[str]) -> list[str | ActivationFunction]:
        return [self.activation if self.activation and n == "custom" else n for n in names]

    def settled(self, config: Config) -> Config:
        """Check that the settings go with these components, and fill in what those imply."""
        for name in ("initialiser", "activation", "loss"):
            if getattr(config, name) == "custom" and name not in self.settings:
                raise DensefitError(
                    f"these settings come from a run with its own {name}; pass it again"
                )
        if config.first_activation == "custom":
            raise DensefitError("your own activation for one layer alone needs blocks=")
        if (self.blocks is not None or self.activation or self.loss) and config.device in (
            None,
            "cpu",
        ):
            config = fill(
                config, backend="numpy"
            )  # Only the reference knows a part without a kernel.
        # Callbacks and custom components are written for one particular network, so they get one.
        return fill(config, folds=1) if self.roles or self.callbacks or self.initialiser else config


class Observer:
    """Follows a run. Members that train side by side may call it at once."""

    def planned(self, config: Config) -> None: ...

    def progressed(self, done: float, status: str) -> None: ...

    def evaluated(self, check: HistoryEntry) -> None: ...

    def keep(self, config: Config, states: dict[int, LoopState]) -> None:
        """Store what a stopped run needs to carry on."""

    keeps_states = False
