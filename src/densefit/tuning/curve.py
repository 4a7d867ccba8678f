"""`densefit.curve`: train on growing shares of the data, to see what more of it would bring."""

from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from densefit import plots
from densefit.recipes import resolve_machine
from densefit.report.outcome import Figure, Section
from densefit.runs.folder import refuse_if_taken, run_folder
from densefit.runs.sources import Sources
from densefit.runs.steps import announce, conclude, fit_and_keep, score_part, training_sample
from densefit.settings.config import Config, Resolved, make_config, spell
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.progress import progress_bar
from densefit.training.fit import NO_HOOKS, Hooks, TrainedModel, fit
from densefit.training.history import Check
from densefit.training.problem import Part, Problem, prepare_with_validation
from densefit.training.schedules import steps_per_epoch
from densefit.tuning.results import write_section
from densefit.tuning.workers import Workplace, open_workers


class CurvePoint(NamedTuple):
    rows: int
    training_loss: float
    validation_loss: float
    training_accuracy: float
    validation_accuracy: float
    history: list[Check]


@dataclass(frozen=True)
class CurveResult:
    model: TrainedModel  # Trained on all the rows.
    points: list[CurvePoint]
    reading: str


def curve(
    data: Any,
    labels: Any = None,
    *,
    points: int = 8,
    smallest: int | None = None,
    convergence: bool = False,
    cluster: str | None = None,
    validation_data: Any = None,
    test: Any = None,
    config: Config | PathLike | None = None,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    report: bool = True,
    progress: bool = True,
    **settings: Any,
) -> CurveResult:
    """Train the same network at `points` sizes, spaced geometrically from `smallest` to all rows.

    `convergence` adds a plot for each size. The other arguments are those of `densefit.train`.
    """
    base = make_config(config, **settings)
    resolve_machine(base)
    refuse_if_taken(out, overwrite)
    problem = prepare_with_validation(Sources(data, labels, validation_data, test).read(base), base)
    rows = len(problem.train)
    if smallest is None:
        smallest = max(2, min(rows // 4, max(2 * len(problem.classes), rows // 100)))
    if points < 2 or not 2 <= smallest < rows:
        raise DensefitError(
            f"a curve needs 2 or more points, the smallest from 2 to {rows - 1} rows"
        )
    sizes = np.unique(np.geomspace(smallest, rows, min(points, rows)).round().astype(int)).tolist()
    announce(problem.notes, progress)

    with run_folder(out, f"{problem.name}-curve") as folder:
        with open_workers(problem, len(sizes) - 1, base.threads, cluster) as workers:
            model = fit_and_keep(problem, base, NO_HOOKS, folder, progress)
            jobs = [workers.submit(_run_point, model.config, size) for size in reversed(sizes[:-1])]
            with progress_bar("Smaller sizes", progress) as show:
                for done, _ in enumerate(as_completed(jobs), start=1):
                    show(done / len(jobs), "")
            results = [*(job.result() for job in reversed(jobs)), _measure(model, problem)]
        section = _section(results, convergence)
        conclude(model, problem, folder, report, section)
        if folder:
            write_section(folder, "curve", section)
    return CurveResult(model, results, section.text)


def config_for_size(config: Resolved, rows: int, all_rows: int) -> Config:
    """The same number of steps at the same rates, however short an epoch now is."""
    if config.optimiser == "lbfgs":
        return config
    full_epoch = steps_per_epoch(all_rows, config.batch_size)
    length = {"steps": config.epochs * full_epoch} if config.epochs else {}
    decay = config.decay ** (steps_per_epoch(rows, config.batch_size) / full_epoch)
    return msgspec.structs.replace(config, epochs=None, decay=decay, **length)


def read_curve(points: list[CurvePoint]) -> str:
    full = points[-1]
    doublings = np.log2([point.rows for point in points])
    half = np.interp(doublings[-1] - 1, doublings, [point.validation_accuracy for point in points])
    gain, gap = full.validation_accuracy - half, full.training_accuracy - full.validation_accuracy
    error = 1 - full.validation_accuracy
    facts = (
        f"The last doubling of the data changed validation accuracy by {100 * gain:+.1f} points, "
        f"to {full.validation_accuracy:.1%}; training accuracy is {full.training_accuracy:.1%}."
    )
    if error < 0.005:
        return f"Neither more data nor a larger model has much left to gain. {facts}"
    if gap < 0.25 * error:
        return f"A larger model, or longer training, should help more than more data would. {facts}"
    if gain > 0.05 * error:
        return f"More data should help. {facts}"
    return f"More data now helps only slowly, and the model overfits: regularise it more. {facts}"


def _run_point(workplace: Workplace, config: Resolved, rows: int) -> CurvePoint:
    full = workplace.problem
    problem = replace(full, train=_stratified_start(full.train, rows))
    settings = make_config(
        config_for_size(config, rows, len(full.train)), threads=workplace.threads
    )
    hooks = Hooks(progress=lambda _done, _status: workplace.stop_if_cancelled())
    return _measure(fit(problem, settings, hooks), problem)


def _stratified_start(part: Part, rows: int) -> Part:
    """The first rows of an order that mixes the classes evenly, so each size holds the last."""
    part = part.sample(len(part))
    counts, by_class = np.bincount(part.labels), np.argsort(part.labels, kind="stable")
    ranks = np.arange(len(part)) - np.repeat(np.cumsum(counts) - counts, counts)
    return part[by_class[np.argsort(ranks / np.repeat(counts, counts), kind="stable")[:rows]]]


def _measure(model: TrainedModel, problem: Problem) -> CurvePoint:
    assert problem.validation
    model = model.validated
    train = score_part(model, training_sample(model, problem.train))
    held = score_part(model, problem.validation)
    return CurvePoint(
        len(problem.train), train.loss, held.loss, train.accuracy, held.accuracy, model.history
    )


def _section(points: list[CurvePoint], convergence: bool) -> Section:
    figures = [
        Figure(f"{m.capitalize()} by training size", "", partial(plots.learning_curve, points, m))
        for m in ("accuracy", "loss")
    ]
    if convergence:
        figures += [
            Figure(f"Convergence with {p.rows:,} rows", "", partial(plots.convergence, p.history))
            for p in points
        ]
    rows = [[spell(figure) for figure in point[:-1]] for point in points]
    return Section("Learning curve", read_curve(points), figures, CurvePoint._fields[:-1], rows)
