"""What each round of the portfolio adds, and generated columns, on the development tables."""

import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean, median
from typing import Any

from benchmarks import development
from benchmarks.pages import machine, table
from benchmarks.tables import error_on_test_rows
from densefit import DenseClassifier, DenseRegressor
from densefit.support.thread_pool import available_cores
from densefit.training.recipes.portfolio import PORTFOLIO

_DEFAULT = "All rounds, which is the default"
_ROUNDS = {"The first round": 1, "Two rounds": 2}


def measure(name: str, **settings: object) -> tuple[dict[str, float], tuple[str, ...]]:
    """The error and the processor time on one thread, and the designs that the run could try."""
    train, test = development.read(name)
    is_number = name in development.REGRESSION
    kind = DenseRegressor if is_number else DenseClassifier
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        model = kind(random_state=0, threads=1, **settings).fit(*train)
        error = error_on_test_rows(model, train, test, is_number)
    return {"error": error, "seconds": time.process_time() - start}, model.model_.config.members


def _on_table(name: str) -> dict[str, dict[str, float]]:
    measure(name, steps=1)  # This loads the kernels.
    found = {}
    found[_DEFAULT], members = measure(name)
    found["The first design alone"], _ = measure(name, members=())
    for title, count in _ROUNDS.items():
        kept = [design for design in members if PORTFOLIO[design].round <= count]
        found[title], _ = measure(name, members=kept)
    found["All rounds, without generated columns"], _ = measure(name, generated=0)
    return found


def run() -> dict[str, Any]:
    with ProcessPoolExecutor(available_cores()) as pool:
        tables = dict(zip(development.TABLES, pool.map(_on_table, development.TABLES)))
    return {"machine": machine(), "tables": tables}


def render(results: dict[str, Any]) -> str:
    tables = results["tables"]
    rows = []
    for title in next(iter(tables.values())):
        if title == _DEFAULT:
            continue
        row = [title]
        for names in (development.CLASSIFICATION, development.REGRESSION):
            errors = [_ratio(tables[name], title, "error") for name in names]
            row.append(f"{geometric_mean(errors):.3f} ({median(errors):.3f})")
        times = [_ratio(found, title, "seconds") for found in tables.values()]
        rows.append([*row, f"{geometric_mean(times):.2f}"])
    header = ["Divided by the default's", "Log loss", "RMSE", "Processor time"]
    return f"On {results['machine']}.\n\n{table(header, rows)}"


def _ratio(found: dict[str, dict[str, float]], title: str, key: str) -> float:
    return found[title][key] / found[_DEFAULT][key]
