"""The training loop. It advances by runs of steps, and can be saved between any two."""

import msgspec
import numpy as np

from densefit.backends.engine import Engine
from densefit.net.network import NetworkState
from densefit.settings.config import Resolved
from densefit.support.arrays import Array, map_arrays, map_values, to_numpy
from densefit.training.clock import Clock
from densefit.training.feeder import Feeder
from densefit.training.monitor import Findings, Monitor
from densefit.training.schedules import TIMED_STAGES, learning_rates, progress_at


class LoopState(msgspec.Struct, frozen=True):
    step: int
    finished: bool
    stages: list[int]
    seconds: float
    network: NetworkState
    optimiser: np.ndarray
    records: tuple[np.ndarray, ...]
    findings: Findings


class Loop:
    def __init__(
        self,
        config: Resolved,
        engine: Engine,
        feeder: Feeder,
        monitor: Monitor,
        clock: Clock,
        earlier_steps: int = 0,
    ) -> None:
        self.config, self.engine, self.feeder, self.monitor = config, engine, feeder, monitor
        self.clock = clock
        self.earlier_steps = earlier_steps  # That the optimiser took before this loop.
        self.step = 0
        self.finished = False
        self.records: list[Array] = []  # Of the steps since the last check.
        total = config.steps or (config.epochs or 0) * feeder.steps_per_epoch
        self.stages = list(config.stages or ([total] if total else []))
        self.stage_count = len(self.stages) or TIMED_STAGES
        self._timings: list[tuple[int, float]] = []
        work = config.batch_size * engine.network.architecture.weight_count
        size = config.batch_size * feeder.features.width
        self._longest_run = max(1, int(min(engine.run_size / size, engine.run_work / work)))

    @property
    def progress(self) -> float:
        return float(progress_at(np.array(self.step), self.stages, self.stage_count))

    def advance(self) -> None:
        """Train up to the next check or stage, or as far as one run goes."""
        if self.step == sum(self.stages):
            steps_in_stage = self._steps_that_fit()
            self.stages.append(steps_in_stage)
        every = self.config.check_every
        ends = np.cumsum(self.stages)
        next_stop = min(int(ends[ends > self.step][0]), (self.step // every + 1) * every)
        steps = np.arange(self.step, min(next_stop, self.step + self._longest_run))
        progress = progress_at(steps + 0.5, self.stages, self.stage_count)
        rates = learning_rates(self.config, progress, steps // self.feeder.steps_per_epoch)
        self.records.append(self._train(rates))
        self.step += len(steps)

        self.finished = len(self.stages) == self.stage_count and self.step == sum(self.stages)
        if self.finished or self.step % every == 0:
            records, self.records = np.concatenate([to_numpy(each) for each in self.records]), []
            epoch = self.step / self.feeder.steps_per_epoch
            stop = self.monitor.check(
                records, self.step, epoch, float(rates[-1]), self.clock.seconds
            )
            self.finished |= stop

    def resolved_length(self) -> dict[str, object]:
        """The settings that make a rerun take the same steps at the same rates."""
        if self.config.stages or not self.config.time:
            return {}
        unreached = self.stages[-1:] * (self.stage_count - len(self.stages))
        return {"stages": tuple(self.stages + unreached)}

    def state(self) -> LoopState:
        engine, findings = self.engine, self.monitor.findings
        state = LoopState(
            self.step,
            self.finished,
            list(self.stages),
            self.clock.seconds,
            engine.network.state,
            engine.optimiser_state,
            tuple(self.records),
            msgspec.structs.replace(findings, history=list(findings.history)),
        )
        return map_arrays(lambda array: to_numpy(array).copy(), state)

    def restore(self, state: LoopState) -> None:
        state = map_values(self.engine.put, state)
        self.step, self.stages, self.records = state.step, state.stages, list(state.records)
        self.finished = state.finished
        self.engine.network.parameters[...] = state.network.parameters
        self.engine.network.statistics[...] = state.network.statistics
        self.engine.optimiser_state[...] = state.optimiser
        self.monitor.findings = state.findings

    def _train(self, rates: np.ndarray) -> Array:
        batches = self.feeder.batches(self.step, len(rates))
        dropout_seed = (self.config.seed * 1_000_003 + self.step) % 2**62
        return self.engine.train(batches, rates, self.earlier_steps + self.step, dropout_seed)

    def _steps_that_fit(self) -> int:
        """Share the time left equally among the stages left, at the recent speed."""
        self.engine.wait()
        self._timings.append((self.step, self.clock.seconds))
        (then_step, then), (_, now) = self._timings[-4:][0], self._timings[-1]
        pace = (now - then) / (self.step - then_step) if self.step > then_step else self._probe()
        # The last check scores the validation rows, and calibration does so from every view.
        guess = 0.7 * pace * len(self.monitor.validation or ()) / self.config.batch_size
        passes = 1 + self.config.views * self.config.calibrate
        closing = passes * (self.monitor.scoring_seconds or guess)
        steps_left = (self.config.time - self.clock.seconds - closing) / pace
        return max(1, round(steps_left / (self.stage_count - len(self.stages))))

    def _probe(self) -> float:
        """Time a step that is then undone."""
        state, seconds = self.state(), []
        for _ in range(2):
            start = self.clock.seconds
            self._train(np.zeros(1))
            self.engine.wait()
            seconds.append(self.clock.seconds - start)
        self.restore(state)
        return min(seconds)
