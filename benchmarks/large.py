"""Tables that are larger than memory: their memory, their loss and how their time grows."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from benchmarks.pages import machine, render_findings

ROWS, COLUMNS, _ROWS_AT_ONCE = 20_000_000, 30, 200_000


class Run(NamedTuple):
    seconds: float
    gigabytes: float  # The peak of anonymous memory, which leaves out mapped and cached files.
    loss: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB, test log loss {self.loss:.4f}"


def write_table(path: Path, rows: int, seed: int) -> Path:
    """All the rows of one class come first, as the hardest order to learn from."""
    names = [*(f"x{place}" for place in range(COLUMNS)), "label"]
    schema = pa.schema([(name, pa.bool_() if name == "label" else pa.float32()) for name in names])
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for label in (False, True):
            random = np.random.default_rng(seed)
            for _ in range(rows // _ROWS_AT_ONCE):
                x = random.standard_normal((COLUMNS, _ROWS_AT_ONCE), np.float32)
                signal = x[0] * x[1] + np.sin(2 * x[2]) + (x[3] > 1) + x[4:12].sum(axis=0) / 3
                labels = signal + random.logistic(size=_ROWS_AT_ONCE) > 0
                writer.write_table(pa.table([*x, labels], schema=schema).filter(labels == label))
    return path


def train(data: Path, test: Path, *options: str) -> Run:
    """The whole command, with its report, in a process of its own. This needs Linux."""
    out, peak, start = data.with_name("run"), 0, time.perf_counter()
    line = [sys.executable, "-m", "densefit", "train", data, "--test", test, *options]
    with subprocess.Popen([*line, "--out", out, "--overwrite"], stdout=sys.stderr) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{line} failed")
    loss = json.loads((out / "metrics.json").read_text())["test"]["loss"]
    return Run(time.perf_counter() - start, peak * 1024 / 1e9, loss)


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        test = write_table(Path(name, "test.parquet"), _ROWS_AT_ONCE, seed=1)
        tenth = write_table(Path(name, "tenth.parquet"), ROWS // 10, seed=0)
        train(tenth, test, "--steps", "10")  # The one-time compile.
        in_memory, on_disk = train(tenth, test, "--in-memory"), train(tenth, test)
        whole = train(write_table(Path(name, "whole.parquet"), ROWS, seed=0), test)
    rows = [
        [f"{ROWS // 10:,} rows, with `--in-memory`", str(in_memory)],
        [f"{ROWS // 10:,} rows", str(on_disk)],
        [f"{ROWS:,} rows", f"{whole}; {whole.seconds / on_disk.seconds:.1f} times as long"],
    ]
    return {"machine": machine(), "rows": rows}


render = render_findings
