"""`densefit.search`: find good settings on validation data, then train with the best."""

from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from densefit import plots
from densefit.recipes import resolve, resolve_machine
from densefit.report.outcome import Figure, Section
from densefit.runs.folder import run_folder
from densefit.runs.sources import Sources
from densefit.runs.steps import announce, conclude, fit_and_keep
from densefit.settings.config import Config, make_config, spell
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.progress import progress_bar
from densefit.training.fit import NO_HOOKS, TrainedModel
from densefit.training.problem import Problem, prepare_with_validation
from densefit.tuning.results import write_section
from densefit.tuning.space import CheckedSpace, LogRange, Space, covers, default_space, split_space
from densefit.tuning.study import Study
from densefit.tuning.trial import Trial, run_trial
from densefit.tuning.workers import Workers, open_workers


@dataclass(frozen=True)
class SearchResult:
    model: TrainedModel  # Trained with the best trial's settings.
    best: Trial
    trials: list[Trial]


def search(
    data: Any,
    labels: Any = None,
    *,
    space: Space | None = None,
    trials: int = 20,
    sampler: Literal["tpe", "random"] = "tpe",
    prune: bool = True,
    cluster: str | None = None,
    validation_data: Any = None,
    test: Any = None,
    config: Config | PathLike | None = None,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    report: bool = True,
    progress: bool = True,
    **settings: Any,
) -> SearchResult:
    """Run trials until there are `trials` of them, counting those already stored in `out`.

    `space` maps settings to a `Range`, a `LogRange`, a list or a constant. The other arguments
    are those of `densefit.train`.
    """
    if trials < 1 or sampler not in ("tpe", "random"):
        raise DensefitError("a search needs at least one trial, and the sampler tpe or random")
    varied, constants = split_space(space or {})
    base = make_config(config, **settings | constants)
    machine = resolve_machine(base)
    problem = prepare_with_validation(Sources(data, labels, validation_data, test).read(base), base)
    announce(problem.notes, progress)
    recipe = resolve(machine, problem, None)
    varied = varied or default_space(base, recipe, problem)
    if not varied:
        raise DensefitError("every setting that a search varies is fixed; name some with --vary")

    study = Study(varied, base, problem.fingerprint)
    # The same command finds the same folder, and so carries on.
    out = Path("runs", f"{problem.name}-search-{study.short_name}") if out is True else out
    with run_folder(out, problem.name) as folder:
        if folder:
            study.keep_in(folder, overwrite)
        study.start_sampling(sampler, machine.seed)
        # The recipe's own choice goes first, so that a search ends no worse than no search.
        own = {name: getattr(recipe, name) for name in varied}
        is_due = not space and not study.trials and covers(varied, own)
        with open_workers(problem, trials - len(study.trials), base.threads, cluster) as workers:
            _run_trials(study, trials, [own] * is_due, base, prune, workers, progress)
        return _conclude(study, problem, folder, report, progress)


def _run_trials(
    study: Study,
    total: int,
    queued: list[dict[str, Any]],
    base: Config,
    prune: bool,
    workers: Workers,
    progress: bool,
) -> None:
    running: set[Future] = set()
    with progress_bar("Searching", progress) as show:
        while len(study.trials) < total:
            for _ in range(min(workers.slots(), total - len(study.trials)) - len(running)):
                settings = queued.pop() if queued else study.draw()
                running.add(
                    workers.submit(run_trial, base, settings, study.pruning_bars() if prune else ())
                )
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                study.add(trial := future.result())
                score = trial.state if trial.loss is None else f"validation loss {trial.loss:.4f}"
                announce([f"Trial {len(study.trials)}: {score}; {describe_settings(trial)}"], False)
                show(len(study.trials) / total, f"{len(study.trials)} of {total} trials")


def describe_settings(trial: Trial) -> str:
    return ", ".join(f"{name}={spell(value)}" for name, value in trial.settings.items())


def _conclude(
    study: Study, problem: Problem, folder: Path | None, report: bool, progress: bool
) -> SearchResult:
    best = study.best()
    assert best.config
    model = fit_and_keep(problem, best.config, NO_HOOKS, folder, progress)
    section = _section(study.space, study.trials, best)
    conclude(model, problem, folder, report, section)
    if folder:
        write_section(folder, "search", section)
    return SearchResult(model, best, study.trials)


def _section(space: CheckedSpace, trials: list[Trial], best: Trial) -> Section:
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
        ["trial", "state", "validation_loss", "validation_accuracy", *space],
        [
            [
                number,
                t.state,
                *map(spell, (t.loss, t.accuracy, *(t.settings[name] for name in space))),
            ]
            for number, t in ranked
        ],
    )
