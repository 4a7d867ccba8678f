"""One run in memory, from a dataset and its settings to a trained model."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import msgspec
import numpy as np

from densefit.engines.choice import engine_type
from densefit.features.fitting import with_pooled_encodings
from densefit.features.images.views import View, choose_views
from densefit.model.history import HistoryEntry
from densefit.model.model import Model, metrics_from
from densefit.model.record import Member, ModelRecord, Objective, file_size
from densefit.model.settings.config import Config, size_in_bytes
from densefit.model.settings.specs import Machine, piece_of
from densefit.model.training_summary import SCORED_PARTS, room_for_summary
from densefit.support.errors import DensefitError
from densefit.support.notices import notify
from densefit.support.thread_pool import open_thread_pool
from densefit.tasks.choice import AnyTask
from densefit.tasks.evaluation import Evaluation
from densefit.training.clock import Clock, deferred_signals
from densefit.training.ensemble import EnsembleTrainer, TrainedEnsemble
from densefit.training.held_out import HeldOutScores
from densefit.training.hooks import CustomComponents, Observer
from densefit.training.importances import lazy_importances
from densefit.training.recipes import recipe, resolve_machine
from densefit.training.records import build_record
from densefit.training.scheduler import Scheduler
from densefit.training.splits.dataset import Dataset, Rows
from densefit.training.state import LoopState
from densefit.training.supervision import Supervisor
from densefit.training.validation import Validation
from densefit.training.warming import warm_up
from densefit.training.workers import JobContext, open_workers


class TrainedModel(Model):
    """What `densefit.train` returns: a `Model` that still knows how its training went.

    Attributes:
        evaluations: An `Evaluation` for "train", and for "validation" and "test" if there were any.
        seconds: The time that counts against a time budget.
        folder: The run folder, if one was written.
    """

    def __init__(
        self,
        record: ModelRecord,
        config: Config,
        history: list[HistoryEntry],
        seconds: float,
        validation: Validation | None,
    ) -> None:
        super().__init__(record, config)
        self.history = history
        self.seconds = seconds
        self.validation = validation
        # `densefit.train` fills in these two, and the metrics.
        self.evaluations: dict[str, Evaluation] = {}
        self.folder: Path | None = None

    @property
    def held_out(self) -> HeldOutScores | None:
        """The scores behind the validation figures."""
        return self.validation.reported.held_out if self.validation else None

    @held_out.setter
    def held_out(self, scores: HeldOutScores) -> None:
        assert self.validation
        reported, *others = self.validation.estimates
        estimates = (reported._replace(held_out=scores), *others)
        self.validation = dataclasses.replace(self.validation, estimates=estimates)

    @property
    def validation_notes(self) -> list[str]:
        """Which split validation used, and why."""
        return self.validation.notes() if self.validation else []

    @property
    def split_summary(self) -> dict[str, object] | None:
        """The same as data, as `metrics` has it under "split"."""
        return self.validation.summary() if self.validation else None

    @property
    def kept_check(self) -> HistoryEntry | None:
        """The evaluation whose weights were kept."""
        if self.config.keep_best and self.held_out and self.history:
            return min(self.history, key=lambda check: check.validation_loss or 0)
        return self.history[-1] if self.history else None

    @property
    def first_fold_model(self) -> Model:
        """The networks that never trained on the held-out rows of the first split."""
        assert self.validation
        members = self.validation.reported.first_members
        return Model(msgspec.structs.replace(self.record, members=members))

    def independent_rows(self, dataset: Dataset) -> tuple[ModelRecord, Rows]:
        """Networks of this model, and rows that they did not train on, if there are any."""
        if not (self.validation and (held_out := self.held_out)):
            return self.record, dataset.test or dataset.train
        members = self.validation.reported.first_members
        record = msgspec.structs.replace(self.record, members=members)
        return record, held_out.part[held_out.folds == 0]

    def keep_scores(self, evaluations: Mapping[str, Evaluation]) -> None:
        """Put these evaluations' figures in `metrics`, and so in the model's file."""
        summaries = {part: each.summary() for part, each in evaluations.items()}
        self.metrics = metrics_from(self.record, dict.fromkeys(SCORED_PARTS) | summaries)

    def validate(self, with_class_weights: bool = False) -> Evaluation:
        """The evaluation on the held-out rows, at the model's present threshold."""
        assert self.held_out
        return self.held_out.evaluate(self.record.target, with_class_weights)

    def score_part(self, part: Rows) -> Evaluation:
        """The evaluation on some of the rows that training encoded."""
        labelled = part.labels, part.weights, part.groups
        return self.predictor.evaluate(
            part.rows, part.index, *labelled, threads=self.config.threads
        )

    def __getstate__(self) -> dict[str, object]:
        """The held-out rows share their array with the training rows, which are not the model's."""
        return vars(self) | {"validation": None, "evaluations": {}}


class UnreachableError(DensefitError):
    """No threshold meets `decide`. `model` is trained all the same, and has none."""

    def __init__(self, message: str, model: TrainedModel) -> None:
        super().__init__(message)
        self.model = model

    def __reduce__(self) -> tuple[type, tuple[str, TrainedModel]]:
        """A process pool pickles errors, and hangs on one that cannot be made again."""
        return type(self), (str(self), self.model)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training. `model` is the best so far."""

    def __init__(self, model: TrainedModel, signal_number: int) -> None:
        super().__init__("training was interrupted")
        self.model, self.signal_number = model, signal_number

    def __reduce__(self) -> tuple[type, tuple[TrainedModel, int]]:
        return type(self), (self.model, self.signal_number)


def fit(
    dataset: Dataset,
    config: Config,
    custom: CustomComponents = CustomComponents(),  # noqa: B008
    observer: Observer = Observer(),  # noqa: B008
    clock: Clock | None = None,
    resume: Mapping[int, LoopState] | None = None,
    cluster: str | None = None,
) -> TrainedModel:
    """Resolve the settings, train the ensemble, and calibrate it on the held-out rows.

    `cluster` is the address of a Dask scheduler, whose workers then train the members.
    """
    training = dataset.for_training()
    if cluster and len(training.splits) == 1:
        notify("A cluster trains folds side by side. This run has none, so it trains here")
        cluster = None
    clock, config = clock or Clock(), resolve_machine(custom.settled(config), training)
    machine = piece_of(config, Machine)
    observer.progressed(0.0, "loading the engine")
    with clock.paused():
        engine = engine_type(machine.backend, machine.device)
    with open_thread_pool(machine.threads) as pool, engine.running(pool):
        measure = engine.image_work_rate if dataset.schema.image_shape else engine.table_work_rate
        with clock.paused():  # Its first steps may compile.
            rate = measure(pool, machine.device) if config.time else 0.0
        work = config.time and rate * max(config.time - clock.seconds, 0.01)
        config, specs = recipe(config, training, work)
        with clock.paused():
            for spec in specs:
                warm_up(engine, spec, dataset, custom, pool)
        observer.planned(config)
        moves = specs[0].augmentation
        views = choose_views(
            specs[0].views, dataset.train.rows.shape[1:], moves.shift, moves.mirror
        )
        workers = open_workers(
            JobContext(training, dataclasses.replace(custom, callbacks=())), 1, 1, cluster
        )
        with workers if cluster else nullcontext() as remote, deferred_signals() as signals:
            supervisor = Supervisor(config, observer, clock, signals, dict(resume or {}))
            runner = Scheduler(training, custom, supervisor, pool, views, remote)
            trainer = EnsembleTrainer(runner)
            ensemble = trainer.train(specs)

    scored = ensemble.scored
    if dataset.inner_folds:
        scored = [trainer.score_apart(ensemble, dataset.splits[0])]
    validation = None
    if scored:
        validation = Validation.of(dataset, config, scored, ensemble.nested)
        notify(*validation.target.calibration_notices())
    target = validation.target if validation else dataset.target
    objective = Objective(
        config.increasing or (),
        config.decreasing or (),
        config.class_weight or "equal",
        has_custom_loss=bool(custom.loss),
    )
    target = target.compact() if config.max_size else target
    for record in _smaller_and_smaller(ensemble, dataset, target, views):
        record = msgspec.structs.replace(record, objective=objective, is_unfinished=bool(signals))
        size = file_size(record) if config.max_size else 0
        if size + room_for_summary(dataset.train.rows.width) <= size_in_bytes(config.max_size):
            break
    if size > size_in_bytes(config.max_size):
        raise DensefitError(
            f"even the smallest model of this table takes {size / 1000:,.1f} kB; raise max_size, "
            "or leave out columns of text or of many categories"
        )
    model = TrainedModel(
        record, _config_to_repeat(config, ensemble), ensemble.history, clock.seconds, validation
    )
    model.importances = lazy_importances(*model.independent_rows(dataset))
    if signals:
        raise Interrupted(model, signals[0])
    return model


def _smaller_and_smaller(
    ensemble: TrainedEnsemble, dataset: Dataset, target: AnyTask, views: tuple[View, ...]
) -> Iterator[ModelRecord]:
    """The whole model, then ones with fewer folds, and last one without the histograms for drift.

    The validation figures are for one fold's networks, so they hold however many are kept.
    """
    held_out = None
    if parts := [each.split.validation for each in ensemble.scored if each.split.validation]:
        scores = np.vstack([each.scores for each in ensemble.scored])
        held_out = scores, np.concatenate([part.weights for part in parts])
    choices = [ensemble.members]
    for count in range(len(ensemble.scored) - 1, 0, -1):
        by_spec = zip(*(each.members for each in ensemble.scored[:count]))
        choices.append([member for kind in by_spec for member in kind])
    for members in choices:
        if len(dataset.splits) > 1:
            members = _with_pooled_encodings(members, dataset)
        record = build_record(
            dataset.schema,
            target,
            members,
            views,
            dataset.labelled,
            held_out,
            None,
            dataset.dependence,
        )
        yield record
    yield msgspec.structs.replace(record, reference=None)


def _with_pooled_encodings(members: Sequence[Member], dataset: Dataset) -> list[Member]:
    features = [member.features for member in members]
    share = len(dataset.train) / len(dataset.labelled)
    pooled = with_pooled_encodings(features, dataset.target, dataset.labelled, share)
    return [msgspec.structs.replace(member, features=own) for member, own in zip(members, pooled)]


def _config_to_repeat(config: Config, ensemble: TrainedEnsemble) -> Config:
    """The settings that the user gets back, with which a later run repeats this one exactly."""
    stages, iterations = ensemble.replay
    changes: dict[str, object] = {"stages": stages} if stages else {}
    if config.time and config.steps:
        changes |= {"time": None, "members": (config.members or ())[: ensemble.specs_tried - 1]}
    if iterations:
        changes |= {"time": None, "epochs": iterations}
    if ensemble.was_stopped_by_callback:
        changes["refit"] = False
    return msgspec.structs.replace(config, **changes)
