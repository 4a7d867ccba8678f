"""Training that goes on one pass at a time, as more data arrives."""

from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from densefit.data.raw_dataset import RawDataset
from densefit.features.images.views import View
from densefit.model.record import Member, ModelRecord
from densefit.net import Network
from densefit.preparation.dataset import Split
from densefit.preparation.prepare import labelled_part, prepare
from densefit.recipes import resolve, resolve_machine
from densefit.settings.config import Config, make_config
from densefit.settings.plans import Descent, Plan
from densefit.support.arrays import map_arrays, to_numpy
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes
from densefit.support.thread_pool import open_thread_pool
from densefit.targets.choice import AnyTarget
from densefit.targets.decisions import Demand
from densefit.training import assembly
from densefit.training.clock import Clock, deferred_signals
from densefit.training.driver import Job
from densefit.training.hooks import CustomComponents
from densefit.training.input_ranges import extended_range
from densefit.training.loop import Loop
from densefit.training.records import build_record


@dataclass(frozen=True)
class Learner:
    record: ModelRecord
    config: Config
    batch_size: int
    optimiser_states: tuple[np.ndarray, ...] = ()  # One for each member.
    step: int = 0

    @classmethod
    def start(
        cls, raw: RawDataset, config: Config, target: AnyTarget | None, own: CustomComponents
    ) -> Self:
        """One batch says too little for the automatic recipe, so this uses the plain one."""
        settings = make_config(
            config, recipe="plain", validation=0, epochs=1, refit=False, folds=1, audit=False
        )
        dataset = prepare(replace(raw, is_first_batch=True), settings, target=target)
        dataset.notes.notify()
        plan = Plan.of(resolve(resolve_machine(own.settled(settings)), dataset, None))
        features = assembly.fit_features(plan.inputs, dataset, dataset.train)
        member = Member(features, assembly.build_network(plan, dataset, features, own).state)
        record = build_record(dataset.schema, dataset.target, [member], (View(),), dataset.train)
        return cls(record, plan.config, config.batch_size or 200)

    @classmethod
    def after_fit(cls, record: ModelRecord, uncalibrated: AnyTarget, config: Config) -> Self:
        """Carry on from a trained model, without what held-out rows said of its present weights.

        Its prediction intervals, offsets, temperature and threshold would not fit later weights.
        """
        # A schedule that has run down leaves weights that its peak rate would scatter.
        rate = (config.learning_rate or 0) / (1 if config.schedule == "constant" else 10)
        return cls(
            msgspec.structs.replace(record, target=uncalibrated),
            make_config(config, learning_rate=rate),
            config.batch_size or 200,
        )

    def decided(self, demand: str | None) -> ModelRecord:
        """The record to predict with. Only a threshold that is given as a number can be kept."""
        if demand and Demand.parse(demand).kind != "threshold":
            raise DensefitError(
                f"partial_fit holds no rows out, so it cannot find the threshold for {demand!r}; "
                'set decide="threshold=P" or decide=None'
            )
        return msgspec.structs.replace(self.record, target=self.record.target.decided(None, demand))

    def learn(self, raw: RawDataset, own: CustomComponents) -> Self:
        """Make one pass over these rows, at a constant rate."""
        schema, target, examples = self.record.schema, self.record.target, raw.train
        part = labelled_part(examples, schema, target, "the data", notes := Notes())
        if not (is_known := target.is_known(part.labels)).all():
            strangers = np.unique(examples.labels[part.index[~is_known]]).astype(str).tolist()
            raise DensefitError(f"the labels {listing(strangers)} are not among the classes")
        notes.notify()
        size, seed = min(self.batch_size, len(part)), (self.config.seed or 0) + self.step
        plan = Plan.of(
            make_config(self.config, epochs=1, batch_size=size, schedule="constant", seed=seed)
        )
        if not isinstance(plan.driver, Descent) or plan.cost.class_weight == "balanced":
            raise DensefitError("L-BFGS and balanced class weights need all the data at once")
        if plan.network.batch_norm and len(part) < 2:
            raise DensefitError("batch normalisation needs batches of 2 or more rows")

        split, loops = Split(part, None).weighted(target, plan.cost.class_weight), []
        with open_thread_pool(plan.machine.threads) as pool, deferred_signals() as signals:
            for number, member in enumerate(self.record.members):
                network = Network(map_arrays(np.copy, member.network))
                job = Job(plan, target, split, member.features, network, own, pool, Clock())
                loops.append(loop := Loop(job, plan.driver, earlier_steps=self.step))
                if self.optimiser_states:
                    loop.engine.optimiser_state[...] = loop.engine.put(
                        self.optimiser_states[number]
                    )
                loop.run(lambda: not signals)
        if signals:
            raise KeyboardInterrupt
        members = tuple(
            Member(member.features, map_arrays(to_numpy, loop.engine.network.state), member.weight)
            for member, loop in zip(self.record.members, loops)
        )
        known = self.record.training_range
        record = msgspec.structs.replace(
            self.record,
            members=members,
            target=target.admitting(part.labels),
            training_range=known and extended_range(known, part),
        )
        return replace(
            self,
            record=record,
            optimiser_states=tuple(to_numpy(loop.engine.optimiser_state) for loop in loops),
            step=self.step + loops[0].step,
        )
