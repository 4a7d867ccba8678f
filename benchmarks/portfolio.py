"""Deriving the portfolio: scoring many random designs, and ordering them by gain for their time.

Each design trains on two folds of every development table. The designs are then picked one at a
time: the next is the one that lowers the ensemble's error on the tables' other rows most for each
second. `PORTFOLIO` in `training/recipes/portfolio.py` holds the result.
"""

import hashlib
import pickle
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import development
from benchmarks.pages import machine, table
from densefit import DivergedError
from densefit.features.rows import Rows, joined
from densefit.model.settings.config import make_config
from densefit.runs.user_data import UserData
from densefit.support.thread_pool import available_cores, open_thread_pool
from densefit.tasks.classifier import temperature_of, temperature_scaled
from densefit.training.hooks import CustomComponents
from densefit.training.member import train_member
from densefit.training.recipes import make_plan
from densefit.training.recipes.members import apply_design
from densefit.training.recipes.portfolio import Design
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.prepare import prepare

DESIGNS, PICKS, _FOLDS = 80, 10, 2
_SPACE: dict[str, list[Any]] = {
    "hidden": [
        (),
        (64,),
        (32, 32),
        (64, 64),
        (64,) * 3,
        (96,) * 3,
        (128, 64),
        (128, 64, 64),
        (128, 128),
        (192, 64),
    ],
    "optimiser": ["muon", "muon", "muon", "adamw"],
    "learning_rate": [0.005, 0.01, 0.015, 0.025],
    "length": [400, 800, 1600, 1600, 2400, 3600],
    "batch": [1.4, 2.0, 2.8, 4.0],
    "gates": [True, True, True, False],
    "bins": [0, 6, 12, 31, 64, 128],
    "activation": ["relu", "relu", "silu"],
    "batch_norm": [True, False],
    "dropout": [0.0, 0.0, 0.02, 0.05, 0.15],
    "weight_decay": [0.0, 0.1, 0.3],
    "muon_decay": [0.1, 0.3, 0.5, 1.5],
    "gate_penalty": [0.0, 0.03, 0.1, 0.2],
    "factor_decay": [0.0, 0.3, 1.5, 1.5],
    "averaging": [0.0, 0.6, 0.6],
}
# An ordinary network with batch normalisation. Errors are given over its errors.
_ORDINARY = Design(
    (128, 128), "adamw", 0.01, 4000, 1.4, False, 20, "relu", True, 0.04, 0.16, 0.0, 0.0, 0.0
)
_SHARES = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
_MOST_LOG_RATIO = 0.15  # No one table may count for more, since the aim is to help everywhere.


class Result(NamedTuple):
    """One design on one table. Its outputs are divided by their temperature."""

    held_out: np.ndarray
    test: np.ndarray
    seconds: float


def sampled_design(number: int) -> Design:
    random = np.random.default_rng(number)
    drawn = {name: values[random.integers(len(values))] for name, values in _SPACE.items()}
    design = Design(**drawn)
    if design.gates:
        factor_decay = design.factor_decay if design.hidden else 0.0
        return design._replace(batch_norm=False, factor_decay=factor_decay)
    # Without gates the bins are dense inputs, and averaged weights would not suit normalisation.
    averaging = 0.0 if design.batch_norm else design.averaging
    return design._replace(
        bins=min(design.bins, 20), averaging=averaging, gate_penalty=0.0, factor_decay=0.0
    )


@cache
def dataset(name: str) -> Dataset:
    train, test = development.read(name)
    task = "regression" if name in development.REGRESSION else "classification"
    config = make_config(task=task, audit=False, folds=6)
    return prepare(UserData(*train).read(config), config, test_data=tuple(test))


def measure(name: str, design: Design) -> Result | None:
    """The result is kept under build/, so that a stopped run can carry on."""
    path = Path("build/portfolio", hashlib.sha256(repr((name, design)).encode()).hexdigest())
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.write_bytes(pickle.dumps(tuple(_trained(dataset(name), design))))
        except DivergedError:
            return None
    return Result(*pickle.loads(path.read_bytes()))


def _trained(data: Dataset, design: Design) -> Result:
    request = make_config(members=(), backend="fused")
    spec = apply_design(design, make_plan(request, data).first, request, data)
    held_out, test, seconds = [], [], []
    assert data.test
    with open_thread_pool(1) as pool:
        for number, fold in enumerate(data.folds.folds[:_FOLDS]):
            start = time.process_time()
            trained = train_member(spec.reseeded(number), fold, data, CustomComponents(), pool)
            seconds.append(time.process_time() - start)
            held_out.append(trained.outputs)
            test.append(trained.member.outputs_in_pieces(data.test.encoded, data.test.index, pool))
    rows = _held_out_rows(data)
    outputs = np.vstack(held_out)
    scale = temperature_of(temperature_scaled(data.task, outputs, rows.labels, rows.weights)) or 1
    return Result(outputs / scale, np.mean(test, axis=0) / scale, min(seconds))


def _held_out_rows(data: Dataset) -> Rows:
    return joined([fold.scored for fold in data.folds.folds[:_FOLDS]])


def _error(name: str, result: Result, on_test: bool) -> float:
    data = dataset(name)
    rows = data.test if on_test else _held_out_rows(data)
    outputs = result.test if on_test else result.held_out
    found = data.task.evaluate(outputs.astype(np.float64), rows.labels)
    return found.loss**0.5 if name in development.REGRESSION else found.loss


def _test_errors(by_table: list[Result]) -> np.ndarray:
    pairs = zip(development.TABLES, by_table)
    return np.array([_error(name, result, on_test=True) for name, result in pairs])


def _blended(name: str, blend: Result | None, added: Result) -> Result:
    """Mix the design in by the share that suits the held-out rows, as training would."""
    if blend is None:
        return added
    mixes = []
    for share in _SHARES:
        held_out = (1 - share) * blend.held_out + share * added.held_out
        test = (1 - share) * blend.test + share * added.test
        mixes.append(Result(held_out, test, added.seconds))
    return min(mixes, key=lambda mix: _error(name, mix, on_test=False))


def _typical_seconds(by_table: list[Result]) -> float:
    return np.exp(np.mean([np.log(result.seconds) for result in by_table]))


def pick(results: dict[Design, list[Result]]) -> list[dict[str, Any]]:
    """Add one design after another, each time the one that gains most for its time."""
    names = list(development.TABLES)
    ordinary_errors = _test_errors(results[_ORDINARY])
    seconds = {design: _typical_seconds(by_table) for design, by_table in results.items()}
    remaining = list(results)
    blends = [None] * len(names)
    picks = []
    level = 0.0
    for _ in range(PICKS):
        tried, logs, levels, gains = {}, {}, {}, {}
        for design in remaining:
            tried[design] = list(map(_blended, names, blends, results[design]))
            logs[design] = np.log(_test_errors(tried[design]) / ordinary_errors)
            levels[design] = logs[design].clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO).mean()
            # Every member also costs some time in selection and in prediction, whatever its size.
            cost = seconds[design] + 0.3 * seconds[_ORDINARY]
            gains[design] = (level - levels[design]) / cost
        if picks:
            best = max(gains, key=gains.get)
        else:
            # The first design runs alone under a short budget, so it is the best of the quick ones.
            quick = [design for design in remaining if seconds[design] < 0.7 * seconds[_ORDINARY]]
            best = min(quick, key=levels.get)
        blends = tried[best]
        level = levels[best]
        by_task = np.split(logs[best], [len(development.CLASSIFICATION)])
        errors = [float(np.exp(task_logs.mean())) for task_logs in by_task]
        picks.append({"design": best, "time": seconds[best] / seconds[_ORDINARY], "errors": errors})
        remaining.remove(best)
    return picks


def run() -> dict[str, Any]:
    results = {}
    names = list(development.TABLES)
    with warnings.catch_warnings(action="ignore"), ProcessPoolExecutor(available_cores()) as pool:
        for design in (_ORDINARY, *map(sampled_design, range(DESIGNS))):
            by_table = list(pool.map(measure, names, [design] * len(names)))
            if all(by_table):
                results[design] = by_table
        return {"machine": machine(), "picks": pick(results)}


def _described(design: Design) -> str:
    settings = [(name, getattr(design, name)) for name in _SPACE]
    return ", ".join(f"{name} {value}" for name, value in settings if value or name == "hidden")


def render(results: dict[str, Any]) -> str:
    rows = [
        [
            _described(Design(*picked["design"])),
            f"{picked['time']:.2f}",
            *(f"{error:.3f}" for error in picked["errors"]),
        ]
        for picked in results["picks"]
    ]
    header = ["Design added", "Its time ÷ the main network's"]
    header += [f"The ensemble's {error} ÷ the main network's" for error in ("log loss", "RMSE")]
    return f"On {results['machine']}.\n\n{table(header, rows)}"
