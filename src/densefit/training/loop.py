"""The training loop. It hands the engine many steps at a time, and can be saved between calls.

The schedule is cut into stages, each of which is an equal share of it. A run of fixed length has
one. A timed run decides the steps of each stage as it gets there, from its speed so far.
"""

from collections.abc import Callable
from itertools import accumulate

import msgspec
import numpy as np

from densefit.engines.choice import engine_type
from densefit.engines.engine import StepRule
from densefit.model.settings.specs import TIMED_STAGES, Spec
from densefit.support.arrays import Array, map_arrays, map_values, to_numpy
from densefit.training.driver import Driver, Job, OptimiserState
from densefit.training.feeder import feeder_for
from densefit.training.state import LoopState, Weights

_FEWEST_USEFUL_STEPS = 200
_RECENT_STAGES = 3  # A timed run's speed is measured over so many.
_SCORING_COST = 0.7  # A guess at the time to score a batch, as a share of that to train on it.


class Loop(Driver):
    def __init__(self, job: Job, optimiser: OptimiserState | None = None) -> None:
        spec = job.spec
        rule = StepRule(
            job.loss,
            spec.build_optimiser(),
            spec.l2,
            spec.batch_size,
            spec.device,
            job.bounds,
            spec.precision,
        )
        engine = engine_type(spec.backend, spec.device)(job.network.state, rule, job.pool)
        super().__init__(job, engine)
        self.feeder = feeder_for(job, engine)
        self.step = 0
        self.records: list[Array] = []  # Of the steps since the last evaluation.

        self.earlier_steps = 0  # That the optimiser took before this loop.
        if optimiser:
            engine.optimiser_state[...] = engine.put(optimiser.values)
            self.earlier_steps = optimiser.steps

        self.stages = _known_stages(spec, self.feeder.steps_per_epoch)
        self.stage_count = len(self.stages) if self.stages else TIMED_STAGES
        self._stage_starts: list[tuple[int, float]] = []  # The step and the time.

        step_work = spec.batch_size * engine.network.architecture.weights_per_row
        step_size = spec.batch_size * job.features.width
        most_steps = min(engine.run_size / step_size, engine.run_work / step_work)
        self._most_steps_per_call = max(1, int(most_steps))

    @property
    def progress(self) -> float:
        return float(self._progress_at(np.array(self.step)))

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
        steps = np.arange(self.step, self._next_pause())
        rates = self._learning_rates(steps)
        self.records.append(self._train(rates))
        self.step += len(steps)

        self.finished = len(self.stages) == self.stage_count and self.step == sum(self.stages)
        if self.finished or self.step % self.spec.check_every == 0:
            self._evaluate(float(rates[-1]))

    def _next_pause(self) -> int:
        """The step at which this call of the engine must end."""
        end_of_stage = next(end for end in accumulate(self.stages) if end > self.step)
        every = self.spec.check_every
        next_evaluation = (self.step // every + 1) * every
        most_steps = min(self._most_steps_per_call, self.feeder.steps_at_hand(self.step))
        return min(end_of_stage, next_evaluation, self.step + most_steps)

    def _progress_at(self, steps: np.ndarray) -> np.ndarray:
        """The share of the schedule that is done after so many steps."""
        if self.stage_count == 1:
            return steps / self.stages[0]
        boundaries = np.cumsum([0, *self.stages])
        shares = np.arange(len(boundaries)) / self.stage_count
        return np.interp(steps, boundaries, shares)

    def _learning_rates(self, steps: np.ndarray) -> np.ndarray:
        spec = self.spec
        if spec.schedule == "linear":
            progress = self._progress_at(steps + 0.5)
            rising = progress / max(spec.warm_up, 1e-12)
            falling = (1 - progress) / (1 - spec.warm_up)
            return spec.learning_rate * np.minimum(rising, falling)
        if spec.schedule == "decay":
            epochs_done = steps // self.feeder.steps_per_epoch
            return spec.learning_rate * spec.decay**epochs_done
        return np.full(len(steps), spec.learning_rate, np.float64)

    def _train(self, rates: np.ndarray) -> Array:
        """Take a step at each of these rates."""
        batches = self.feeder.batches(self.step, len(rates))
        dropout_seed = (self.spec.seed * 1_000_003 + self.step) % 2**62
        return self.engine.train(batches, rates, self.earlier_steps + self.step, dropout_seed)

    def _evaluate(self, rate: float) -> None:
        records = np.concatenate([to_numpy(record) for record in self.records])
        self.records = []
        epoch = self.step / self.feeder.steps_per_epoch
        if self.monitor.evaluate(records, self.step, epoch, rate, self.job.clock.seconds):
            self.finished = True

    def _steps_that_fit(self) -> int:
        """Share the time left equally among the stages left, at the recent speed."""
        step_seconds = self._seconds_per_step()
        scoring_seconds = self.monitor.scoring_seconds
        if not scoring_seconds:
            rows = len(self.monitor.validation) if self.monitor.validation else 0
            scoring_seconds = _SCORING_COST * step_seconds * rows / self.spec.batch_size
        # The last evaluation scores the validation rows, and then every view of them is scored.
        closing_seconds = (1 + self.spec.views) * scoring_seconds
        steps_left = (self.spec.time - self.job.clock.seconds - closing_seconds) / step_seconds
        stages_left = self.stage_count - len(self.stages)
        # A run that is a little late is of more use than one that ends on time untrained.
        fewest_steps = min(_FEWEST_USEFUL_STEPS, self.spec.least_seconds / step_seconds)
        return max(1, round(fewest_steps / self.stage_count), round(steps_left / stages_left))

    def _seconds_per_step(self) -> float:
        self.engine.wait()
        now = self.job.clock.seconds
        self._stage_starts.append((self.step, now))
        recent = self._stage_starts[-1 - _RECENT_STAGES :]
        earlier_step, earlier_time = recent[0]
        if self.step > earlier_step:
            return (now - earlier_time) / (self.step - earlier_step)
        return self._time_trial_step()

    def _time_trial_step(self) -> float:
        """Time a step that is then undone."""
        state = self.state()
        seconds = []
        for _ in range(2):
            start = self.job.clock.seconds
            self._train(np.zeros(1))
            self.engine.wait()
            seconds.append(self.job.clock.seconds - start)
        self.restore(state)
        return min(seconds)

    def state(self) -> LoopState:
        findings = self.monitor.findings
        findings = msgspec.structs.replace(findings, history=list(findings.history))
        if self.finished:
            findings.latest = self.monitor.kept_weights()
            findings.best = None
        findings = map_arrays(to_numpy, findings)
        seconds = self.job.clock.seconds
        state = LoopState(self.step, self.finished, list(self.stages), seconds, findings)
        if self.finished:
            return state
        # Training goes on changing these arrays in place.
        network = self.engine.network
        return msgspec.structs.replace(
            state,
            network=Weights(_numpy_copy(network.parameters), _numpy_copy(network.statistics)),
            optimiser=_numpy_copy(self.engine.optimiser_state),
            records=tuple(_numpy_copy(record) for record in self.records),
        )

    def restore(self, state: LoopState) -> None:
        state = map_values(self.engine.put, state)
        self.step = state.step
        self.stages = state.stages
        self.records = list(state.records)
        self.finished = state.finished
        self.monitor.findings = state.findings
        if state.network:
            self.engine.network.parameters[...] = state.network.parameters
            self.engine.network.statistics[...] = state.network.statistics
            self.engine.optimiser_state[...] = state.optimiser

    def optimiser_state(self) -> OptimiserState:
        values = _numpy_copy(self.engine.optimiser_state)
        return OptimiserState(values, self.earlier_steps + self.step)

    def stages_taken(self) -> tuple[int, ...]:
        """If training stopped early, the stages that it never reached are as long as its last."""
        if not (self.spec.stages or self.spec.time):
            return ()
        unreached = self.stages[-1:] * (self.stage_count - len(self.stages))
        return (*self.stages, *unreached)


def _known_stages(spec: Spec, steps_per_epoch: int) -> list[int]:
    """The steps in each stage, as far as they are known before training starts."""
    if spec.stages:
        return list(spec.stages)
    if spec.steps:
        return [spec.steps]
    if spec.epochs:
        return [spec.epochs * steps_per_epoch]
    return []


def _numpy_copy(array: Array) -> np.ndarray:
    return to_numpy(array).copy()
