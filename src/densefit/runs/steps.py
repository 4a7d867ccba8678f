"""The steps that training, search and learning curves share around a fit."""

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from densefit.model.settings.config import Config
from densefit.report.description import describe_config
from densefit.report.outcome import Outcome, Section
from densefit.runs.checkpoint import Checkpoint, Circumstances
from densefit.runs.folder import REPORT_FILE, write_metrics, write_model
from densefit.support.errors import DensefitError
from densefit.support.notices import Note, Notes, log, notify
from densefit.support.progress import ShowProgress, is_watched, printable, progress_bar
from densefit.training.clock import Clock
from densefit.training.fit import Interrupted, TrainedModel, UnreachableError, fit
from densefit.training.hooks import CustomComponents, Observer
from densefit.training.splits.dataset import Dataset, Rows
from densefit.training.state import LoopState

# Scoring every training row from every view could take longer than training did.
_MOST_TRAINING_VIEWS, _MOST_TRAINING_SCORES = 20_000, 5_000_000


def announce(notes: Iterable[Note], progress: bool) -> None:
    """Raise the notices. Other notes are logged, or printed if a terminal is watching."""
    for text, is_notice in notes:
        if is_notice:
            notify(text)
        elif log.isEnabledFor(logging.INFO):
            log.info("%s", text)
        elif progress and is_watched():
            print(printable(text), file=sys.stderr)


@dataclass
class Keeper:
    """Writes a run's checkpoints. If the disk refuses them, training goes on."""

    folder: Path
    circumstances: Circumstances
    has_failed: bool = False

    def keep(self, config: Config, states: dict[int, LoopState]) -> None:
        try:
            Checkpoint(config, states, self.circumstances).save(self.folder)
        except OSError as error:
            if not self.has_failed:
                notify(
                    f"Cannot write a checkpoint to {self.folder} ({error.strerror}); training "
                    "goes on"
                )
            self.has_failed = True


class _Watcher(Observer):
    def __init__(self, show: ShowProgress, progress: bool, keeper: Keeper | None) -> None:
        self.show, self.progress, self.keeper, self.keeps_states = (
            show,
            progress,
            keeper,
            bool(keeper),
        )

    def planned(self, config: Config) -> None:
        announce(Notes().tell(*describe_config(config)), self.progress)

    def progressed(self, done: float, status: str) -> None:
        self.show(done, status)

    def keep(self, config: Config, states: dict[int, LoopState]) -> None:
        assert self.keeper
        self.keeper.keep(config, states)


def fit_with_progress(
    dataset: Dataset,
    config: Config,
    custom: CustomComponents,
    progress: bool,
    keeper: Keeper | None = None,
    clock: Clock | None = None,
    resume: dict[int, LoopState] | None = None,
    cluster: str | None = None,
) -> TrainedModel:
    """After Ctrl-C, a run with checkpoints also keeps its best model."""
    try:
        with progress_bar("Training", progress) as show:
            watcher = _Watcher(show, progress, keeper)
            return fit(dataset, config, custom, watcher, clock, resume, cluster)
    except Interrupted as interruption:
        with suppress(DensefitError):  # So early, the demand may be out of reach.
            interruption.model = interruption.model.decided(config.decide)
        if keeper:
            if not (spares := keeper.circumstances.spares_model):
                write_model(keeper.folder, interruption.model)
            kept = "left the earlier model in place" if spares else "kept the best model"
            log.warning(
                "Stopped, and %s. Carry on: densefit train --resume %s", kept, keeper.folder
            )
        raise


def training_sample(model: TrainedModel, part: Rows) -> Rows:
    rows = _MOST_TRAINING_VIEWS // len(model.record.views) // len(model.networks)
    return part.sample(min(rows, _MOST_TRAINING_SCORES // model.record.target.width))


def _score(model: TrainedModel, dataset: Dataset) -> dict[str, Rows]:
    """Fill in the model's evaluations and scores, and return the rows behind each."""
    parts = {"train": training_sample(model, dataset.train)}
    model.evaluations = {"train": model.score_part(parts["train"])}
    if model.held_out:
        parts["validation"], model.evaluations["validation"] = model.held_out.part, model.validate()
    if dataset.test:
        parts["test"], model.evaluations["test"] = dataset.test, model.score_part(dataset.test)
    model.keep_scores(model.evaluations)
    return parts


def conclude(
    model: TrainedModel,
    dataset: Dataset,
    folder: Path | None,
    report: bool,
    section: Section | None = None,
) -> None:
    """Score the model, and write it with its metrics and its report."""
    unmet = None
    try:
        model.predictor = model.predictor.decided(model.config.decide, None)
    except DensefitError as error:
        unmet = f"{error}. The model{f' in {folder}' * bool(folder)} is whole, with no threshold"
    try:
        parts = _score(model, dataset)
    finally:  # The file holds the scores, but a model must not be lost for want of them.
        if folder:
            write_model(folder, model)
    outcome = Outcome(model, dataset, parts, has_report=bool(folder and report))
    model.metrics = outcome.metrics()
    if outcome.verdict.is_alarm:
        notify(outcome.verdict.text)
    if folder:
        model.metrics["importances"] = model.importances
        write_metrics(folder, model)
    if folder and report:
        from densefit.report.page import write_report

        write_report(folder / REPORT_FILE, outcome, section)
    if unmet:
        raise UnreachableError(unmet, model)
