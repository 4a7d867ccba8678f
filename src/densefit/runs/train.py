"""A whole training run, from top to bottom.

    train       1. Read the data.
                2. Prepare it: encode the rows, and divide them into folds.
    fit         3. Choose the specs, which are the settings of each kind of member.
                4. Try the specs, and train a member on each fold for the useful ones.
                5. Weigh the specs by their validation rows.
                6. Calibrate on those rows, and finalise the model.
    conclude    7. Score the model.
                8. Write it, with its metrics and its report.

`search` and `curve` go through these functions too, and the scikit-learn estimators through `fit`.
How the reported score is kept honest is explained in training/out_of_fold.py.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from densefit.engines.choice import engine_type
from densefit.features.rows import Rows
from densefit.model.provenance import Provenance
from densefit.model.settings.config import Config, make_config
from densefit.model.settings.keywords import Settings
from densefit.net import Block
from densefit.report.outcome import Outcome
from densefit.report.parts import Section
from densefit.runs.folder import REPORT_FILE, Destination, write_metrics, write_model
from densefit.runs.progress import ProgressDisplay, announce
from densefit.runs.resume import can_carry_on, checkpoint_writer, resumed_data
from densefit.runs.user_data import UserData
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.notices import log, notify
from densefit.support.progress import progress_bar
from densefit.support.thread_pool import open_thread_pool
from densefit.training.checkpoint import CheckpointWriter, load_checkpoint
from densefit.training.clock import Clock
from densefit.training.ensemble import (
    config_to_repeat,
    refit,
    train_on_folds,
    train_on_harder_folds,
)
from densefit.training.final_model import finalise_model
from densefit.training.hooks import Augment, Callback, CustomComponents
from densefit.training.importances import lazy_importances
from densefit.training.out_of_fold import OutOfFold
from densefit.training.recipes import choose_machine, make_plan
from densefit.training.selection import members_by_fold, weigh_for_later_rows, weigh_specs
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.prepare import prepare
from densefit.training.supervision import Observer, Supervisor
from densefit.training.trained_model import Interrupted, TrainedModel, UnreachableError
from densefit.training.trainer import open_trainer
from densefit.training.validation import (
    calibrate,
    in_reported_order,
    interval_notices,
    validate_on_folds,
    validate_on_given_rows,
    validate_on_harder_folds,
)
from densefit.training.warming import affordable_work, import_libraries, warm_up

# Scoring every training row from every view could take longer than training did.
_MOST_TRAINING_VIEWS = 20_000
_MOST_TRAINING_OUTPUTS = 5_000_000


def train(
    data: object = None,
    labels: object = None,
    *,
    validation_data: object = None,
    test: object = None,
    sample_weight: object = None,
    groups: object = None,
    cv: object = None,
    config: Config | PathLike | None = None,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    resume: PathLike | None = None,
    report: bool | None = None,
    progress: bool = True,
    cluster: str | None = None,
    callbacks: Sequence[Callback] = (),
    augment: Augment | None = None,
    blocks: Sequence[Block] | None = None,
    **keywords: Unpack[Settings],
) -> TrainedModel:
    """Train a model of classes, numbers or sets of labels.

    densefit reads the data, holds rows out for validation, chooses the settings that are left open,
    trains the networks and calibrates their answers.

    ```python
    model = densefit.train("penguins.csv", target="species")
    print(model.metrics["validation"]["accuracy"])
    model.save("penguins.safetensors")
    ```

    Args:
        data: A data set's name, a path, a database's URL, a data frame, or inputs for `labels`.
        labels: What to predict for each row, if `data` does not hold it.
        validation_data: Rows that score and calibrate the model. Any folds of `data` still stop
            and weigh its networks. They come in the same forms, with arrays as a pair (inputs,
            labels).
        test: Rows to score the finished model on, in the same forms.
        sample_weight: A weight for each row. A row of weight k counts as k rows.
        groups: A value for each row. Rows that share one stay on one side of every split.
        cv: Your own folds, as scikit-learn takes them: a number, a splitter, or pairs of (train,
            test) positions in `data`. A splitter gets the `groups`. In a table, `fold_column` can
            name a column of folds instead.
        config: A `Config` or a TOML file. Any `keywords` override it.
        out: A run folder to write, or True for a new one under `runs/`. Without it, nothing is
            written.
        overwrite: Whether to replace a run that `out` already holds.
        resume: The folder of an interrupted run to carry on. Pass again only data that came from
            memory, any splitter, and any code of your own.
        report: False leaves the HTML report out of the run folder.
        progress: Whether to show a summary and a progress bar, in a terminal or a notebook.
        cluster: The address of a Dask scheduler, whose workers then train a table's networks.
        callbacks: Functions of `(entry, network)`, which are called at each evaluation with its
            entry in the history. Training ends if one returns True.
        augment: A function of `(rows, random)` that returns altered rows to train on.
        blocks: Your own hidden layers, written against `densefit.net`.
        **keywords: Any field of `Config`, such as `target`, `time` or `hidden`. `initialiser`,
            `activation` and `loss` may also be your own code.

    Returns:
        The trained model.

    Raises:
        DensefitError: The data or the settings cannot be used.
        DivergedError: The loss blew up.
        UnreachableError: No threshold meets `decide`. The error holds the model.
        Interrupted: Ctrl-C was pressed. The error holds the best model so far.
    """
    arguments = {**keywords, "callbacks": callbacks, "augment": augment, "blocks": blocks}
    user_data = UserData(data, labels, validation_data, test, sample_weight, groups, cv)
    if resume is None:
        checkpoint = None
        request, custom = read_settings(config, {**arguments, "cv": cv})
        destination = Destination(out, overwrite, user_data.paths, config)
    else:
        custom, settings = CustomComponents.from_arguments(arguments)
        if config or out or settings:
            raise DensefitError("a resumed run keeps its own settings and folder; give no others")
        checkpoint = load_checkpoint(Path(resume))
        user_data = resumed_data(checkpoint, user_data, custom)
        request = _checked(checkpoint.config, custom)
        destination = Destination(resume, True, user_data.paths)
    if report is None:
        report = checkpoint.setup.report if checkpoint else True
    destination.refuse_if_taken()

    # 1. Read the data. A time budget counts from the end of this step.
    raw = user_data.read(request, may_sample=True)
    if request.time:
        import_libraries(is_table=bool(raw.columns))
    clock = Clock(checkpoint.seconds if checkpoint else 0.0)

    # 2. Prepare it.
    dataset = prepare(raw, request, user_data.validation, user_data.test)
    del raw  # A table's cells take more room than its encoded rows.
    if checkpoint and not can_carry_on(checkpoint, dataset, resume):
        checkpoint = checkpoint.without_states()
        clock = Clock()
    announce(dataset.notes, progress)

    with destination.open(dataset.name) as folder:
        checkpoints = None
        if folder:
            checkpoints = checkpoint_writer(folder, user_data, dataset, custom, report, checkpoint)
        model = fit_with_progress(dataset, request, custom, progress, cluster, clock, checkpoints)
        conclude(model, dataset, folder, report)
    return model


def fit(
    dataset: Dataset,
    request: Config,
    custom: CustomComponents | None = None,
    observer: Observer | None = None,
    cluster: str | None = None,
    clock: Clock | None = None,
    checkpoints: CheckpointWriter | None = None,
) -> TrainedModel:
    """Train a model in memory, on a prepared dataset. `request` is what the user asked for.

    `cluster` is the address of a Dask scheduler, whose workers then train the members.
    """
    if custom is None:
        custom = CustomComponents()
    if observer is None:
        observer = Observer()
    if clock is None:
        clock = Clock()
    training = dataset.without_given_rows()
    if cluster and len(training.folds) == 1:
        notify("A cluster trains folds side by side. This run has none, so it trains here")
        cluster = None
    request = custom.applied_to(request)
    machine = choose_machine(request, training)
    observer.progressed(0.0, "loading the engine")
    with clock.paused():
        engine = engine_type(machine.backend, machine.device)

    with open_thread_pool(machine.threads) as pool, engine.running(pool):
        # 3. Choose the specs. A time budget decides how large and how long they may be.
        work = None
        if request.time:
            work = affordable_work(engine, machine.device, training, pool, clock, request.time)
        plan = make_plan(request, training, work)
        with clock.paused():
            warm_up(engine, plan.specs, training, custom, pool)
        observer.planned(plan.config)

        supervisor = Supervisor(plan.config, observer, clock, checkpoints)
        with open_trainer(plan, training, custom, supervisor, pool, cluster) as trainer:
            # 4. Train the members.
            specs_tried = train_on_folds(trainer)

            # 5. Weigh the specs. The chosen ones also face any harder test that the audit found.
            weights = weigh_specs(trainer)
            harder_outputs = train_on_harder_folds(trainer, weights)
            if harder_outputs:
                weights = weigh_for_later_rows(trainer, weights, harder_outputs)
            members = members_by_fold(trainer, weights.saved)
            if refitted := refit(trainer):
                members = [(refitted,)]

    # 6. Calibrate on the validation rows, and finalise the model.
    task = dataset.task
    on_folds = validate_on_folds(trainer, weights)
    validations: tuple[OutOfFold, ...] = ()
    if on_folds:
        usual = on_folds
        if dataset.given:
            usual = validate_on_given_rows(trainer, dataset.given, members, on_folds)
        harder = None
        if harder_outputs:
            harder = validate_on_harder_folds(trainer, weights, harder_outputs, usual)
        validations = in_reported_order(usual, harder)
        task = calibrate(dataset, usual, harder)
        notify(*interval_notices(task))
    predictor = finalise_model(trainer, dataset, task, members, on_folds)

    config = config_to_repeat(trainer, specs_tried)
    model = TrainedModel(predictor, config, trainer.first.history, clock.seconds, validations)
    model.provenance = Provenance.of(predictor, dataset.checksum, config.decide, config.positive)
    model.importances = lazy_importances(*model.independent_rows(dataset))
    if supervisor.signals:
        raise Interrupted(model, supervisor.signals[0])
    return model


def conclude(
    model: TrainedModel,
    dataset: Dataset,
    folder: Path | None,
    report: bool,
    section: Section | None = None,
) -> None:
    """Score the model, and write it to any folder. `section` is a further one for the report."""
    # 7. Score the model, at the threshold that the user asked for.
    unreachable = None
    try:
        model.predictor = model.predictor.decided(model.config.decide, None)
    except DensefitError as error:
        where = f" in {folder}" if folder else ""
        unreachable = f"{error}. The model{where} is whole, with no threshold"
    try:
        scored_rows = _score(model, dataset)
    finally:
        # 8. Write it. Its file holds the scores, but it must not be lost for want of them.
        if folder:
            write_model(folder, model)

    outcome = Outcome(model, dataset, scored_rows, has_report=bool(folder and report))
    model.metrics = outcome.metrics()
    model.conclusion = outcome.conclusion()
    if outcome.verdict.is_alarm:
        notify(outcome.verdict.text)
    model.keep_out_of_fold(dataset)
    if folder:
        model.metrics["importances"] = model.importances
        write_metrics(folder, model)
    if folder and report:
        from densefit.report.page import write_report

        write_report(folder / REPORT_FILE, outcome, section)
    if unreachable:
        raise UnreachableError(unreachable, model)


def read_settings(
    config: Config | PathLike | None, arguments: Mapping[str, object]
) -> tuple[Config, CustomComponents]:
    """What the user asked for, in a config and in keyword arguments, and their own code."""
    custom, settings = CustomComponents.from_arguments(arguments)
    request = make_config(config, **(settings | custom.settings))
    return _checked(request, custom), custom


def _checked(request: Config, custom: CustomComponents) -> Config:
    """Refuse what is impossible before any long read."""
    request = custom.applied_to(request)
    choose_machine(request)
    return request


def fit_with_progress(
    dataset: Dataset,
    request: Config,
    custom: CustomComponents,
    progress: bool,
    cluster: str | None = None,
    clock: Clock | None = None,
    checkpoints: CheckpointWriter | None = None,
) -> TrainedModel:
    """`fit` with a progress bar. After Ctrl-C, a run with checkpoints also keeps its best model."""
    try:
        with progress_bar("Training", progress) as show:
            display = ProgressDisplay(show, progress)
            return fit(dataset, request, custom, display, cluster, clock, checkpoints)
    except Interrupted as interruption:
        with suppress(DensefitError):  # So early, the demand may be out of reach.
            interruption.model = interruption.model.decided(request.decide)
        if checkpoints:
            folder = checkpoints.folder
            if checkpoints.setup.spares_model:
                kept = "left the earlier model in place"
            else:
                write_model(folder, interruption.model)
                kept = "kept the best model"
            log.warning("Stopped, and %s. Carry on: densefit train --resume %s", kept, folder)
        raise


def _score(model: TrainedModel, dataset: Dataset) -> dict[str, Rows]:
    """Fill in the model's evaluations and metrics, and return the rows behind each."""
    rows = {"train": training_sample(model, dataset.first_train)}
    model.evaluations = {"train": model.evaluate_rows(rows["train"])}
    if model.validation_result:
        rows["validation"] = model.validation_result.rows
        model.evaluations["validation"] = model.validate()
        if model.validation_result.kind == "user":
            model.fold_evaluations = model.validation_result.evaluate_folds(model.predictor.task)
    if dataset.test:
        rows["test"] = dataset.test
        model.evaluations["test"] = model.evaluate_rows(dataset.test)
    model.keep_scores(model.evaluations)
    return rows


def training_sample(model: TrainedModel, rows: Rows) -> Rows:
    """As many of these training rows as it is quick to score."""
    by_views = _MOST_TRAINING_VIEWS // len(model.predictor.views) // len(model.predictor.members)
    by_outputs = _MOST_TRAINING_OUTPUTS // model.predictor.task.width
    return rows.sample(min(by_views, by_outputs))
