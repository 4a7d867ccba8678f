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

from densefit.model.settings.config import make_config
from densefit.runs.folder import STUDY_FILE, run_file_checksums
from densefit.runs.tuning.space import LogRange, Range
from densefit.runs.tuning.study_file import STUDY_VERSION, SearchDefinition, StoredStudy
from densefit.runs.tuning.trial import Trial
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
        self.definition, self.folder = definition, folder
        self._distributions = {
            name: _distribution(values) for name, values in definition.space.items()
        }
        self._journal = _Journal(stored.journal)
        self._files = run_file_checksums(folder) if folder else {}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = optuna.storages.JournalStorage(self._journal)
        self._optuna = optuna.create_study(storage=storage, study_name=_NAME, load_if_exists=True)
        for interrupted in self._optuna.get_trials(states=[TrialState.RUNNING]):
            self._optuna.tell(interrupted.number, state=TrialState.FAIL)
        # The seed depends on the number of trials so far, or a resumed search would draw the same
        # settings again.
        drawn, samplers = len(stored.earlier) + len(self._optuna.trials), optuna.samplers
        seed = ((definition.base.seed or 0) + 7919 * drawn) % 2**32
        is_tpe = sampler == "tpe"
        self._optuna.sampler = (
            samplers.TPESampler(seed=seed, n_startup_trials=6)
            if is_tpe
            else samplers.RandomSampler(seed)
        )
        records = (each.user_attrs.get("record") for each in self._optuna.trials)
        self.trials = [
            _with_typed_settings(msgspec.convert(record, Trial)) for record in records if record
        ]
        self.earlier = list(map(_with_typed_settings, stored.earlier))

    def ask(self, fixed: dict[str, object] | None = None) -> tuple[optuna.Trial, dict[str, object]]:
        """Start a trial, with these settings or else with the sampler's."""
        space = self.definition.space
        if fixed:
            self._optuna.enqueue_trial(
                {name: _as_parameter(fixed[name], space[name]) for name in space}
            )
        running = self._optuna.ask(self._distributions)
        drawn = {
            n: running.params[n] if isinstance(v, Range) else v[running.params[n]]
            for n, v in space.items()
        }
        return running, _typed(drawn)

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
            self._store(run_file_checksums(self.folder) if self.folder else {})

    def best(self) -> Trial:
        """The completed trial with the lowest validation loss."""
        complete = [trial for trial in self.trials if trial.state == "complete"]
        if not complete:
            raise DensefitError(
                f"no trial finished; the last one failed because {self.trials[-1].error}"
            )
        return min(complete, key=lambda trial: trial.loss or 0.0)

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
        self._optuna.tell(
            running, trial.loss, TrialState.PRUNED if trial.loss is None else TrialState.COMPLETE
        )


def _as_parameter(value: object, values: Range | list[object]) -> object:
    """Convert a setting to Optuna's parameter: a number for a range, or an index for a list.

    A range over a setting that is a tuple, such as `hidden`, gives tuples of one number.
    """
    if isinstance(values, Range):
        return value[0] if isinstance(value, tuple) else value
    return values.index(value)


def _with_typed_settings(trial: Trial) -> Trial:
    return msgspec.structs.replace(trial, settings=_typed(trial.settings))


def _typed(settings: dict[str, object]) -> dict[str, object]:
    """Convert values to the types of `Config`, such as tuples where JSON has lists."""
    return {
        name: getattr(make_config(None, **{name: value}), name) for name, value in settings.items()
    }


def _distribution(values: Range | list[object]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), log=isinstance(values, LogRange))
    return FloatDistribution(values.low, values.high, log=isinstance(values, LogRange))
