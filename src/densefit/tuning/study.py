"""The finished trials of a search: stored after each one, and turned into Optuna's next draw."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from densefit.runs.folder import STUDY_FILE, refuse_if_taken
from densefit.settings.config import Config, as_dict, make_config
from densefit.support.errors import DensefitError, reading
from densefit.support.files import write_file
from densefit.tuning.space import CheckedSpace, LogRange, Range
from densefit.tuning.trial import MILESTONES, Trial

STUDY_VERSION = 1

_TRIALS_BEFORE_PRUNING = 5
_PRUNED_SHARE = 0.25  # Mild, since a high rate looks worst just before its schedule runs down.


class _StudyFile(msgspec.Struct, frozen=True):
    version: int
    question: dict[str, Any]  # The data, the space and the other settings.
    trials: list[Trial]


class Study:
    """One process owns the file, and replaces it whole, so no kill can damage it."""

    def __init__(self, space: CheckedSpace, base: Config, fingerprint: str) -> None:
        self.space = space
        self.trials: list[Trial] = []
        self._path: Path | None = None
        self._distributions = {name: _distribution(values) for name, values in space.items()}
        question = {
            "data": fingerprint,
            "space": space,
            "logarithmic": sorted(name for name in space if isinstance(space[name], LogRange)),
            "settings": as_dict(msgspec.structs.replace(base, threads=None)),
        }
        self._question = msgspec.json.encode(question, order="sorted")

    @property
    def short_name(self) -> str:
        return hashlib.sha256(self._question).hexdigest()[:6]

    def keep_in(self, folder: Path, overwrite: bool) -> None:
        """Store trials in this folder, and take over those that are already there."""
        self._path = folder / STUDY_FILE
        if overwrite or not self._path.exists():
            refuse_if_taken(folder, overwrite)
            return
        with reading(self._path, "a densefit study"):
            content = msgspec.json.decode(self._path.read_bytes())
            if content["version"] > STUDY_VERSION:
                raise DensefitError("a newer densefit wrote this study; upgrade densefit")
            if content["question"] != msgspec.json.decode(self._question):
                raise DensefitError(
                    "this search had other data, settings or ranges; choose another --out, "
                    "or replace it with --overwrite"
                )
            self.trials = [
                msgspec.structs.replace(trial, settings=_typed(trial.settings))
                for trial in msgspec.convert(content, _StudyFile).trials
            ]

    def start_sampling(self, sampler: str, seed: int) -> None:
        """Tell a new Optuna study of the trials so far. Its seed moves on, so no draw repeats."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = (seed + 7919 * len(self.trials)) % 2**32
        samplers = optuna.samplers
        chosen = (
            samplers.TPESampler(seed=seed, n_startup_trials=6)
            if sampler == "tpe"
            else samplers.RandomSampler(seed)
        )
        self._optuna = optuna.create_study(sampler=chosen, direction="minimize")
        for trial in self.trials:
            self._tell(trial)

    def draw(self) -> dict[str, Any]:
        drawn = self._optuna.ask(self._distributions)
        self._optuna.tell(drawn, state=optuna.trial.TrialState.FAIL)  # `add` brings its result.
        return _typed(
            {
                name: drawn.params[name]
                if isinstance(values, Range)
                else values[drawn.params[name]]
                for name, values in self.space.items()
            }
        )

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        if self._path:
            content = _StudyFile(STUDY_VERSION, msgspec.json.decode(self._question), self.trials)
            write_file(self._path, msgspec.json.encode(content))
        self._tell(trial)

    def pruning_bars(self) -> tuple[float, ...]:
        reached = [
            t.milestones
            for t in self.trials
            if t.state == "complete" and len(t.milestones) == len(MILESTONES)
        ]
        if len(reached) < _TRIALS_BEFORE_PRUNING:
            return ()
        return tuple(np.quantile(reached, _PRUNED_SHARE, axis=0).tolist())

    def best(self) -> Trial:
        complete = [trial for trial in self.trials if trial.state == "complete"]
        if not complete:
            raise DensefitError(
                f"no trial finished; the last one failed because {self.trials[-1].error}"
            )
        return min(complete, key=lambda trial: trial.loss or 0.0)

    def _tell(self, trial: Trial) -> None:
        """A trial that did not finish counts as the worst, so the sampler steers away from it."""
        params = {
            name: _as_number(trial.settings[name])
            if isinstance(values, Range)
            else values.index(trial.settings[name])
            for name, values in self.space.items()
        }
        loss = np.inf if trial.loss is None else trial.loss
        self._optuna.add_trial(
            optuna.trial.create_trial(params=params, distributions=self._distributions, value=loss)
        )


def _as_number(value: Any) -> Any:
    """A range over a list setting, such as hidden, gives lists of one number."""
    return value[0] if isinstance(value, tuple) else value


def _typed(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: getattr(make_config(**{name: value}), name) for name, value in settings.items()}


def _distribution(values: Range | list[Any]) -> Any:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    kind: Any = IntDistribution if isinstance(values.low, int) else FloatDistribution
    return kind(values.low, values.high, log=isinstance(values, LogRange))
