"""A search's trials, in an Optuna study whose journal is stored after each one."""

import hashlib
from collections.abc import Iterator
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

from densefit.runs.folder import STUDY_FILE
from densefit.settings.config import FORMAT_1_SETTINGS, Config, as_dict, make_config
from densefit.support.archive import Content
from densefit.support.errors import DensefitError, reading
from densefit.support.files import write_file
from densefit.tuning.space import CheckedSpace, LogRange, Range
from densefit.tuning.trial import Trial

STUDY_VERSION = 2

_NAME = "densefit"


class _Journal(BaseJournalBackend):
    """Kept in memory and written whole, so that no kill can damage it."""

    def __init__(self, entries: list[Content]) -> None:
        self.entries = entries

    def read_logs(self, log_number_from: int) -> Iterator[Content]:
        return iter(self.entries[log_number_from:])

    def append_logs(self, logs: list[Content]) -> None:
        self.entries += logs


class Question(msgspec.Struct, frozen=True):
    """What a study is about. Another question's trials could not be compared with its own."""

    space: CheckedSpace
    base: Config
    fingerprint: str

    @property
    def content(self) -> Content:
        content = {
            "data": self.fingerprint,
            "space": self.space,
            "logarithmic": sorted(
                n for n, values in self.space.items() if isinstance(values, LogRange)
            ),
            "settings": as_dict(msgspec.structs.replace(self.base, threads=None)),
        }
        return msgspec.json.decode(msgspec.json.encode(content))

    @property
    def short_name(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.content, order="sorted")).hexdigest()[:6]


def read_study(folder: Path) -> Content | None:
    """The stored study in today's format, where `trials` are still to go into the journal."""
    if not (path := folder / STUDY_FILE).exists():
        return None
    with reading(path, "a densefit study"):
        content = msgspec.json.decode(path.read_bytes())
        if content["version"] > STUDY_VERSION:
            raise DensefitError("a newer densefit wrote this study; upgrade densefit")
        if content["version"] == 1:
            content["question"]["settings"] |= FORMAT_1_SETTINGS
            for trial in content["trials"]:
                trial["score"] = trial["accuracy"]
                trial["config"] = trial["config"] and trial["config"] | FORMAT_1_SETTINGS
        return {"journal": [], "trials": []} | content


class Study:
    def __init__(
        self, question: Question, stored: Content | None, folder: Path | None, sampler: str
    ) -> None:
        if stored and stored["question"] != question.content:
            raise DensefitError(
                f"the search in {folder} had other data, settings or ranges; choose another --out, "
                "or replace it with --overwrite"
            )
        self.question, self.folder = question, folder
        self._distributions = {
            name: _distribution(values) for name, values in question.space.items()
        }
        self._journal = _Journal(stored["journal"] if stored else [])
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = optuna.storages.JournalStorage(self._journal)
        self._optuna = optuna.create_study(storage=storage, study_name=_NAME, load_if_exists=True)
        for cut_off in self._optuna.get_trials(states=[TrialState.RUNNING]):
            self._optuna.tell(cut_off.number, state=TrialState.FAIL)
        for earlier in msgspec.convert(stored["trials"] if stored else [], list[Trial]):
            self._tell(self.ask(_typed(earlier.settings))[0], earlier)
        # The seed moves on with the trials, so that no draw repeats.
        seed, samplers = (
            ((question.base.seed or 0) + 7919 * len(self._optuna.trials)) % 2**32,
            optuna.samplers,
        )
        is_tpe = sampler == "tpe"
        self._optuna.sampler = (
            samplers.TPESampler(seed=seed, n_startup_trials=6)
            if is_tpe
            else samplers.RandomSampler(seed)
        )
        records = (each.user_attrs.get("record") for each in self._optuna.trials)
        trials = (msgspec.convert(record, Trial) for record in records if record)
        self.trials = [
            msgspec.structs.replace(each, settings=_typed(each.settings)) for each in trials
        ]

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
        if self.folder:
            content = {
                "version": STUDY_VERSION,
                "question": self.question.content,
                "journal": self._journal.entries,
            }
            write_file(self.folder / STUDY_FILE, msgspec.json.encode(content))

    def best(self) -> Trial:
        complete = [trial for trial in self.trials if trial.state == "complete"]
        if not complete:
            raise DensefitError(
                f"no trial finished; the last one failed because {self.trials[-1].error}"
            )
        return min(complete, key=lambda trial: trial.loss or 0.0)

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
