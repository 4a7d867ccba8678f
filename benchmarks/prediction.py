"""The time to predict 200,000 rows in a data frame, beside CatBoost's."""

import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor

import densefit
from benchmarks import suite
from benchmarks.pages import machine, table
from benchmarks.steps import timed

_ROWS, _ROUNDS = 200_000, 3


def measure(task: str, name: str) -> dict[str, float]:
    train, test = suite.read(task, name)
    frame = test.inputs.sample(_ROWS, replace=True, random_state=0)
    words = list(frame.select_dtypes(exclude="number"))
    filled = dict.fromkeys(words, "")  # CatBoost refuses a missing category.
    kind = CatBoostClassifier if task == "classification" else CatBoostRegressor
    peer = kind(cat_features=words, verbose=0, allow_writing_files=False)
    peer.fit(train.inputs.fillna(filled), train.labels)
    jobs = {"CatBoost": partial(peer.predict, frame.fillna(filled))}
    for title, size in {"default": None, "small": "50kB"}.items():
        with suppress(densefit.DensefitError):  # Very many categories do not fit in so little.
            model = densefit.train(*train, task=task, max_size=size, progress=False)
            jobs[title] = partial(model.predict, frame)
    rounds = [[timed(job)() for job in jobs.values()] for _ in range(1 + _ROUNDS)]
    return dict(zip(jobs, np.median(rounds[1:], axis=0).tolist()))


def run() -> dict[str, Any]:
    warnings.simplefilter("ignore", densefit.DensefitWarning)
    tasks = ("classification", "regression")
    tables = {name: measure(task, name) for task in tasks for name in suite.names(task)}
    return {"machine": machine(), "tables": tables}


def render(results: dict[str, Any]) -> str:
    rows = []
    for title, key in {"The default": "default", "`--max-size 50kB`": "small"}.items():
        found = {name: each for name, each in results["tables"].items() if key in each}
        ratios = {name: each[key] / each["CatBoost"] for name, each in found.items()}
        ends = (f"{ratios[n]:.2f}, `{n}`" for n in (f(ratios, key=ratios.get) for f in (min, max)))
        seconds = np.median([each[key] for each in found.values()])
        rows.append(
            [
                title,
                len(found),
                f"{seconds:.2f} s",
                f"**{np.median([*ratios.values()]):.2f}**",
                *ends,
            ]
        )
    header = ["Model", "Tables", "Median time", "Time ÷ CatBoost's, median", "Best", "Worst"]
    return f"On {results['machine']}.\n\n{table(header, rows)}"
