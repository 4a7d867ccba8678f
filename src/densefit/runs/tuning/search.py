"""`densefit.search`: a hyperparameter search on validation data, then a final fit with the best."""

import glob
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal, Unpack

import msgspec
import optuna

from densefit import plots
from densefit.data.raw_dataset import RawDataset
from densefit.model.settings import keywords
from densefit.model.settings.config import Config, make_config, spell
from densefit.report.commands import describe_reuse
from densefit.report.parts import Figure, Section
from densefit.report.rendering import write_section
from densefit.runs.folder import Destination
from densefit.runs.progress import announce
from densefit.runs.train import conclude, fit_with_progress, read_settings
from densefit.runs.tuning.nested_validation import on_reserved_rows, reserve_rows
from densefit.runs.tuning.space import (
    LogRange,
    Space,
    ValidatedSpace,
    covers,
    default_space,
    split_space,
)
from densefit.runs.tuning.study import Study
from densefit.runs.tuning.study_file import (
    SearchDefinition,
    as_in_format_1,
    began_in_format_1,
    migrate_study,
    read_study,
    resumable_definition,
    settings_to_retry,
)
from densefit.runs.tuning.trial import Trial, TrialSettings, run_trial
from densefit.runs.user_data import UserData
from densefit.support.errors import DensefitError, counted
from densefit.support.files import PathLike
from densefit.support.formatting import format_number
from densefit.support.notices import Notes
from densefit.support.progress import progress_bar
from densefit.tasks.metrics import title_of
from densefit.training.checkpoint import CHECKPOINT_FILE
from densefit.training.recipes import make_plan
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.prepare import prepare_with_validation
from densefit.training.trained_model import TrainedModel
from densefit.training.workers import WorkerContext, Workers, open_workers


@dataclass(frozen=True)
class SearchResult:
    """What `densefit.search` returns.

    Attributes:
        model: A model that was trained with the best trial's settings.
        best: The trial with the best `metric`, or without one the lowest validation loss.
        trials: Every trial. Each has its `settings`, its validation `loss` and `score`, and a
            `state` of "complete", "pruned", "diverged" or "failed".
    """

    model: TrainedModel
    best: Trial
    trials: list[Trial]


def search(
    data: object,
    labels: object = None,
    *,
    space: Space | None = None,
    trials: int = 20,
    sampler: Literal["tpe", "random"] = "tpe",
    prune: bool = True,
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
    **given: Unpack[keywords.Settings],
) -> SearchResult:
    """Search for good settings, and then train a model with the best ones.

    ```python
    space = {"learning_rate": densefit.LogRange(1e-3, 0.1), "hidden": [(64,), (128, 128)]}
    result = densefit.search("digits", space=space, trials=10)
    ```

    The arguments that are not listed here are those of `densefit.train`.

    Args:
        space: For each setting, a `Range`, a `LogRange`, a list of choices or a constant. The
            default has the settings that usually matter.
        trials: The total number of trials, including those that are already stored in `out`.
        sampler: Whether Optuna's TPE sampler draws the trials, or chance alone.
        prune: Whether to stop trials that fall behind.
    """
    if trials < 1 or sampler not in ("tpe", "random"):
        raise DensefitError("a search needs at least one trial, and the sampler tpe or random")
    varied, constants = split_space(space or {})
    base, custom = read_settings(config, {**given, "cv": cv, **constants})
    if "refit" in varied and not (base.folds or base.has_user_folds):
        # Only a single network can be refitted.
        base = msgspec.structs.replace(base, folds=1)
    user_data = UserData(data, labels, validation_data, test, sample_weight, groups, cv)
    raw = user_data.read(base)
    dataset, definition, out = _find_study(raw, user_data, base, varied, out, overwrite)
    for_trials, reserved = reserve_rows(dataset, raw, definition.base)
    notes = Notes(dataset.notes)
    if reserved:
        scope = f"{counted(len(reserved), 'row')} that no trial was trained or ranked on"
        notes.tell(f"The validation figures are for {scope}")
    else:
        scope = (
            "your folds, which also choose the best trial and so flatter it; a test set does not"
        )
        notes.warn(f"The validation figures are for {scope}")
    announce(notes, progress)

    stored = read_study(Path(out)) if out and not overwrite else None
    may_replace = stored.may_replace if stored else lambda _path: False
    destination = Destination(out, overwrite, user_data.paths, config, may_replace)
    destination.refuse_if_taken()
    with destination.open(dataset.name) as folder:
        if folder:
            # Delete the checkpoint of any run that --overwrite replaced, since resuming that run
            # would write over this search.
            (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
            if stored:
                stored = migrate_study(stored, definition, folder)
        study = Study(definition, stored, folder, sampler)
        # Trials of an older format count towards the total but cannot win, so at least one new
        # trial always runs.
        total = max(1, trials - len(study.earlier))
        queued = _first_settings(study, dataset, is_default_space=not space)
        context = WorkerContext(for_trials, custom)
        jobs = total - len(study.trials)
        with open_workers(context, jobs, base.threads, cluster) as workers:
            _run_trials(study, total, queued, prune, workers, progress)
        best = study.best()
        model = fit_with_progress(dataset, _final_config(definition.base, best), custom, progress)
        if reserved:
            model.validation_results = on_reserved_rows(model.validation_results, reserved)
        section = _section(study, scope, dataset.task.metric or dataset.task.score_name)
        if folder:
            sentence, command = describe_reuse(folder, data)
            section = section._replace(text=f"{section.text} {sentence}", command=command)
        with study.writing_results():
            conclude(model, dataset, folder, report, section)
            if folder:
                write_section(folder, "search", section)
    return SearchResult(model, best, [*study.earlier, *study.trials])


def _find_study(
    raw: RawDataset,
    user_data: UserData,
    base: Config,
    varied: ValidatedSpace,
    out: PathLike | bool | None,
    overwrite: bool,
) -> tuple[Dataset, SearchDefinition, PathLike | None]:
    """Prepare the dataset, and return it with the search's definition and output folder.

    If `out` holds a study that this search can resume, that study's definition and folder are used.
    With `out=True`, all default folders for this data are candidates, so that repeating a command
    resumes it.
    """

    @cache
    def prepared(is_format_1: bool) -> tuple[Dataset, SearchDefinition]:
        settings = as_in_format_1(base) if is_format_1 else base
        dataset = prepare_with_validation(raw, settings, user_data.validation, user_data.test)
        space = varied or default_space(
            settings, make_plan(settings, dataset.without_given_rows()).first, dataset
        )
        if not space:
            raise DensefitError(
                "every setting that a search varies is fixed; name some with --vary"
            )
        return dataset, SearchDefinition(space, settings, dataset.fingerprint)

    found = []
    folders = [] if overwrite else _folders_to_resume(out, raw.name)
    for folder in folders:
        with suppress(DensefitError):  # A folder that cannot be read holds no study to resume.
            stored = read_study(folder)
            if not stored:
                continue
            dataset, wanted = prepared(began_in_format_1(stored, base))
            definition = resumable_definition(stored, wanted, is_default_space=not varied)
            if definition and stored.definition["data"] == dataset.fingerprint:
                return dataset, definition, folder
            if definition:
                found.append((dataset, definition, folder))
    if found:  # An older study is recognised without its data.
        return found[0]

    dataset, definition = prepared(False)
    if out is True:
        return dataset, definition, Path("runs", f"{dataset.name}-search-{definition.short_name}")
    return dataset, definition, out or None


def _folders_to_resume(out: PathLike | bool | None, data_name: str) -> list[Path]:
    if out is True:
        return sorted(Path("runs").glob(f"{glob.escape(data_name)}-search-*"))
    return [Path(out)] if out else []


def _first_settings(study: Study, dataset: Dataset, is_default_space: bool) -> list[TrialSettings]:
    """The settings to try before sampling: an older study's best, and the recipe's defaults."""
    space = study.definition.space
    first = settings_to_retry(study.earlier)
    if is_default_space:
        config = make_plan(study.definition.base, dataset.without_given_rows()).config
        defaults = {name: getattr(config, name) for name in space}
        if covers(space, defaults) and defaults not in first:
            first.append(defaults)
    return first[len(study.trials) :]


def _final_config(base: Config, best: Trial) -> Config:
    """The config for the final fit: the winner's settings, thread count and engine.

    Everything else stays open, so that the recipe resolves it again for the full dataset.
    """
    assert best.config
    config = make_config(base, **best.settings)
    threads = config.threads or best.config.threads
    return msgspec.structs.replace(config, threads=threads, backend=best.config.backend)


def _run_trials(
    study: Study,
    total: int,
    queued: list[TrialSettings],
    prune: bool,
    workers: Workers,
    progress: bool,
) -> None:
    """Keep the workers busy until the study has `total` trials, starting with those `queued`."""
    running: dict[Future[Trial], optuna.Trial] = {}
    with progress_bar("Searching", progress) as show:
        while len(study.trials) < total:
            # A trial is pruned by comparison with these, so none is if the list is empty.
            completed = study.completed if prune else []
            wanted = min(workers.slots(), total - len(study.trials))
            while len(running) < wanted:
                started, settings = study.ask(queued.pop(0) if queued else None)
                job = workers.submit(run_trial, study.definition.base, settings, completed)
                running[job] = started
            for job in wait(running, return_when=FIRST_COMPLETED).done:
                trial = job.result()
                study.add(running.pop(job), trial)
                _log_trial(len(study.earlier) + len(study.trials), trial, study.definition.base)
                show(len(study.trials) / total, f"{len(study.trials)} of {total} trials")


def _log_trial(number: int, trial: Trial, base: Config) -> None:
    result = trial.state if trial.loss is None else f"validation loss {trial.loss:.4f}"
    if base.metric and trial.score is not None:
        result = f"validation {title_of(base.metric)} {format_number(trial.score)}"
    announce(Notes().detail(f"Trial {number}: {result}; {describe_settings(trial)}"), False)


def describe_settings(trial: Trial) -> str:
    return ", ".join(f"{name}={spell(value)}" for name, value in trial.settings.items())


def _section(study: Study, scope: str, score_name: str) -> Section:
    """The report's section on the search: a plot for each setting, and the trials in rank order."""
    space = study.definition.space
    text = (
        f"The search ran {counted(len(study.trials), 'trial')}, each with other settings. The best "
        f"has {describe_settings(study.best())}. Its figures in this section flatter it, since "
        f"they chose it. In the other sections, the validation figures are for {scope}."
    )
    metric = study.definition.base.metric
    caption = "The star is the best trial. A cross is one that was stopped."
    if not metric:
        caption = f"Lower is better. {caption}"
    figures = []
    for name, values in space.items():
        is_log = isinstance(values, LogRange)
        draw = partial(plots.search_results, study.trials, name, log=is_log, metric=metric)
        figures.append(Figure(name, caption, draw))
    headings = ["trial", "state", "validation_loss", f"validation_{score_name}", *space]
    return Section("Search", text, figures, headings, _table_of_trials(study))


def _table_of_trials(study: Study) -> list[list[object]]:
    """The trials from best to worst, then those with no loss, and last an older study's."""

    def row(number: int, trial: Trial, state: str) -> list[object]:
        settings = [spell(trial.settings[name]) for name in study.definition.space]
        return [number, state, spell(trial.loss), spell(trial.score), *settings]

    numbered = list(enumerate(study.trials, start=len(study.earlier) + 1))
    numbered.sort(key=lambda pair: pair[1].rank)
    table = [row(number, trial, trial.state) for number, trial in numbered]
    for number, trial in enumerate(study.earlier, start=1):
        table.append(row(number, trial, f"{trial.state} on an earlier split"))
    return table
