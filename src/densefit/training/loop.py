"""The training loop. It hands the engine many steps at a time, and can be saved between calls."""

from collections.abc import Callable

import msgspec
import numpy as np

from densefit.engines.choice import engine_type
from densefit.engines.engine import StepRule
from densefit.model.settings.specs import TIMED_STAGES, Descent
from densefit.support.arrays import Array, map_arrays, map_values, to_numpy
from densefit.training.driver import Driver, Job, OptimiserState, Replay
from densefit.training.feeder import Feeder
from densefit.training.schedules import learning_rates, progress_at
from densefit.training.shards import ShardFeeder
from densefit.training.state import LoopState, Weights

_FEWEST_USEFUL_STEPS = 200


class Loop(Driver):
    def __init__(self, job: Job, spec: Descent) -> None:
        machine = job.spec.machine
        rule = StepRule(
            job.loss,
            spec.build_optimiser(),
            job.spec.cost.l2,
            spec.batch_size,
            machine.device,
            job.bounds,
            machine.precision,
        )
        engine = engine_type(machine.backend, machine.device)(job.network.state, rule, job.pool)
        super().__init__(job, engine)
        self.spec, self.feeder = spec, (ShardFeeder if job.stored else Feeder)(job, spec, engine)
        self.earlier_steps = 0  # That the optimiser took before this loop.
        self.step = 0
        self.records: list[Array] = []  # Of the steps since the last evaluation.
        total = spec.steps or (spec.epochs or 0) * self.feeder.steps_per_epoch
        self.stages = list(spec.stages or ([total] if total else []))
        self.stage_count = len(self.stages) or TIMED_STAGES
        self._timings: list[tuple[int, float]] = []
        work = spec.batch_size * engine.network.architecture.weights_per_row
        size = spec.batch_size * job.features.width
        self._longest_run = max(1, int(min(engine.run_size / size, engine.run_work / work)))

    @property
    def progress(self) -> float:
        return float(progress_at(np.array(self.step), self.stages, self.stage_count))

    def run(self, carry_on: Callable[[], bool]) -> None:
        while not self.finished:
            self.advance()
            if not carry_on():
                break

    def advance(self) -> None:
        """Train up to the next evaluation or stage, or for as many steps as one call can hold."""
        if self.step == sum(self.stages):
            steps_in_stage = self._steps_that_fit()
            self.stages.append(steps_in_stage)
        every = self.spec.check_every
        ends = np.cumsum(self.stages)
        next_stop = min(int(ends[ends > self.step][0]), (self.step // every + 1) * every)
        most = min(self._longest_run, self.feeder.steps_at_hand(self.step))
        steps = np.arange(self.step, min(next_stop, self.step + most))
        progress = progress_at(steps + 0.5, self.stages, self.stage_count)
        rates = learning_rates(self.spec, progress, steps // self.feeder.steps_per_epoch)
        self.records.append(self._train(rates))
        self.step += len(steps)

        self.finished = len(self.stages) == self.stage_count and self.step == sum(self.stages)
        if self.finished or self.step % every == 0:
            records, self.records = np.concatenate([to_numpy(each) for each in self.records]), []
            epoch, seconds = self.step / self.feeder.steps_per_epoch, self.job.clock.seconds
            self.finished |= self.monitor.evaluate(
                records, self.step, epoch, float(rates[-1]), seconds
            )

    def replay(self) -> Replay:
        if not (self.spec.stages or self.spec.time):
            return Replay()
        unreached = self.stages[-1:] * (self.stage_count - len(self.stages))
        return Replay(tuple(self.stages + unreached))

    @property
    def optimiser_state(self) -> OptimiserState:
        return OptimiserState(to_numpy(self.engine.optimiser_state), self.earlier_steps + self.step)

    @optimiser_state.setter
    def optimiser_state(self, state: OptimiserState) -> None:
        self.engine.optimiser_state[...] = self.engine.put(state.values)
        self.earlier_steps = state.steps

    def state(self) -> LoopState:
        network, findings = self.engine.network, self.monitor.findings
        findings = msgspec.structs.replace(findings, history=list(findings.history))
        seconds, stages = self.job.clock.seconds, list(self.stages)
        if self.finished:
            findings.latest, findings.best = self.monitor.chosen(), None
            return map_arrays(to_numpy, LoopState(self.step, True, stages, seconds, findings))
        moving = (
            Weights(network.parameters, network.statistics),
            self.engine.optimiser_state,
            tuple(self.records),
        )
        copies = map_arrays(lambda array: to_numpy(array).copy(), moving)
        return LoopState(self.step, False, stages, seconds, map_arrays(to_numpy, findings), *copies)

    def restore(self, state: LoopState) -> None:
        state = map_values(self.engine.put, state)
        self.step, self.stages, self.records = state.step, state.stages, list(state.records)
        self.finished, self.monitor.findings = state.finished, state.findings
        if state.network:
            self.engine.network.parameters[...] = state.network.parameters
            self.engine.network.statistics[...] = state.network.statistics
            self.engine.optimiser_state[...] = state.optimiser

    def _train(self, rates: np.ndarray) -> Array:
        batches = self.feeder.batches(self.step, len(rates))
        dropout_seed = (self.job.spec.seed * 1_000_003 + self.step) % 2**62
        return self.engine.train(batches, rates, self.earlier_steps + self.step, dropout_seed)

    def _steps_that_fit(self) -> int:
        """Share the time left equally among the stages left, at the recent speed."""
        self.engine.wait()
        self._timings.append((self.step, self.job.clock.seconds))
        (then_step, then), (_, now) = self._timings[-4:][0], self._timings[-1]
        pace = (now - then) / (self.step - then_step) if self.step > then_step else self._probe()
        # The last evaluation scores the validation rows, and then every view of them is scored.
        guess = 0.7 * pace * len(self.monitor.validation or ()) / self.spec.batch_size
        closing = (1 + self.job.spec.views) * (self.monitor.scoring_seconds or guess)
        steps_left = (self.job.deadline - self.job.clock.seconds - closing) / pace
        # A run that is a little late is of more use than one that ends on time untrained.
        least = min(_FEWEST_USEFUL_STEPS, self.job.spec.least_seconds / pace) / self.stage_count
        return max(1, round(least), round(steps_left / (self.stage_count - len(self.stages))))

    def _probe(self) -> float:
        """Time a step that is then undone."""
        state, seconds = self.state(), []
        for _ in range(2):
            start = self.job.clock.seconds
            self._train(np.zeros(1))
            self.engine.wait()
            seconds.append(self.job.clock.seconds - start)
        self.restore(state)
        return min(seconds)
