"""`densefit.train`: from the user's data to a model, its metrics and a run folder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from densefit.recipes import resolve_machine
from densefit.runs.checkpoint import Checkpoint, load_checkpoint
from densefit.runs.folder import refuse_if_taken, run_folder
from densefit.runs.sources import Sources
from densefit.runs.steps import announce, conclude, fit_and_keep
from densefit.settings.config import Config, Resolved, make_config
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.training.clock import Clock
from densefit.training.feeder import Augment
from densefit.training.fit import Hooks, TrainedModel
from densefit.training.loop import LoopState
from densefit.training.monitor import Callback
from densefit.training.problem import Problem, prepare


def train(
    data: Any = None,
    labels: Any = None,
    *,
    validation_data: Any = None,
    test: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    config: Config | PathLike | None = None,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    resume: PathLike | None = None,
    report: bool = True,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    augment: Augment | None = None,
    **settings: Any,
) -> TrainedModel:
    """Train a classifier.

    `data` is a name, a path, a data frame, or inputs to go with `labels`. `validation_data`
    and `test` take the same, with arrays as a pair (inputs, labels). `settings` are the fields
    of `Config`, and override those of `config`; `initialiser` may also be a function.

    Nothing is written unless `out` names a run folder, or is True for a new one under runs/.
    `resume` carries on the run in a folder; only data that came from memory is passed again.
    """
    hooks = Hooks(None, augment, callbacks)
    if callable(settings.get("initialiser")):
        hooks = replace(hooks, initialiser=settings.pop("initialiser"))
    sources = Sources(data, labels, validation_data, test, sample_weight, groups)
    checkpoint = None
    if resume is None:
        own = {"initialiser": "custom"} if hooks.initialiser else {}
        config = make_config(config, **settings | own)
        refuse_if_taken(out, overwrite)
    else:
        if config or out or settings:
            raise DensefitError("a resumed run keeps its own settings and folder; give no others")
        checkpoint = load_checkpoint(Path(resume))
        config, out = checkpoint.config, resume
        sources = _resumed_sources(checkpoint, sources, hooks)

    resolve_machine(config)  # Refuses impossible settings before any long read.
    dataset = sources.read(config)
    state = checkpoint.loop if checkpoint else None
    clock = Clock(state.seconds if state else 0.0)
    problem = prepare(dataset, config)
    if checkpoint and checkpoint.fingerprint != problem.fingerprint:
        raise DensefitError(f"the data has changed since the run in {resume} was stopped")
    announce(problem.notes, progress)

    with run_folder(out, problem.name) as folder:
        if folder:
            hooks = replace(hooks, checkpoint=partial(_save, folder, sources, problem, hooks))
        model = fit_and_keep(problem, config, hooks, folder, progress, clock, state)
        conclude(model, problem, folder, report)
    return model


def _save(
    folder: Path,
    sources: Sources,
    problem: Problem,
    hooks: Hooks,
    config: Resolved,
    state: LoopState,
) -> None:
    augments = hooks.augment is not None
    Checkpoint(config, state, sources.locations(), problem.fingerprint, augments).save(folder)


def _resumed_sources(checkpoint: Checkpoint, given: Sources, hooks: Hooks) -> Sources:
    if checkpoint.has_own_augmentation != (hooks.augment is not None):
        raise DensefitError("resume with the same augment function that the run started with")
    if given.data is None and not checkpoint.locations:
        raise DensefitError("this run's data came from memory; pass it again, with resume=")
    again = {name: source for name, source in given._asdict().items() if source is not None}
    return Sources(**checkpoint.locations | again)
