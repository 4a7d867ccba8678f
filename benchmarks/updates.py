"""Does `update` beat both the old model and a new one, given a few hundred shifted rows?

Each table's training rows make the old model. A shift is applied to its test rows, of which the
first 300 are the new rows. The three models are scored on the rest.
"""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import densefit
from benchmarks import suite
from benchmarks.pages import machine, table
from benchmarks.suite import Labelled

_NEW_ROWS, _MOST_OLD_ROWS = 300, 10_000


def changed_inputs(rows: Labelled, important: list[str]) -> Labelled:
    """In the three most important columns, numbers rise by 35% and categories are renamed."""
    inputs = rows.inputs.copy()
    for name in [each for each in important if inputs[each].nunique() > 2][:3]:
        column = inputs[name]
        is_amount = pd.api.types.is_numeric_dtype(column)
        inputs[name] = column * 1.35 if is_amount else "new " + column.astype(str)
    return Labelled(inputs, rows.labels)


def changed_outcomes(rows: Labelled, _important: list[str]) -> Labelled:
    """A numeric target rises by 20%. Of the commonest class, only every third row is left."""
    if pd.api.types.is_numeric_dtype(rows.labels) and rows.labels.nunique() > 30:
        return Labelled(rows.inputs, rows.labels * 1.2)
    is_kept = (rows.labels != rows.labels.mode()[0]) | (np.arange(len(rows.labels)) % 3 == 0)
    return Labelled(rows.inputs[is_kept], rows.labels[is_kept])


SHIFTS: dict[str, Callable[[Labelled, list[str]], Labelled]] = {
    "Changed inputs": changed_inputs,
    "Changed outcomes": changed_outcomes,
    "No change": lambda rows, _: rows,
}


def trial(old_rows: Labelled, later: Labelled, task: str) -> dict[str, dict[str, float]]:
    """For each shift, the three models' errors, which are log loss or RMSE."""
    old = densefit.train(*old_rows, task=task, progress=False)
    effects = old.explain(old_rows.inputs[:50]).importances
    found = {}
    for name, shift in SHIFTS.items():
        inputs, labels = shift(later, list(effects))
        count = min(_NEW_ROWS, len(labels) // 2)
        new, scored = (inputs[:count], labels[:count]), (inputs[count:], labels[count:])
        start = time.perf_counter()
        updated = old.update(*new, progress=False)
        found[name] = {"seconds": time.perf_counter() - start}
        fresh = densefit.train(*new, task=task, progress=False)
        for title, model in {"old": old, "fresh": fresh, "updated": updated}.items():
            scores = model.evaluate(*scored)
            found[name][title] = scores.rmse if task == "regression" else scores.loss
    return found


def run() -> dict[str, Any]:
    warnings.simplefilter("ignore", densefit.DensefitWarning)
    tables = {}
    for task in ("classification", "regression"):
        for name in suite.names(task):
            both = [pd.concat(pair) for pair in zip(*suite.read(task, name))]
            # Small tables give half of their rows, so that enough are left to score.
            count = min(_MOST_OLD_ROWS, len(both[0]) // 2)
            old, later = (
                Labelled(*(each[some] for each in both)) for some in np.s_[:count, count:]
            )
            tables[name] = trial(old, later, task)
    return {"machine": machine(), "tables": tables}


def render(results: dict[str, Any]) -> str:
    rows = []
    for shift in SHIFTS:
        found = pd.DataFrame([each[shift] for each in results["tables"].values()])
        ratios = [
            np.exp(np.log(found["updated"] / found[rival]).mean()) for rival in ("old", "fresh")
        ]
        wins = (found["updated"] < found[["old", "fresh"]].min(axis=1)).sum()
        seconds = found["seconds"].median()
        rows.append(
            [
                shift,
                *(f"{each:.3f}" for each in ratios),
                f"{wins} of {len(found)}",
                f"{seconds:.1f} s",
            ]
        )
    header = [
        "Shift",
        "Error ÷ the old model's",
        "Error ÷ a new model's",
        "Beats both",
        "Median time",
    ]
    return f"On {results['machine']}.\n\n{table(header, rows)}"
