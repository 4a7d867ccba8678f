"""What a limit of 50 kB costs a churn model in accuracy, and how fast it answers as C."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import densefit
from benchmarks import suite
from benchmarks.pages import machine, table
from densefit.model.export.c.syntax import literals

SPLITS = 5
SIZES = {"Default": None, "`--max-size 50kB`": "50kB"}

# This prints each row's probability, and then the microseconds a row of each pass over the rows.
_MAIN = r"""
#include <stdio.h>
#include <time.h>
#define MODEL_DECLARATIONS_ONLY
#include "model.c"

static const model_input rows[] = {ROWS};

int main(void) {
    const size_t count = sizeof rows / sizeof *rows;
    model_workspace workspace;
    model_output output;
    for (size_t row = 0; row < count; row++) {
        model_predict(&rows[row], &output, &workspace);
        printf("%.9g ", output.probabilities[1]);
    }
    puts("");
    for (int pass = 0; pass < 21; pass++) {
        const clock_t start = clock();
        for (size_t row = 0; row < count; row++)
            model_predict(&rows[row], &output, &workspace);
        printf("%g ", 1e6 * (clock() - start) / CLOCKS_PER_SEC / count);
    }
}
"""


class Figures(NamedTuple):
    auc: float
    microseconds: float
    model_bytes: int
    object_bytes: int
    largest_difference: float


class Results(TypedDict):
    machine: str
    figures: dict[str, list[Figures]]  # For each size, those of each split.


def initialisers(model: densefit.Model, rows: pd.DataFrame) -> str:
    members = [
        literals(rows[column.name].to_numpy(object if column.takes_strings else float))
        for column in model.schema.columns
    ]
    return ",\n".join(f"{{{', '.join(row)}}}" for row in zip(*members))


def measure(max_size: str | None, split: int, folder: Path) -> Figures:
    train, test = suite.read("classification", "telco_churn", split)
    model = densefit.train(*train, max_size=max_size)
    model.save(folder / "model.safetensors")
    model.export(folder / "model.c")
    (folder / "main.c").write_text(_MAIN.replace("ROWS", initialisers(model, test.inputs)))
    for arguments in (["-c", "model.c"], ["main.c", "model.o", "-o", "main", "-lm"]):
        subprocess.run(["cc", "-std=c99", "-O2", *arguments], cwd=folder, check=True)
    lines = subprocess.check_output([folder / "main"], text=True).splitlines()
    probabilities, times = (np.array(line.split(), float) for line in lines)
    return Figures(
        float(roc_auc_score(test.labels, probabilities)),
        float(np.median(times)),
        (folder / "model.safetensors").stat().st_size,
        (folder / "model.o").stat().st_size,
        float(abs(probabilities - model.predict_proba(test.inputs)[:, 1]).max()),
    )


def run() -> Results:
    with tempfile.TemporaryDirectory() as folder:
        figures = {
            title: [measure(size, split, Path(folder)) for split in range(SPLITS)]
            for title, size in SIZES.items()
        }
    return {"machine": machine(), "figures": figures}


def render(results: Results) -> str:
    by_size = {title: Figures(*np.transpose(each)) for title, each in results["figures"].items()}
    default, small = by_size.values()
    rows = [
        [
            title,
            f"{np.mean(each.auc):.4f}",
            f"{np.mean(each.microseconds):.1f} µs",
            f"{np.mean(each.model_bytes) / 1000:,.0f} kB",
            f"{np.mean(each.object_bytes) / 1000:,.0f} kB",
        ]
        for title, each in by_size.items()
    ]
    return (
        f"On {results['machine']}, as means over {SPLITS} splits.\n\n"
        f"{table(['Model', 'Test AUC', 'Time a row', 'Model file', 'Object file'], rows)}\n\n"
        f"On its worst split, the small model loses {np.max(default.auc - small.auc):.4f} of AUC. "
        "No probability differs from `predict_proba` by more than "
        f"{np.max([default.largest_difference, small.largest_difference]):.0e}."
    )
