"""The steps that training, search and learning curves share around a fit."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from densefit.model.evaluation import Evaluation
from densefit.report.description import describe_recipe
from densefit.report.outcome import Outcome, Section
from densefit.runs.folder import REPORT_FILE, write_metrics, write_model
from densefit.settings.config import Config
from densefit.support.progress import is_watched, log, printable, progress_bar
from densefit.training.clock import Clock
from densefit.training.fit import Hooks, Interrupted, TrainedModel
from densefit.training.loop import LoopState
from densefit.training.problem import Part, Problem
from densefit.training.refit import fit_and_refit

# Scoring every training row from every view could take longer than training did.
_MOST_TRAINING_VIEWS = 20_000


def announce(lines: Sequence[str], progress: bool) -> None:
    """Log the lines. Someone who watches sees them even if logging is not set up."""
    for line in lines:
        if log.isEnabledFor(logging.INFO):
            log.info("%s", line)
        elif progress and is_watched():
            print(printable(line), file=sys.stderr)


def fit_and_keep(
    problem: Problem,
    config: Config,
    hooks: Hooks,
    folder: Path | None,
    progress: bool,
    clock: Clock | None = None,
    resume: LoopState | None = None,
) -> TrainedModel:
    """Fit with a progress bar, and write the model to the folder, even after Ctrl-C."""
    hooks = replace(hooks, resolved=lambda chosen: announce(describe_recipe(chosen), progress))
    try:
        with progress_bar("Training", progress) as show:
            model = fit_and_refit(problem, config, replace(hooks, progress=show), clock, resume)
    except Interrupted as interruption:
        if folder and hooks.checkpoint:
            write_model(folder, interruption.model)
            log.warning(
                "Stopped, and kept the best model. Carry on: densefit train --resume %s", folder
            )
        raise
    if folder:
        write_model(folder, model)
    return model


def score_part(model: TrainedModel, part: Part) -> Evaluation:
    logs = model.log_probabilities(part.rows, part.index, threads=model.config.threads)
    return Evaluation(logs, part.labels)


def training_sample(model: TrainedModel, part: Part) -> Part:
    return part.sample(_MOST_TRAINING_VIEWS // len(model.record.views))


def conclude(
    model: TrainedModel,
    problem: Problem,
    folder: Path | None,
    report: bool,
    section: Section | None = None,
) -> None:
    """Score the model, and write the metrics and the report."""
    parts = {
        "train": (model, training_sample(model, problem.train)),
        "validation": (model.validated, problem.validation),
        "test": (model, problem.test),
    }
    scored = {name: (part, score_part(by, part)) for name, (by, part) in parts.items() if part}
    outcome = Outcome(model, problem, scored)
    model.metrics = outcome.metrics()
    if not outcome.beats_baseline:
        log.warning("%s", outcome.verdict.text)
    if folder:
        write_metrics(folder, model)
    if folder and report:
        from densefit.report.page import write_report

        write_report(folder / REPORT_FILE, outcome, section)
