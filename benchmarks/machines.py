"""The first run, busy cores and very many classes. Each figure is of whole processes."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.pages import machine, render_findings
from benchmarks.processes import run_densefit, run_python
from densefit.support.thread_pool import usable_cores

_SCIKIT_LEARN = """
import sys, pandas
from sklearn.compose import make_column_selector as columns, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
frame = pandas.read_csv(sys.argv[1])
X, new, y, truth = train_test_split(frame.drop(columns="species"), frame["species"])
prepared = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), columns(dtype_include="number")),
    (OneHotEncoder(handle_unknown="ignore"), columns(dtype_exclude="number")))
print(make_pipeline(prepared, MLPClassifier()).fit(X, y).score(new, truth))
"""
# As under a quota that cannot be seen, all the threads really run.
_BUSY = """
import sys, densefit, densefit.support.thread_pool as thread_pool
if sys.argv[2] == "hidden":
    thread_pool.usable_cores = lambda: 1000
densefit.train("cifar10", epochs=1, threads=int(sys.argv[1]))
"""
_MANY_CLASSES = """
import numpy as np, densefit
random, labels = np.random.default_rng(0), np.arange(25_000) % 5000
inputs = random.normal(size=(5000, 20))[labels] + random.normal(0, 0.3, (25_000, 20))
densefit.train(inputs, labels, time=3)
"""


def first_run(folder: Path) -> list[list[str]]:
    data = Path(os.environ["DENSEFIT_DATA"], "tables")

    def train(name: str, target: str, *options: str) -> float:
        line = "train", data / name, "--target", target, "--out", folder / "run", "--overwrite"
        return run_densefit(*line, *options)[1]

    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
    rounds = [
        (
            run_python("-c", _SCIKIT_LEARN, data / "penguins.csv")[1],
            train("penguins.csv", "species", "--no-report"),
            train("penguins.csv", "species"),
        )
        for _ in range(3)
    ]
    peer, bare, whole = np.median(rounds, axis=0)
    empty, full = (train("titanic.csv", "Survived", "--no-report") for _ in range(2))
    del os.environ["NUMBA_CACHE_DIR"]
    return [
        [
            "`train` on penguins, which compiles nothing, against a scikit-learn script",
            f"{bare:.1f} s, or {whole:.1f} s with the report; the script takes {peer:.1f} s",
        ],
        [
            "`train` on Titanic, which needs the kernels",
            f"{empty:.0f} s the first time, then {full:.0f} s",
        ],
    ]


def busy_cores() -> list[list[str]]:
    cores = usable_cores()

    def train(threads: int = cores, quota: str = "seen") -> float:
        return run_python("-c", _BUSY, threads, quota)[1]

    def two_at_once() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor() as pool:
            list(pool.map(train, [cores] * 2))
        return time.perf_counter() - start

    rounds = [
        (train(), train(4 * cores), train(4 * cores, "hidden"), two_at_once()) for _ in range(3)
    ]
    usual, seen, hidden, both = np.median(rounds, axis=0)
    return [
        [
            "An epoch of CIFAR-10 with four threads to a core, against one",
            f"{seen / usual:.2f}× as long; {hidden / usual:.2f}× if the cores cannot be counted",
        ],
        ["Two such runs at once, against one after the other", f"{both / usual / 2:.2f}× as long"],
    ]


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        rows = [*first_run(Path(folder)), *busy_cores()]
    peak = run_python("-c", _MANY_CLASSES)[2]
    rows.append(["25,000 synthetic rows in 5,000 classes", f"peak memory {peak / 1000:.1f} GB"])
    return {"machine": machine(), "rows": rows}


render = render_findings
