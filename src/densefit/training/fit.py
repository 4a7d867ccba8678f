"""One training run in memory: resolve the settings, run the loop, calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from densefit.backends.choice import ready_engine
from densefit.model.model import Model, ModelRecord
from densefit.model.scorer import Features
from densefit.net.initialisers import Initialiser
from densefit.recipes import resolve, resolve_machine
from densefit.settings.config import Config, Resolved
from densefit.support.arrays import map_arrays, to_numpy
from densefit.support.errors import DensefitError
from densefit.support.progress import ShowProgress
from densefit.support.team import assemble_team
from densefit.training import assembly, lbfgs
from densefit.training.clock import Clock, deferred_signals
from densefit.training.feeder import Augment, Feeder
from densefit.training.history import Check
from densefit.training.loop import Loop, LoopState
from densefit.training.monitor import Callback, Monitor
from densefit.training.problem import Problem


class TrainedModel(Model):
    """A model together with how it was trained."""

    def __init__(
        self,
        record: ModelRecord,
        config: Config,
        history: list[Check],
        seconds: float,
        before_refit: "TrainedModel | None" = None,
    ) -> None:
        super().__init__(record)
        self._before_refit = before_refit
        self.config = config
        self.history = history
        self.seconds = seconds  # What counts against a time budget.
        self.metrics: dict[str, Any] = {}  # `densefit.train` fills in these two.
        self.folder: Path | None = None

    @property
    def validated(self) -> "TrainedModel":
        """The model to score validation rows with: after a refit, the one that never saw them."""
        return self._before_refit or self


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training. `model` is the best so far."""

    def __init__(self, model: TrainedModel, signal_number: int) -> None:
        super().__init__("training was interrupted")
        self.model, self.signal_number = model, signal_number


@dataclass(frozen=True)
class Hooks:
    """Functions that take part in a run. They cannot be stored, unlike settings."""

    initialiser: Initialiser | None = None
    augment: Augment | None = None
    callbacks: Sequence[Callback] = ()
    resolved: Callable[[Resolved], object] = lambda config: None
    progress: ShowProgress = lambda done, status: None
    checkpoint: Callable[[Resolved, LoopState], object] | None = None


NO_HOOKS = Hooks()


def fit(
    problem: Problem,
    config: Config,
    hooks: Hooks = NO_HOOKS,
    clock: Clock | None = None,
    resume: LoopState | None = None,
) -> TrainedModel:
    clock, settings = clock or Clock(), resolve_machine(config)
    hooks.progress(0.0, "loading the kernels; the very first run compiles them")
    with clock.paused():
        engine_type = ready_engine(settings.backend, settings.device)
    with assemble_team(settings.threads) as team:
        speed = settings.time and engine_type.work_rate(team, settings.device)
        work = speed and speed * max(settings.time - clock.seconds, 0.01)
        settings = resolve(settings, problem, work)
        hooks.resolved(settings)
        features = assembly.fit_features(settings, problem)
        network = assembly.build_network(settings, problem, features, hooks.initialiser)
        engine = engine_type(network.state, assembly.step_rule(settings), team)
        problem = problem.weighted(settings.class_weight)
        monitor = Monitor(settings, engine, features, problem.validation, hooks.callbacks)
        feeder = Feeder(problem.train, features, settings, engine, hooks.augment)
        loop = Loop(settings, engine, feeder, monitor, clock)
        with deferred_signals() as signals:
            if settings.optimiser == "lbfgs":
                settings = _run_lbfgs(loop, hooks, signals)
            else:
                settings = _run(loop, hooks, signals, resume)
        record = _finish(problem, settings, features, monitor)
    model = TrainedModel(record, settings, monitor.findings.history, clock.seconds)
    if signals:
        raise Interrupted(model, signals[0])
    return model


def _run(loop: Loop, hooks: Hooks, signals: list[int], resume: LoopState | None) -> Resolved:
    if resume:
        loop.restore(resume)
    config, saved_at = loop.config, loop.clock.seconds
    while not loop.finished and not signals:
        loop.advance()
        hooks.progress(loop.progress, _status(loop.monitor.findings.history))
        is_due = loop.clock.seconds - saved_at >= config.checkpoint_every
        if hooks.checkpoint and is_due and not loop.finished:
            hooks.checkpoint(config, loop.state())
            saved_at = loop.clock.seconds
    if loop.monitor.was_told_to_stop:
        config = msgspec.structs.replace(config, refit=False)
    if hooks.checkpoint and (signals or config.refit):  # A stopped refit starts again from here.
        hooks.checkpoint(config, loop.state())
    return msgspec.structs.replace(config, **loop.resolved_length())


def _run_lbfgs(loop: Loop, hooks: Hooks, signals: list[int]) -> Resolved:
    """SciPy keeps its state to itself, so a resumed run starts over, to the same end."""
    if hooks.augment:
        raise DensefitError("L-BFGS needs a fixed cost, so no dropout or augmentation")
    start = loop.state()

    def carry_on(done: float) -> bool:
        hooks.progress(done, _status(loop.monitor.findings.history))
        return not signals

    iterations = lbfgs.minimise(loop.config, loop.feeder.part, loop.monitor, loop.clock, carry_on)
    if signals and hooks.checkpoint:
        hooks.checkpoint(loop.config, start)
    return msgspec.structs.replace(loop.config, time=None, epochs=loop.config.epochs or iterations)


def _finish(
    problem: Problem, config: Resolved, features: Features, monitor: Monitor
) -> ModelRecord:
    state, views = monitor.chosen_state(), assembly.prediction_views(config, problem)
    temperature = monitor.validate(state, views)[1] if config.calibrate else 1.0
    network = map_arrays(to_numpy, state)
    return ModelRecord(
        problem.form, features, network, problem.classes, config.output, views, temperature
    )


def _status(history: list[Check]) -> str:
    if not history:
        return ""
    accuracy = history[-1].validation_accuracy
    status = f"epoch {history[-1].epoch:.0f}, loss {history[-1].training_loss:.3f}"
    return status if accuracy is None else f"{status}, validation {accuracy:.1%}"
