"""The user's Python code that takes part in a run."""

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

# Called after each evaluation, with the network that was scored. Returning True ends training.
Callback = Callable[[HistoryEntry, Network], object]
# Takes a copy of some rows and returns altered ones. Several threads may call it at once.
Augment = Callable[[Array, np.random.Generator], Array]

_ALWAYS_CODE = ("augment", "callbacks", "blocks")
_NAME_OR_CODE = ("initialiser", "activation", "loss")


@dataclass(frozen=True)
class CustomComponents:
    """The functions, blocks and losses that the user wrote."""

    augment: Augment | None = None
    callbacks: Sequence[Callback] = ()
    blocks: Sequence[Block] | None = None  # The hidden ones.
    initialiser: Initialiser | None = None
    activation: ActivationFunction | None = None
    loss: Loss | None = None

    def __post_init__(self) -> None:
        _check_type(self.activation, ActivationFunction)
        _check_type(self.loss, Loss)
        for block in self.blocks or ():
            _check_type(block, Block)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, object]) -> tuple[Self, dict[str, object]]:
        """Take the user's code out of the arguments, and return the settings that are left."""
        components = {}
        settings: dict[str, object] = {}
        for name, value in arguments.items():
            if name in _ALWAYS_CODE:
                if value is not None:
                    components[name] = value
            elif name == "activation" and (built_in := _built_in_name(value)):
                settings[name] = built_in
            elif name in _NAME_OR_CODE and not isinstance(value, str | None):
                components[name] = value
            else:
                settings[name] = value
        return cls(**components), settings  # type: ignore[arg-type]

    @property
    def settings(self) -> dict[str, object]:
        """A run's config records these as "custom", so that it cannot be repeated without them."""
        settings: dict[str, object] = {}
        for name in _NAME_OR_CODE:
            if getattr(self, name):
                settings[name] = "custom"
        if self.blocks is not None:
            settings.update(activation="custom", hidden=(), gates=False)
        return settings

    @property
    def roles(self) -> tuple[str, ...]:
        """The names of the components that affect the trained weights."""
        names = ("augment", "blocks", "activation", "loss")
        return tuple(name for name in names if getattr(self, name) is not None)

    def activations(self, names: Sequence[str]) -> list[str | ActivationFunction]:
        """These activations, with the user's own in place of the name "custom"."""
        if self.activation is None:
            return list(names)
        return [self.activation if name == "custom" else name for name in names]

    def applied_to(self, config: Config) -> Config:
        """Check that the settings go with these components, and fill in what those imply."""
        for name in _NAME_OR_CODE:
            if getattr(config, name) == "custom" and name not in self.settings:
                raise DensefitError(
                    f"these settings come from a run with its own {name}; pass it again"
                )
        if config.first_activation == "custom":
            raise DensefitError("your own activation for one layer alone needs blocks=")
        lacks_kernels = self.blocks is not None or self.activation or self.loss
        if lacks_kernels and config.device in (None, "cpu"):
            config = fill(config, backend="numpy")
        # Callbacks and custom components are written for one particular network, so they get one.
        if (self.roles or self.callbacks or self.initialiser) and not config.has_user_folds:
            config = fill(config, folds=1)
        return config


def _check_type(component: object, kind: type) -> None:
    if component is not None and not isinstance(component, kind):
        raise DensefitError(f"{component!r} must be an instance of densefit.net.{kind.__name__}")


def _built_in_name(activation: object) -> str | None:
    for built_in in ACTIVATIONS.values():
        if built_in == activation:
            return built_in.name
    return None
