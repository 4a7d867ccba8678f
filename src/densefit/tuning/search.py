"""`densefit.search`: find good settings on validation data, then train with the best."""

import glob
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import optuna

from densefit import plots
from densefit.data.dataset import Dataset
from densefit.problem.preparing import HeldOut, prepare_with_validation
from densefit.problem.problem import Problem
from densefit.recipes import resolve, resolve_machine
from densefit.report.outcome import Figure, Section
from densefit.runs.folder import Destination
from densefit.runs.sources import Sources
from densefit.runs.steps import announce, conclude, fit_with_progress
from densefit.settings.config import FORMAT_1_SETTINGS, Config, fill, make_config, spell
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.notices import Notes
from densefit.support.progress import progress_bar
from densefit.training.fit import TrainedModel
from densefit.training.hooks import Own
from densefit.tuning.results import write_section
from densefit.tuning.space import (
    CheckedSpace,
    LogRange,
    Space,
    covers,
    default_space,
    split_space,
    stored_space,
)
from densefit.tuning.study import Question, Study, read_study
from densefit.tuning.trial import Trial, run_trial
from densefit.tuning.workers import Workers, Workplace, open_workers


@dataclass(frozen=True)
class SearchResult:
    model: TrainedModel  # Trained with the best trial's settings.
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
    config: Config | PathLike | None = None,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    report: bool = True,
    progress: bool = True,
    **settings: object,
) -> SearchResult:
    """Run trials until there are `trials` of them, counting those already stored in `out`.

    `space` maps settings to a `Range`, a `LogRange`, a list or a constant. The other arguments
    are those of `densefit.train`.
    """
    if trials < 1 or sampler not in ("tpe", "random"):
        raise DensefitError("a search needs at least one trial, and the sampler tpe or random")
    varied, constants = split_space(space or {})
    own, settings = Own.part_from(settings | constants)
    base = own.settled(make_config(config, **settings | own.settings))
    base = fill(base, folds=1) if "refit" in varied else base
    resolve_machine(base)
    sources = Sources(data, labels, validation_data, test, sample_weight, groups)
    dataset = sources.read(base)
    problem, question, out = _find_study(dataset, sources.apart, base, varied, out, overwrite)
    announce(problem.notes, progress)

    stored = None if overwrite or not out else read_study(Path(out))
    destination = Destination(out, overwrite or bool(stored), sources.paths, config)
    destination.refuse_if_taken()
    with destination.open(problem.name) as folder:
        study = Study(question, stored, folder, sampler)
        # The recipe's own choice goes first, so that a search ends no worse than no search.
        recipe = resolve(resolve_machine(question.base), problem, None)
        first = {name: getattr(recipe, name) for name in question.space}
        queued = [first] * (not space and not study.trials and covers(question.space, first))
        jobs = trials - len(study.trials)
        with open_workers(Workplace(problem, own), jobs, base.threads, cluster) as workers:
            _run_trials(study, trials, queued, prune, workers, progress)
        best = study.best()
        assert best.config
        model = fit_with_progress(problem, best.config, own, progress)
        section = _section(question.space, study.trials, best, problem.target.score_name)
        conclude(model, problem, folder, report, section)
        if folder:
            write_section(folder, "search", section)
    return SearchResult(model, best, study.trials)


def _find_study(
    dataset: Dataset,
    apart: HeldOut,
    base: Config,
    varied: CheckedSpace,
    out: PathLike | bool | None,
    overwrite: bool,
) -> tuple[Problem, Question, PathLike | None]:
    """The same command finds the same folder, and so carries on."""

    def pose(settings: Config, space: CheckedSpace) -> tuple[Problem, Question]:
        problem = prepare_with_validation(dataset, settings, apart)
        space = space or default_space(
            settings, resolve(resolve_machine(settings), problem, None), problem
        )
        if not space:
            raise DensefitError(
                "every setting that a search varies is fixed; name some with --vary"
            )
        return problem, Question(space, settings, problem.fingerprint)

    folders = (
        sorted(Path("runs").glob(f"{glob.escape(dataset.name)}-search-*"))
        if out is True
        else [Path(out)]
        if out
        else []
    )
    # A study that began in format 1 goes on with that format's split, and with its default space.
    for folder in folders * (not overwrite):
        with suppress(DensefitError):
            asked = (read_study(folder) or {}).get("question", {})
            if FORMAT_1_SETTINGS.items() <= asked.get("settings", {}).items():
                space = varied or stored_space(asked["space"], asked["logarithmic"])
                problem, question = pose(fill(base, **FORMAT_1_SETTINGS), space)
                if question.content == asked:
                    return problem, question, folder
    problem, question = pose(base, varied)
    return (
        problem,
        question,
        Path("runs", f"{problem.name}-search-{question.short_name}")
        if out is True
        else out or None,
    )


def _run_trials(
    study: Study,
    total: int,
    queued: list[dict[str, object]],
    prune: bool,
    workers: Workers,
    progress: bool,
) -> None:
    running: dict[Future[Trial], optuna.Trial] = {}
    with progress_bar("Searching", progress) as show:
        while len(study.trials) < total:
            rivals = [trial for trial in study.trials if prune and trial.state == "complete"]
            for _ in range(min(workers.slots(), total - len(study.trials)) - len(running)):
                asked, settings = study.ask(queued.pop() if queued else None)
                running[workers.submit(run_trial, study.question.base, settings, rivals)] = asked
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                study.add(running.pop(future), trial := future.result())
                score = trial.state if trial.loss is None else f"validation loss {trial.loss:.4f}"
                announce(
                    Notes().tell(f"Trial {len(study.trials)}: {score}; {describe_settings(trial)}"),
                    False,
                )
                show(len(study.trials) / total, f"{len(study.trials)} of {total} trials")


def describe_settings(trial: Trial) -> str:
    return ", ".join(f"{name}={spell(value)}" for name, value in trial.settings.items())


def _section(space: CheckedSpace, trials: list[Trial], best: Trial, score_name: str) -> Section:
    ranked = sorted(
        enumerate(trials, start=1), key=lambda pair: (pair[1].loss is None, pair[1].loss or 0)
    )
    return Section(
        "Search",
        f"The best of {len(trials)} trials has {describe_settings(best)}. Trials are ranked by "
        "validation loss, so the winner's validation figures flatter it a little.",
        [
            Figure(
                name,
                "",
                partial(plots.search_results, trials, name, log=isinstance(values, LogRange)),
                (4.2, 3),
            )
            for name, values in space.items()
        ],
        ["trial", "state", "validation_loss", f"validation_{score_name}", *space],
        [
            [
                number,
                t.state,
                *map(spell, (t.loss, t.score, *(t.settings[name] for name in space))),
            ]
            for number, t in ranked
        ],
    )
