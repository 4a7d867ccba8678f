"""What one answer, reasons, the baselines and a pretrained encoder cost."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from catboost import CatBoostClassifier

import densefit
from benchmarks import suite
from benchmarks.pages import machine, render_findings
from benchmarks.processes import run_python
from benchmarks.steps import timed

_BASELINES = """
import sys, time, densefit
from densefit.report.outcome import Outcome
fit, start = Outcome.comparison.func, time.perf_counter()
def timed(outcome):
    before = time.perf_counter()
    comparison = fit(outcome)
    print(time.perf_counter() - before, before - start)
    return comparison
Outcome.comparison.func = timed
densefit.train(sys.argv[1], target=sys.argv[2] or None, out=sys.argv[3], overwrite=True)
"""


def telco() -> list[list[str]]:
    train, test = suite.read("classification", "telco_churn")
    ours, words = densefit.train(*train), list(train.inputs.select_dtypes(exclude="number"))
    theirs = CatBoostClassifier(cat_features=words, verbose=0, allow_writing_files=False).fit(
        *train
    )
    rows = [test.inputs.iloc[[place]] for place in range(500)]
    times = [[timed(lambda m=m, r=row: m.predict(r))() for m in (ours, theirs)] for row in rows]
    own, other = 1000 * np.median(times, axis=0)
    reasons = timed(lambda: ours.explain(test.inputs[:1000]))()
    return [
        [
            "`predict` on one row of Telco, in a frame",
            f"densefit {own:.2f} ms; CatBoost {other:.2f} ms",
        ],
        ["`explain` on 1,000 rows of Telco", f"{reasons:.1f} s"],
    ]


def baselines(folder: str) -> list[str]:
    data, found = Path(os.environ["DENSEFIT_DATA"]), []
    for name, target in [
        ("tables/penguins.csv", "species"),
        ("suite/classification/telco_churn.csv.gz", ""),
        ("suite/regression/ames.csv.gz", ""),
        ("tables/LetterRecognition.csv", "lettr"),
    ]:
        added, before = map(
            float, run_python("-c", _BASELINES, data / name, target, folder)[0].split()
        )
        found.append(f"`{Path(name).name.split('.')[0]}` {added:.1f} s on top of {before:.0f} s")
    return ["What the baselines add to a run, with scikit-learn's import", "; ".join(found)]


def photos(folder: str) -> list[str]:
    """The encoder is downloaded already, and no picture has been encoded before."""
    from densefit.features.pretrained.weights import locate

    locate("facebook/dinov2-small", None)
    os.environ["DENSEFIT_CACHE"], found = f"{folder}/cache", []
    data = Path(os.environ["DENSEFIT_DATA"], "ants-and-bees")
    for title, options in (
        ("pixels", []),
        ("`--encoder facebook/dinov2-small`", ["--encoder", "facebook/dinov2-small"]),
    ):
        line = "-m", "densefit", "train", data, "--json", "--out", folder, "--overwrite", *options
        output, seconds, _ = run_python(*line)
        found.append(f"{title} {json.loads(output)['test']['accuracy']:.1%} in {seconds:.0f} s")
    return ["Ants and bees: test accuracy, and the whole command", "; ".join(found)]


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return {"machine": machine(), "rows": [*telco(), baselines(folder), photos(folder)]}


render = render_findings
