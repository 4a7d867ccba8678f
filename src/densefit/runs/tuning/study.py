"""An Optuna study that is saved to `study.json` after each trial, so that a search can resume."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import TrialState

from densefit.runs.folder import STUDY_FILE, run_file_checksums
from densefit.runs.tuning.space import LogRange, Range, typed
from densefit.runs.tuning.study_file import STUDY_VERSION, SearchDefinition, StoredStudy
from densefit.runs.tuning.trial import Trial, TrialSettings
from densefit.support.archive import Content
from densefit.support.errors import DensefitError
from densefit.support.files import write_file

_NAME = "densefit"


class _Journal(BaseJournalBackend):
    """Optuna's log, held in memory. It is saved atomically, so a crash cannot corrupt it."""

    def __init__(self, entries: list[Content]) -> None:
        self.entries = entries

    def read_logs(self, log_number_from: int) -> Iterator[Content]:
        return iter(self.entries[log_number_from:])

    def append_logs(self, logs: list[Content]) -> None:
        self.entries += logs


class Study:
    """Proposes settings with `ask`, and records the results with `add`.

    `trials` are this study's own. `earlier` are those inherited from an older file format, which
    count towards the total but are never ranked.
    """

    def __init__(
        self,
        definition: SearchDefinition,
        stored: StoredStudy | None,
        folder: Path | None,
        sampler: str,
    ) -> None:
        stored = stored or StoredStudy(definition.content)
        if stored.definition != definition.content:
            raise DensefitError(
                f"the search in {folder} had other data, settings or ranges; choose another --out, "
                "or replace it with --overwrite"
            )
        self.definition = definition
        self.folder = folder
        self._distributions = {
            name: _distribution(values) for name, values in definition.space.items()
        }
        self._journal = _Journal(stored.journal)
        self._files = self._checksums()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = optuna.storages.JournalStorage(self._journal)
        self._optuna = optuna.create_study(storage=storage, study_name=_NAME, load_if_exists=True)
        for interrupted in self._optuna.get_trials(states=[TrialState.RUNNING]):
            self._optuna.tell(interrupted.number, state=TrialState.FAIL)
        # The seed depends on the number of trials so far, or a resumed search would draw the same
        # settings again.
        drawn = len(stored.earlier) + len(self._optuna.trials)
        seed = ((definition.base.seed or 0) + 7919 * drawn) % 2**32
        if sampler == "tpe":
            self._optuna.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=6)
        else:
            self._optuna.sampler = optuna.samplers.RandomSampler(seed)

        self.earlier = [_with_typed_settings(trial) for trial in stored.earlier]
        self.trials: list[Trial] = []
        for logged in self._optuna.trials:
            if "record" in logged.user_attrs:
                trial = msgspec.convert(logged.user_attrs["record"], Trial)
                self.trials.append(_with_typed_settings(trial))

    def ask(self, fixed: TrialSettings | None = None) -> tuple[optuna.Trial, TrialSettings]:
        """Start a trial, with these settings or else with the sampler's."""
        space = self.definition.space
        if fixed:
            parameters = {name: _as_parameter(fixed[name], space[name]) for name in space}
            self._optuna.enqueue_trial(parameters)
        running = self._optuna.ask(self._distributions)
        settings = {}
        for name, values in space.items():
            parameter = running.params[name]
            value = parameter if isinstance(values, Range) else values[parameter]
            settings[name] = typed(name, value)
        return running, settings

    def add(self, running: optuna.Trial, trial: Trial) -> None:
        """Record the result of a trial that `ask` started, and save the study."""
        self._tell(running, trial)
        self.trials.append(trial)
        self._store(self._files)

    @contextmanager
    def writing_results(self) -> Iterator[None]:
        """Record the files written inside this context as ones that the search may replace."""
        self._store(None)
        try:
            yield
        finally:
            self._store(self._checksums())

    @property
    def completed(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "complete"]

    def best(self) -> Trial:
        """The completed trial with the best value of the metric, or else the lowest loss."""
        if not self.completed:
            raise DensefitError(
                f"no trial finished; the last one failed because {self.trials[-1].error}"
            )
        return min(self.completed, key=lambda trial: trial.rank)

    def _checksums(self) -> dict[str, str]:
        return run_file_checksums(self.folder) if self.folder else {}

    def _store(self, files: dict[str, str] | None) -> None:
        if self.folder:
            stored = StoredStudy(
                self.definition.content, STUDY_VERSION, self._journal.entries, self.earlier, files
            )
            write_file(self.folder / STUDY_FILE, msgspec.json.encode(stored))

    def _tell(self, running: optuna.Trial, trial: Trial) -> None:
        running.set_user_attr("record", msgspec.json.decode(msgspec.json.encode(trial)))
        for step, value in trial.intermediate_values.items():
            running.report(value, step)
        # A trial that diverged is reported as pruned, so that the sampler learns to avoid its
        # settings. Optuna ignores trials that are reported as failed.
        state = TrialState.PRUNED if trial.loss is None else TrialState.COMPLETE
        self._optuna.tell(running, trial.objective, state)


def _as_parameter(value: object, values: Range | list[object]) -> object:
    """Convert a setting to Optuna's parameter: a number for a range, or an index for a list.

    A range over a setting that is a tuple, such as `hidden`, gives tuples of one number.
    """
    if isinstance(values, Range):
        return value[0] if isinstance(value, tuple) else value
    return values.index(value)


def _with_typed_settings(trial: Trial) -> Trial:
    settings = {name: typed(name, value) for name, value in trial.settings.items()}
    return msgspec.structs.replace(trial, settings=settings)


def _distribution(values: Range | list[object]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), log=isinstance(values, LogRange))
    return FloatDistribution(values.low, values.high, log=isinstance(values, LogRange))
