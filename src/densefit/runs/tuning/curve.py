"""`densefit.curve`: a learning curve, which shows whether more training rows would help."""

from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

import msgspec
import numpy as np

from densefit import plots
from densefit.model.settings.config import Config, make_config, spell
from densefit.model.settings.keywords import Settings
from densefit.model.settings.specs import Spec, steps_per_epoch
from densefit.report.parts import Figure, Section
from densefit.report.rendering import write_section
from densefit.runs.folder import Destination
from densefit.runs.progress import announce
from densefit.runs.train import conclude, fit, fit_with_progress, read_settings, training_sample
from densefit.runs.tuning.curve_reading import CurvePoint, interpret_curve
from densefit.runs.user_data import UserData
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.progress import progress_bar
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Fold, Folds
from densefit.training.splits.prepare import prepare_with_validation
from densefit.training.trained_model import TrainedModel
from densefit.training.workers import CancellationObserver, WorkerContext, open_workers

_FEWEST_ROWS = 2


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
    cv: object = None,
    config: Config | PathLike | None = None,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    report: bool = True,
    progress: bool = True,
    **keywords: Unpack[Settings],
) -> CurveResult:
    """Draw a learning curve, by training the same model on more and more of the rows.

    The arguments that are not listed here are those of `densefit.train`.

    Args:
        points: The number of sizes. They are spaced geometrically, up to all the rows.
        smallest: The number of rows in the first size.
        convergence: Whether the report also plots each size's training.
    """
    base, custom = read_settings(config, {**keywords, "cv": cv})
    user_data = UserData(data, labels, validation_data, test, sample_weight, groups, cv)
    destination = Destination(out, overwrite, user_data.paths, config)
    destination.refuse_if_taken()
    raw = user_data.read(base)
    dataset = prepare_with_validation(raw, base, user_data.validation, user_data.test)
    del raw  # A table's cells take more room than its encoded rows.
    sizes = _sizes(dataset, points, smallest)
    announce(dataset.notes, progress)

    with destination.open(f"{dataset.name}-curve") as folder:
        # The smaller sizes draw only on the rows that are in memory.
        context = WorkerContext(replace(dataset, stored=None), custom)
        with open_workers(context, len(sizes) - 1, base.threads, cluster) as workers:
            model = fit_with_progress(dataset, base, custom, progress)
            jobs = [workers.submit(_run_size, model.config, size) for size in reversed(sizes[:-1])]
            with progress_bar("Smaller sizes", progress) as show:
                for done, _ in enumerate(as_completed(jobs), start=1):
                    show(done / len(jobs), "")
            measured = [job.result() for job in reversed(jobs)]
        measured.append(_measure(model, dataset))
        results = [point for point, _ in measured]
        reading = interpret_curve(results, [losses for _, losses in measured], model)
        section = _section(results, reading, convergence)
        conclude(model, dataset, folder, report, section)
        if folder:
            write_section(folder, "curve", section)
    return CurveResult(model, results, reading)


def _sizes(dataset: Dataset, points: int, smallest: int | None) -> list[int]:
    """The numbers of training rows, which grow geometrically up to all of them."""
    rows = len(dataset.first_train)
    if smallest is None:
        wanted = max(2 * dataset.task.width, rows // 100)
        smallest = max(2, min(wanted, rows // 4))
    if points < 2 or not 2 <= smallest < rows:
        raise DensefitError(
            f"a curve needs 2 or more points, the smallest from 2 to {rows - 1} rows"
        )
    sizes = np.geomspace(smallest, rows, min(points, rows)).round().astype(int)
    return np.unique(sizes).tolist()


def _with_fewer_rows(dataset: Dataset, rows: int) -> Dataset:
    """Cut the first fold's training rows to this many, and every other fold's in proportion.

    Each size contains all the smaller ones. The validation rows stay, so every size is scored on
    the same rows and in the same way.
    """
    places = _places_in_line(dataset)
    share = rows / len(dataset.first_train)

    def cut_fold(fold: Fold) -> Fold:
        count = max(round(share * len(fold.train)), _FEWEST_ROWS)
        in_line = np.argsort(places[fold.train.index])
        return replace(fold, train=fold.train[in_line[:count]])

    def cut(folds: Folds) -> Folds:
        return folds.with_folds(map(cut_fold, folds))

    return replace(
        dataset,
        folds=cut(dataset.folds),
        given=cut(dataset.given) if dataset.given else None,
        harder=cut(dataset.harder) if dataset.harder else None,
    )


def _places_in_line(dataset: Dataset) -> np.ndarray:
    """For each encoded row, its place in a random order that the smaller sizes take rows in."""
    rows = dataset.labelled.sample(len(dataset.labelled))
    if dataset.dependence.why_grouped:
        # More data would bring new groups, so whole groups join in turn.
        _, groups = np.unique(rows.groups, return_inverse=True)
        keys = np.random.default_rng(0).random(groups.max() + 1)[groups]
    else:
        # Each stratum's rows are spread evenly along the line.
        strata = dataset.task.strata(rows.labels)
        keys = np.empty(len(rows))
        for stratum in np.unique(strata):
            is_member = strata == stratum
            keys[is_member] = np.linspace(0, 1, is_member.sum(), endpoint=False)
    places = np.zeros(len(rows.encoded), int)
    places[rows.index[np.argsort(keys, kind="stable")]] = np.arange(len(rows))
    return places


def config_for_size(config: Config, rows: int, all_rows: int) -> Config:
    """Adapt a config to fewer rows, keeping its number of steps and its learning rate at each.

    With a fixed number of epochs, a smaller training set would also get less training, and the
    curve would confound the two effects.
    """
    config = msgspec.structs.replace(config, refit=False)
    if config.optimiser == "lbfgs":
        return config
    spec = Spec.of(config)
    full_epoch = steps_per_epoch(all_rows, spec.batch_size)
    if spec.epochs:
        config = msgspec.structs.replace(config, epochs=None, steps=spec.epochs * full_epoch)
    decay = spec.decay ** (steps_per_epoch(rows, spec.batch_size) / full_epoch)
    return msgspec.structs.replace(config, decay=decay)


def _run_size(context: WorkerContext, config: Config, rows: int) -> tuple[CurvePoint, np.ndarray]:
    """The job for one size: train on that many rows, and score the model."""
    dataset = _with_fewer_rows(context.dataset, rows)
    config = config_for_size(config, rows, len(context.dataset.first_train))
    config = make_config(config, threads=context.threads)
    model = fit(dataset, config, context.custom, CancellationObserver(context))
    return _measure(model, dataset)


def _measure(model: TrainedModel, dataset: Dataset) -> tuple[CurvePoint, np.ndarray]:
    """The model's point on the curve, and its loss for each validation row."""
    validation = model.validate()
    rows = training_sample(model, dataset.without_given_rows().first_train)
    predictor = model.first_fold_model.predictor
    outputs = predictor.outputs(rows.encoded, rows.index, threads=model.config.threads)
    training = rows.evaluate(model.predictor.task, outputs)
    score_name = dataset.task.metric or validation.score_name
    point = CurvePoint(
        dataset.training_rows,
        training.loss,
        validation.loss,
        training.measure(score_name).value,
        validation.measure(score_name).value,
        model.history,
        score_name,
    )
    return point, validation.row_losses


def _section(points: list[CurvePoint], reading: str, convergence: bool) -> Section:
    figures = [
        Figure(
            "Score by training size",
            "If the validation line is still improving at the right, more rows should help.",
            partial(plots.learning_curve, points, points[0].score_name),
        ),
        Figure(
            "Loss by training size",
            "Lower is better.",
            partial(plots.learning_curve, points, "loss"),
        ),
    ]
    if convergence:
        for point in points:
            draw = partial(plots.convergence, point.history)
            figures.append(Figure(f"Convergence with {point.rows:,} rows", "", draw))
    rows = [[spell(figure) for figure in point.figures().values()] for point in points]
    return Section("Learning curve", reading, figures, list(points[0].figures()), rows)
