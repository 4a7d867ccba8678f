"""A search's trials, in an Optuna study whose journal is stored after each one."""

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
from densefit.settings.config import make_config
from densefit.support.archive import Content
from densefit.support.errors import DensefitError, reading
from densefit.support.files import write_file
from densefit.tuning.earlier_studies import upgraded
from densefit.tuning.space import LogRange, Range
from densefit.tuning.stored import STUDY_VERSION, Question, StoredStudy
from densefit.tuning.trial import Trial

_NAME = "densefit"


class _Journal(BaseJournalBackend):
    """Kept in memory and written whole, so that no kill can damage it."""

    def __init__(self, entries: list[Content]) -> None:
        self.entries = entries

    def read_logs(self, log_number_from: int) -> Iterator[Content]:
        return iter(self.entries[log_number_from:])

    def append_logs(self, logs: list[Content]) -> None:
        self.entries += logs


def read_study(folder: Path) -> StoredStudy | None:
    if not (path := folder / STUDY_FILE).exists():
        return None
    with reading(path, "a densefit study"):
        content = msgspec.json.decode(path.read_bytes())
        if content["version"] > STUDY_VERSION:
            raise DensefitError("a newer densefit wrote this study; upgrade densefit")
        return msgspec.convert(upgraded(content, folder), StoredStudy)


class Study:
    def __init__(
        self, question: Question, stored: StoredStudy | None, folder: Path | None, sampler: str
    ) -> None:
        stored = stored or StoredStudy(question.content)
        if stored.question != question.content:
            raise DensefitError(
                f"the search in {folder} had other data, settings or ranges; choose another --out, "
                "or replace it with --overwrite"
            )
        self.question, self.folder = question, folder
        self._distributions = {
            name: _distribution(values) for name, values in question.space.items()
        }
        self._journal = _Journal(stored.journal)
        self._files = run_file_checksums(folder) if folder else {}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = optuna.storages.JournalStorage(self._journal)
        self._optuna = optuna.create_study(storage=storage, study_name=_NAME, load_if_exists=True)
        for cut_off in self._optuna.get_trials(states=[TrialState.RUNNING]):
            self._optuna.tell(cut_off.number, state=TrialState.FAIL)
        # The seed moves on with the trials, so that no draw repeats.
        drawn, samplers = len(stored.earlier) + len(self._optuna.trials), optuna.samplers
        seed = ((question.base.seed or 0) + 7919 * drawn) % 2**32
        is_tpe = sampler == "tpe"
        self._optuna.sampler = (
            samplers.TPESampler(seed=seed, n_startup_trials=6)
            if is_tpe
            else samplers.RandomSampler(seed)
        )
        records = (each.user_attrs.get("record") for each in self._optuna.trials)
        self.trials = [_retyped(msgspec.convert(record, Trial)) for record in records if record]
        self.earlier = list(map(_retyped, stored.earlier))

    def ask(self, fixed: dict[str, object] | None = None) -> tuple[optuna.Trial, dict[str, object]]:
        """Start a trial, with these settings or else with the sampler's."""
        space = self.question.space
        if fixed:
            self._optuna.enqueue_trial(
                {name: _as_parameter(fixed[name], space[name]) for name in space}
            )
        asked = self._optuna.ask(self._distributions)
        drawn = {
            n: asked.params[n] if isinstance(v, Range) else v[asked.params[n]]
            for n, v in space.items()
        }
        return asked, _typed(drawn)

    def add(self, asked: optuna.Trial, trial: Trial) -> None:
        self._tell(asked, trial)
        self.trials.append(trial)
        self._store(self._files)

    @contextmanager
    def writing_results(self) -> Iterator[None]:
        """Record the files that are written meanwhile as ones that this search may replace."""
        self._store(None)
        try:
            yield
        finally:
            self._store(run_file_checksums(self.folder) if self.folder else {})

    def best(self) -> Trial:
        complete = [trial for trial in self.trials if trial.state == "complete"]
        if not complete:
            raise DensefitError(
                f"no trial finished; the last one failed because {self.trials[-1].error}"
            )
        return min(complete, key=lambda trial: trial.loss or 0.0)

    def _store(self, files: dict[str, str] | None) -> None:
        if self.folder:
            stored = StoredStudy(
                self.question.content, STUDY_VERSION, self._journal.entries, self.earlier, files
            )
            write_file(self.folder / STUDY_FILE, msgspec.json.encode(stored))

    def _tell(self, asked: optuna.Trial, trial: Trial) -> None:
        asked.set_user_attr("record", msgspec.json.decode(msgspec.json.encode(trial)))
        for step, shortfall in trial.shortfalls.items():
            asked.report(shortfall, step)
        # One that diverged ranks as pruned at once, so that the sampler steers away from it.
        self._optuna.tell(
            asked, trial.loss, TrialState.PRUNED if trial.loss is None else TrialState.COMPLETE
        )


def _as_parameter(value: object, values: Range | list[object]) -> object:
    """A range over a list setting, such as hidden, gives lists of one number."""
    if isinstance(values, Range):
        return value[0] if isinstance(value, tuple) else value
    return values.index(value)


def _retyped(trial: Trial) -> Trial:
    return msgspec.structs.replace(trial, settings=_typed(trial.settings))


def _typed(settings: dict[str, object]) -> dict[str, object]:
    return {
        name: getattr(make_config(None, **{name: value}), name) for name, value in settings.items()
    }


def _distribution(values: Range | list[object]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), log=isinstance(values, LogRange))
    return FloatDistribution(values.low, values.high, log=isinstance(values, LogRange))
