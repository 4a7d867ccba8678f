"""Training that goes on one pass at a time, as more data arrives."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from densefit.backends.choice import ready_engine
from densefit.data.dataset import Dataset
from densefit.model.model import ModelRecord
from densefit.recipes import resolve, resolve_machine
from densefit.settings.config import Config, Resolved, make_config
from densefit.support.arrays import map_arrays
from densefit.support.errors import DensefitError, listing
from densefit.support.team import assemble_team
from densefit.targets.classes import UNKNOWN, Classes, distinct_labels
from densefit.training import assembly
from densefit.training.clock import Clock, deferred_signals
from densefit.training.feeder import Feeder
from densefit.training.fit import Hooks
from densefit.training.loop import Loop
from densefit.training.monitor import Monitor
from densefit.training.problem import Part, Problem, make_part, prepare


@dataclass(frozen=True)
class Learner:
    record: ModelRecord
    config: Resolved
    batch_size: int
    optimiser_state: np.ndarray | None = None
    step: int = 0

    @classmethod
    def start(cls, dataset: Dataset, config: Config, classes: Classes, hooks: Hooks) -> Self:
        """One batch says too little for the automatic recipe, so this uses the plain one."""
        settings = make_config(config, recipe="plain", validation=0, epochs=1, refit=False)
        problem = prepare(dataset, settings, classes)
        settings = resolve(resolve_machine(settings), problem, None)
        features = assembly.fit_features(settings, problem)
        network = assembly.build_network(settings, problem, features, hooks.initialiser)
        record = ModelRecord(problem.form, features, network.state, classes, settings.output)
        return cls(record, settings, config.batch_size or 200)

    def learn(self, dataset: Dataset, hooks: Hooks) -> Self:
        """Make one pass over these rows, at a constant rate."""
        record, examples = self.record, dataset.train
        if self.config.optimiser == "lbfgs" or self.config.class_weight == "balanced":
            raise DensefitError("L-BFGS and balanced class weights need all the data at once")
        numbers = record.classes.encode(examples.labels)
        if (numbers == UNKNOWN).any():
            unknown = distinct_labels(examples.labels[numbers == UNKNOWN])
            raise DensefitError(f"the labels {listing(unknown)} are not among the classes")
        part = make_part(record.form.encode(examples.inputs, Counter()), examples, numbers)
        if self.config.batch_norm and len(part) < 2:
            raise DensefitError("batch normalisation needs batches of 2 or more rows")
        problem = Problem(dataset.name, record.form, record.classes, part, None, None, 0.0, [])
        config = make_config(
            self.config,
            epochs=1,
            batch_size=min(self.batch_size, len(part)),
            schedule="constant",
            seed=self.config.seed + self.step,
        )
        return self._after_pass(config, problem.weighted(config.class_weight).train, hooks)

    def _after_pass(self, config: Resolved, part: Part, hooks: Hooks) -> Self:
        engine_type, features = ready_engine(config.backend, config.device), self.record.features
        state = map_arrays(np.copy, self.record.network)
        with assemble_team(config.threads) as team, deferred_signals() as signals:
            engine = engine_type(state, assembly.step_rule(config), team)
            if self.optimiser_state is not None:
                engine.optimiser_state[...] = engine.put(self.optimiser_state)
            feeder = Feeder(part, features, config, engine, hooks.augment)
            monitor = Monitor(config, engine, features, None, hooks.callbacks)
            loop = Loop(config, engine, feeder, monitor, Clock(), earlier_steps=self.step)
            while not loop.finished and not signals:
                loop.advance()
        if signals:
            raise KeyboardInterrupt
        end = loop.state()
        record = msgspec.structs.replace(self.record, network=end.network)
        return replace(
            self, record=record, optimiser_state=end.optimiser, step=self.step + end.step
        )
