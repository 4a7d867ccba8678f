"""Training that goes on one pass at a time, as more data arrives."""

from dataclasses import dataclass, replace
from itertools import starmap, zip_longest
from typing import Self

import msgspec
import numpy as np

from densefit.data.raw_dataset import RawDataset
from densefit.features.images.views import View
from densefit.model.record import ModelRecord
from densefit.model.settings.config import Config, make_config
from densefit.model.settings.specs import Spec
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes
from densefit.support.thread_pool import open_thread_pool
from densefit.tasks.choice import AnyTask
from densefit.tasks.decisions import ThresholdCriterion
from densefit.tasks.numbers import relax_bounds
from densefit.tasks.thresholds import with_decision
from densefit.training.clock import Clock, deferred_signals
from densefit.training.driver import OptimiserState
from densefit.training.hooks import CustomComponents
from densefit.training.input_ranges import extended_range
from densefit.training.member import Context, WarmStart, train_member, untrained_member
from densefit.training.recipes import make_plan, with_compiled_engine
from densefit.training.records import build_record
from densefit.training.splits.dataset import Dataset, Rows, Split
from densefit.training.splits.prepare import labelled_part, prepare


@dataclass(frozen=True)
class Learner:
    """A model that can take another pass, and what its optimisers remember."""

    record: ModelRecord
    config: Config
    spec: Spec
    optimiser_states: tuple[OptimiserState | None, ...] = ()  # One for each member.

    @classmethod
    def start(
        cls, raw: RawDataset, config: Config, target: AnyTask | None, custom: CustomComponents
    ) -> Self:
        """One batch says too little for the automatic recipe, so this uses the plain one."""
        settings = make_config(
            config, recipe="plain", validation=0, epochs=1, refit=False, folds=1, audit=False
        )
        dataset = prepare(replace(raw, is_first_batch=True), settings, target=target)
        dataset.notes.notify()
        plan = make_plan(with_compiled_engine(custom.settled(settings)), dataset)
        spec = plan.first
        member = untrained_member(spec, dataset, dataset.train, custom)
        record = build_record(dataset.schema, dataset.target, [member], (View(),), dataset.train)
        # The first batch may be smaller than later ones, and must not limit theirs.
        return cls(record, plan.config, replace(spec, batch_size=config.batch_size or 200))

    @classmethod
    def after_fit(cls, record: ModelRecord, uncalibrated: AnyTask, config: Config) -> Self:
        """Carry on from a trained model, without what held-out rows said of its present weights.

        Its prediction intervals, offsets, temperature and threshold would not fit later weights.
        """
        # A schedule that has run down leaves weights that its peak rate would scatter.
        rate = (config.learning_rate or 0) / (1 if config.schedule == "constant" else 10)
        later = make_config(config, learning_rate=rate)
        return cls(record.with_task(uncalibrated), later, Spec.of(later))

    def decided(self, demand: str | None) -> ModelRecord:
        """The record to predict with. Only a threshold that is given as a number can be kept."""
        if demand and ThresholdCriterion.parse(demand).kind != "threshold":
            raise DensefitError(
                f"partial_fit holds no rows out, so it cannot find the threshold for {demand!r}; "
                'set decide="threshold=P" or decide=None'
            )
        return self.record.with_task(with_decision(self.record.target, None, demand))

    def learn(self, raw: RawDataset, custom: CustomComponents) -> Self:
        """Make one pass over these rows, at a constant rate."""
        schema, target, examples = self.record.schema, self.record.target, raw.train
        part = labelled_part(examples, schema, target, "the data", notes := Notes())
        if not (is_known := target.is_known(part.labels)).all():
            strangers = np.unique(examples.labels[part.index[~is_known]]).astype(str).tolist()
            raise DensefitError(f"the labels {listing(strangers)} are not among the classes")
        notes.notify()
        spec, split = self._spec_for(part), Split(part, None)
        dataset = Dataset("", schema, target, (split,), None, 0.0, notes)
        starts = starmap(WarmStart, zip_longest(self.record.members, self.optimiser_states))
        with open_thread_pool(spec.threads) as pool, deferred_signals() as signals:
            context = Context(dataset, custom, pool, Clock(), lambda d: d.run(lambda: not signals))
            trained = [train_member(spec, split, context, start) for start in starts]
        if signals:
            raise KeyboardInterrupt
        known = self.record.training_range
        record = msgspec.structs.replace(
            self.record.with_task(relax_bounds(target, part.labels)),
            members=tuple(each.member for each in trained),
            training_range=known and extended_range(known, part),
            reference=None,  # Its bins were chosen for the first rows alone.
        )
        return replace(self, record=record, optimiser_states=tuple(e.optimiser for e in trained))

    def _spec_for(self, part: Rows) -> Spec:
        spec = self.spec
        if not spec.takes_steps or spec.class_weight == "balanced":
            raise DensefitError("L-BFGS and balanced class weights need all the data at once")
        if spec.batch_norm and len(part) < 2:
            raise DensefitError("batch normalisation needs batches of 2 or more rows")
        batch_size = min(spec.batch_size, len(part))
        spec = replace(spec.for_epochs(1), batch_size=batch_size, schedule="constant")
        # Each pass shuffles the rows differently.
        steps = max((each.steps for each in self.optimiser_states if each), default=0)
        return replace(spec.without_validation(), seed=spec.seed + steps, averaging=0.0)
