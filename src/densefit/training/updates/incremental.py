"""`partial_fit`: training that goes on one pass at a time, as more data arrives.

A pass is the same warm start as a round of an update. It holds no rows out, so it is always kept.
"""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Self

import msgspec

from densefit.data.raw_dataset import RawDataset
from densefit.features.fitting import FeatureFitter
from densefit.features.rows import Rows
from densefit.model.predictor import Predictor
from densefit.model.settings.config import Config, make_config
from densefit.model.settings.specs import Spec
from densefit.support.errors import DensefitError, listing
from densefit.tasks.choice import AnyTask
from densefit.tasks.decisions import ThresholdCriterion
from densefit.tasks.numbers import relax_bounds
from densefit.training.driver import OptimiserState
from densefit.training.hooks import CustomComponents
from densefit.training.member import TrainedMember, untrained_member
from densefit.training.profile.fitting import with_profile
from densefit.training.profile.ranges import extended_range
from densefit.training.recipes import make_plan, with_compiled_engine
from densefit.training.recipes.updates import partial_fit_spec
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Folds
from densefit.training.splits.prepare import prepare
from densefit.training.splits.reading import Reading
from densefit.training.updates.warm_start import WarmStart, train_further


@dataclass(frozen=True)
class IncrementalModel:
    """A model that can take another pass, and what its optimisers remember."""

    predictor: Predictor
    config: Config  # As the user sees it, with the recipe's choices filled in.
    spec: Spec
    optimiser_states: tuple[OptimiserState | None, ...] = ()  # One for each member.

    @classmethod
    def start(
        cls, raw: RawDataset, config: Config, task: AnyTask | None, custom: CustomComponents
    ) -> Self:
        """One batch says too little for the automatic recipe, so this uses the plain one."""
        config = msgspec.structs.replace(config, fold_column=None)  # No rows are held out.
        request = make_config(
            config, recipe="plain", validation=0, epochs=1, refit=False, folds=1, audit=False
        )
        first_batch = replace(raw, is_first_batch=True)
        dataset = prepare(first_batch, request, task=task, for_estimator=True)
        dataset.notes.notify()
        plan = make_plan(with_compiled_engine(custom.applied_to(request)), dataset)
        fitter = FeatureFitter(dataset.schema, dataset.task, dataset.first_train)
        member = untrained_member(plan.first, dataset, fitter, custom)
        bare = Predictor(dataset.schema, dataset.task, (member,))
        predictor = with_profile(bare, dataset.first_train)
        # The first batch may be smaller than later ones, and must not limit theirs.
        spec = replace(plan.first, batch_size=Spec.of(request).batch_size)
        return cls(predictor, plan.config, spec)

    @classmethod
    def after_fit(cls, predictor: Predictor, uncalibrated: AnyTask, config: Config) -> Self:
        """Carry on from a trained model, without what validation rows said of its present weights.

        Its prediction intervals, offsets, temperature and threshold would not fit later weights.
        """
        spec = Spec.of(config)
        if spec.schedule != "constant":
            # A schedule that has run down leaves weights that its peak rate would scatter.
            spec = replace(spec, learning_rate=spec.learning_rate / 10)
        config = make_config(config, learning_rate=spec.learning_rate)
        return cls(predictor.with_task(uncalibrated), config, spec)

    def decided(self, decide: str | None) -> Predictor:
        """The model to predict with. Only a threshold that is given as a number can be kept."""
        if decide and ThresholdCriterion.parse(decide).kind != "threshold":
            raise DensefitError(
                f"partial_fit holds no rows out, so it cannot find the threshold for {decide!r}; "
                'set decide="threshold=P" or decide=None'
            )
        return self.predictor.decided(decide, None)

    def learn(self, raw: RawDataset, custom: CustomComponents) -> Self:
        """Make one pass over these rows."""
        rows = self._read(raw)
        results = self._train(rows, custom)
        training_range = self.predictor.training_range
        if training_range:
            training_range = extended_range(training_range, rows)
        predictor = msgspec.structs.replace(
            self.predictor.with_task(relax_bounds(self.predictor.task, rows.labels)),
            members=tuple(trained.member for trained in results),
            training_range=training_range,
            reference=None,  # Its bins were chosen for the first rows alone.
        )
        states = tuple(trained.optimiser for trained in results)
        return replace(self, predictor=predictor, optimiser_states=states)

    def _read(self, raw: RawDataset) -> Rows:
        reading = Reading.of(raw, self.predictor.schema, self.predictor.task, "the data")
        if unknown := reading.unknown_labels:
            raise DensefitError(f"the labels {listing(unknown)} are not among the classes")
        reading.notes.notify()
        return reading.rows

    def _train(self, rows: Rows, custom: CustomComponents) -> list[TrainedMember]:
        steps_taken = max((state.steps for state in self.optimiser_states if state), default=0)
        spec = partial_fit_spec(self.spec, len(rows), steps_taken)
        starts = [
            WarmStart(member, rows, spec, state)
            for member, state in zip_longest(self.predictor.members, self.optimiser_states)
        ]
        folds = Folds.without_validation(rows)
        dataset = Dataset("", self.predictor.schema, self.predictor.task, folds)
        return train_further(starts, dataset, custom)
