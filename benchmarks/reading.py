"""Reading tables and predicting from them, against the first release in the same run."""

import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
FIRST_RELEASE = "dd040da"
_ROUNDS = 2
_READ = """
import sys, time
from densefit import Config
from densefit.data.sources import load_dataset
from densefit.{} import prepare
def seconds():
    start = time.perf_counter()
    prepare(load_dataset(sys.argv[1]), Config())
    return time.perf_counter() - start
print(min(seconds(), seconds()))
"""


class Version(NamedTuple):
    source: Path
    home_of_prepare: str

    def run(self, *arguments: object) -> tuple[str, float, float]:
        """Return Python's output, its seconds and its peak megabytes."""
        line, start = [sys.executable, *map(str, arguments)], time.perf_counter()
        environment = os.environ | {"PYTHONPATH": str(self.source)}
        with subprocess.Popen(
            line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment, text=True
        ) as process:
            output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{line} failed")
        peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return output, time.perf_counter() - start, peak


TODAY = Version(ROOT / "src", "preparation.prepare")


def _versions(folder: Path) -> tuple[Version, Version]:
    archive = folder / "released.tar"
    subprocess.run(
        ["git", "archive", "--output", archive, FIRST_RELEASE, "src"], cwd=ROOT, check=True
    )
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return Version(folder / "src", "training.problem"), TODAY


def against_the_first_release(folder: Path) -> list[list[str]]:
    adult = Path(os.environ["DENSEFIT_DATA"], "tables/adult-train.csv")
    lines, (old, new) = (
        [line for line in adult.read_text().splitlines(True) if line.strip()],
        _versions(folder),
    )
    for rows in (10 * len(lines), 100_000, 500_000):
        (folder / f"{rows}.csv").write_text("".join((lines * 16)[:rows]))
    before, after = (
        float(
            each.run("-c", _READ.format(each.home_of_prepare), folder / f"{10 * len(lines)}.csv")[0]
        )
        for each in (old, new)
    )
    for name, version in (("old", old), ("new", new)):
        version.run("-m", "densefit", "train", adult, "--out", folder / name, "--no-report")

    def predict(version: Version, model: str, rows: int = 500_000) -> tuple[float, float]:
        line = (
            "-m",
            "densefit",
            "predict",
            folder / model,
            folder / f"{rows}.csv",
            "--out",
            folder / "out.csv",
        )
        return min(version.run(*line)[1:] for _ in range(_ROUNDS))

    (slow, _), (same, _), (own, peak) = (
        predict(old, "old"),
        predict(new, "old"),
        predict(new, "new"),
    )
    return [
        [
            "Reading and encoding Adult at ten times its rows",
            f"{after:.2f} s; 0.1.0 takes {before / after:.1f}× as long",
        ],
        [
            "`predict` on 500,000 rows of Adult, with a model from 0.1.0",
            f"{same:.1f} s; 0.1.0 takes {slow / same:.1f}× as long",
        ],
        [
            "The same with today's default model",
            f"{own:.1f} s, against which 0.1.0 takes {slow / own:.1f}× as long; peak memory "
            f"{peak:.0f} MB, "
            f"and {predict(new, 'new', 100_000)[1]:.0f} MB on 100,000 rows",
        ],
    ]
