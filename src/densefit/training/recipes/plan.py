"""`Plan`: what a run will train, and the filled-in `Config` that records it."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import msgspec

from densefit.model.settings.config import Config, fill
from densefit.model.settings.specs import SPEC_SETTINGS, Spec

_CHECKPOINT_SECONDS = 30.0
# A spec has a value for each of these, but a config leaves them out where they play no part.
_NOT_ALWAYS_USED = (
    "time", "epochs", "steps", "stages", "increasing", "decreasing", "first_activation", "side",
    "whitening", "tiles", "fan_in", "gate_penalty", "factor_decay", "muon_units", "muon_decay",
    "gate_pace",
)  # fmt: skip


@dataclass(frozen=True)
class Plan:
    """The specs that a run trains, and the few choices that concern the run as a whole."""

    request: Config  # What the user asked for.
    specs: tuple[Spec, ...]  # To train on each split, the most valuable first.
    task: str
    validation: float  # The share of the rows that a single network holds out.
    refit: bool = False
    first_design: str = ""  # Its name in the portfolio, if the run has an ensemble.
    members: tuple[str, ...] = ()  # The design of each spec after the first.
    diversify: tuple[str, ...] = ()  # The settings in which those specs may differ from the first.
    chosen: tuple[str, ...] = ()  # Those of `_NOT_ALWAYS_USED` that the recipe chose.

    @property
    def first(self) -> Spec:
        return self.specs[0]

    @property
    def designs(self) -> tuple[str, ...]:
        """The name of each spec's design."""
        return (self.first_design, *self.members)

    def repeat_number(self, spec_number: int) -> int:
        """How many earlier specs have this one's design, which it repeats with other seeds."""
        return self.designs[:spec_number].count(self.designs[spec_number])

    @property
    def checkpoint_every(self) -> float:
        seconds = self.request.checkpoint_every
        return _CHECKPOINT_SECONDS if seconds is None else seconds

    def with_first(self, spec: Spec) -> Self:
        return dataclasses.replace(self, specs=(spec, *self.specs[1:]))

    @property
    def config(self) -> Config:
        """The request with the recipe's choices filled in. `model.config` is made from it.

        It has the first member's settings in full. As a request, it gives this plan again.
        """
        of_first = {name: getattr(self.first, name) for name in self._used_settings()}
        config = msgspec.structs.replace(
            self.request,
            validation=self.validation,
            refit=self.refit,
            members=self.members,
            diversify=self.diversify,
            checkpoint_every=self.checkpoint_every,
            **of_first,
        )
        return fill(config, recipe="auto", task=self.task, output="softmax")

    def _used_settings(self) -> list[str]:
        spec = self.first
        names = [name for name in SPEC_SETTINGS if name not in _NOT_ALWAYS_USED]
        names += self.chosen
        names += [unit for unit in ("epochs", "steps") if getattr(spec, unit)]
        if spec.first_activation != spec.activation:
            names.append("first_activation")
        if spec.features == "compact":
            names += ["side", "whitening"]
        if spec.spatial_prior:
            names += ["tiles", "fan_in"]
        if spec.gates:
            names += ["gate_pace", "gate_penalty", "factor_decay"]
        return names
