"""Measuring a whole Python process."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_megabytes: float


def run_python(*arguments: object) -> Finished:
    line, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{line} failed")
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Finished(output, time.perf_counter() - start, peak)


def run_densefit(*arguments: object) -> Finished:
    return run_python("-m", "densefit", *arguments)
