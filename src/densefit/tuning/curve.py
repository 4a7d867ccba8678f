"""`densefit.curve`: a learning curve, which shows whether more training rows would help."""

from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Unpack

import msgspec
import numpy as np

from densefit import plots
from densefit.model.history import HistoryEntry
from densefit.preparation.dataset import Dataset, Part, Split
from densefit.preparation.prepare import prepare_with_validation
from densefit.recipes import resolve_machine
from densefit.report.outcome import Figure, Section
from densefit.report.rendering import write_section
from densefit.runs.folder import Destination
from densefit.runs.sources import Sources
from densefit.runs.steps import announce, conclude, fit_with_progress, training_sample
from densefit.settings.config import Config, make_config, spell
from densefit.settings.keywords import Settings
from densefit.settings.specs import Descent, piece_of, steps_per_epoch
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.progress import progress_bar
from densefit.targets.evaluation import SCORE_TITLES, decimals, percent
from densefit.targets.target import Target
from densefit.training.fit import TrainedModel, fit
from densefit.training.hooks import CustomComponents
from densefit.training.workers import CancellationObserver, JobContext, open_workers
from densefit.tuning.nested_validation import single_split


class CurvePoint(NamedTuple):
    """The training and validation results for one size of training set."""

    rows: int
    training_loss: float
    validation_loss: float
    training_score: float
    validation_score: float
    history: list[HistoryEntry]
    score_name: str = "accuracy"

    def figures(self) -> dict[str, float]:
        """The numbers by column name, with the score named after its metric."""
        return {
            name.replace("score", self.score_name): v for name, v in zip(self._fields, self[:5])
        }


@dataclass(frozen=True)
class CurveResult:
    """What `densefit.curve` returns.

    Attributes:
        model: The model that was trained on all the rows.
        points: For each size, its `rows`, `training_loss`, `validation_loss`, `training_score`,
            `validation_score` and `history`.
        reading: What the curve suggests, in a few sentences.
    """

    model: TrainedModel
    points: list[CurvePoint]
    reading: str


def curve(
    data: object,
    labels: object = None,
    *,
    points: int = 8,
    smallest: int | None = None,
    convergence: bool = False,
    cluster: str | None = None,
    validation_data: object = None,
    test: object = None,
    sample_weight: object = None,
    groups: object = None,
    config: Config | PathLike | None = None,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    report: bool = True,
    progress: bool = True,
    **keywords: Unpack[Settings],
) -> CurveResult:
    """Draw a learning curve, by training the same network on more and more of the rows.

    The arguments that are not listed here are those of `densefit.train`.

    Args:
        points: The number of sizes. They are spaced geometrically, up to all the rows.
        smallest: The number of rows in the first size.
        convergence: Whether the report also plots each size's training.
    """
    custom, settings = CustomComponents.part_from(keywords)
    base = make_config(config, **settings | custom.settings)
    if (base.folds or 1) > 1:
        raise DensefitError("a curve trains one network at each size, so it has no folds")
    base = custom.settled(msgspec.structs.replace(base, folds=1))
    resolve_machine(base)
    sources = Sources(data, labels, validation_data, test, sample_weight, groups)
    destination = Destination(out, overwrite, sources.paths, config)
    destination.refuse_if_taken()
    dataset = prepare_with_validation(sources.read(base), base, sources.apart)
    # Every size is scored on the same validation rows. The full model's nested splits are left out,
    # since they train on other numbers of rows.
    fixed_split = replace(dataset, splits=(single_split(dataset),), nested=())
    rows = len(fixed_split.train)
    if smallest is None:
        smallest = max(2, min(rows // 4, max(2 * dataset.target.width, rows // 100)))
    if points < 2 or not 2 <= smallest < rows:
        raise DensefitError(
            f"a curve needs 2 or more points, the smallest from 2 to {rows - 1} rows"
        )
    sizes = np.unique(np.geomspace(smallest, rows, min(points, rows)).round().astype(int)).tolist()
    announce(dataset.notes, progress)

    with destination.open(f"{dataset.name}-curve") as folder:
        with open_workers(
            JobContext(fixed_split, custom), len(sizes) - 1, base.threads, cluster
        ) as workers:
            model = fit_with_progress(dataset, base, custom, progress)
            to_train = sizes if dataset.nested else sizes[:-1]
            jobs = [workers.submit(_run_point, model.config, size) for size in reversed(to_train)]
            with progress_bar("Smaller sizes", progress) as show:
                for done, _ in enumerate(as_completed(jobs), start=1):
                    show(done / len(jobs), "")
            results = [job.result() for job in reversed(jobs)]
        if not dataset.nested:
            results.append(_measure(model, dataset))
        section = _section(results, convergence)
        conclude(model, dataset, folder, report, section)
        if folder:
            write_section(folder, "curve", section)
    return CurveResult(model, results, section.text)


def config_for_size(config: Config, rows: int, all_rows: int) -> Config:
    """Adapt a config to fewer rows, keeping its number of steps and its learning rate at each.

    With a fixed number of epochs, a smaller training set would also get less training, and the
    curve would confound the two effects.
    """
    config = msgspec.structs.replace(config, refit=False)
    if config.optimiser == "lbfgs":
        return config
    descent = piece_of(config, Descent)
    full_epoch = steps_per_epoch(all_rows, descent.batch_size)
    length = {"steps": descent.epochs * full_epoch} if descent.epochs else {}
    decay = descent.decay ** (steps_per_epoch(rows, descent.batch_size) / full_epoch)
    return msgspec.structs.replace(config, epochs=None, decay=decay, **length)


def interpret_curve(points: list[CurvePoint]) -> str:
    """Say whether more data or a larger model would help.

    The gain from the last doubling of the data, and the gap between the training and validation
    scores, are each compared with the validation error that remains.
    """
    full = points[-1]
    log_sizes = np.log2([point.rows for point in points])
    half = np.interp(log_sizes[-1] - 1, log_sizes, [point.validation_score for point in points])
    gain, gap = full.validation_score - half, full.training_score - full.validation_score
    error, name = 1 - full.validation_score, SCORE_TITLES[full.score_name]
    spelled = percent if full.score_name == "accuracy" else decimals
    facts = (
        f"With half of the rows, the validation {name} is about {spelled(half)}. With all of them, "
        f"it is {spelled(full.validation_score)}. On the training rows themselves, it is "
        f"{spelled(full.training_score)}."
    )
    if error < 0.005:
        return f"Neither more data nor a larger model has much left to gain. {facts}"
    if gap < 0.25 * error:
        return f"A larger model, or longer training, should help more than more data would. {facts}"
    if gain > 0.05 * error:
        return f"More data should help. {facts}"
    return (
        f"More data now helps only slowly. The model overfits, so try more regularisation. {facts}"
    )


def _run_point(context: JobContext, config: Config, rows: int) -> CurvePoint:
    """The job for one size: train on that many rows, and score the model."""
    full = context.dataset
    dataset = replace(
        full, splits=(Split(_stratified_subset(full.train, full.target, rows), full.validation),)
    )
    settings = make_config(config_for_size(config, rows, len(full.train)), threads=context.threads)
    return _measure(fit(dataset, settings, context.custom, CancellationObserver(context)), dataset)


def _stratified_subset(part: Part, target: Target, rows: int) -> Part:
    """A stratified sample of `rows` rows, which contains every smaller such sample."""
    part = part.sample(len(part))
    strata = target.strata(part.labels)
    counts, in_order = np.bincount(strata), np.argsort(strata, kind="stable")
    ranks = np.arange(len(part)) - np.repeat(np.cumsum(counts) - counts, counts)
    return part[in_order[np.argsort(ranks / np.repeat(counts, counts), kind="stable")[:rows]]]


def _measure(model: TrainedModel, dataset: Dataset) -> CurvePoint:
    assert model.held_out
    part, validation = training_sample(model, dataset.train), model.validate()
    scores = model.first_fold_model.scores(part.rows, part.index, threads=model.config.threads)
    train = model.record.target.evaluate(scores, part.labels, part.weights, part.groups)
    return CurvePoint(
        len(dataset.train),
        train.loss,
        validation.loss,
        train.score,
        validation.score,
        model.history,
        validation.score_name,
    )


def _section(points: list[CurvePoint], convergence: bool) -> Section:
    figures = [
        Figure(
            "Score by training size",
            "If the validation line is still rising at the right, more rows should help.",
            partial(plots.learning_curve, points, points[0].score_name),
        ),
        Figure(
            "Loss by training size",
            "Lower is better. A wide gap between the lines means overfitting.",
            partial(plots.learning_curve, points, "loss"),
        ),
    ]
    if convergence:
        figures += [
            Figure(f"Convergence with {p.rows:,} rows", "", partial(plots.convergence, p.history))
            for p in points
        ]
    rows = [[spell(figure) for figure in point.figures().values()] for point in points]
    return Section(
        "Learning curve", interpret_curve(points), figures, list(points[0].figures()), rows
    )
