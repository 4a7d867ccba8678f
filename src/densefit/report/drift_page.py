"""The page of `densefit drift`: one HTML file, with a plot for each column that has drifted."""

from functools import partial
from pathlib import Path

from densefit.model.drift import Drift, Shift
from densefit.plots import distribution_shift
from densefit.report.parts import Figure
from densefit.report.rendering import render_page
from densefit.support.files import write_file

_FEWEST_COLUMNS = 2
_MOST_COLUMNS = 12
_MOST_PREDICTIONS = 4


def write_drift_page(path: Path, drift: Drift, name: str) -> None:
    """`name` says what the new data is."""
    count = max(_FEWEST_COLUMNS, min(len(drift.drifted), _MOST_COLUMNS))
    columns = [
        _figure(shift, f"{shift.change} ({shift.verdict}).") for shift in drift.columns[:count]
    ]
    predictions = [
        _figure(prediction.shift, f"{prediction}.")
        for prediction in drift.predictions[:_MOST_PREDICTIONS]
    ]
    rows = [
        (shift.name, f"{shift.size:.2f}", shift.verdict, shift.change) for shift in drift.columns
    ]
    page = render_page(
        "drift", name, drift=drift, columns=columns, predictions=predictions, rows=rows
    )
    write_file(path, page)


def is_drift_page(path: Path) -> bool:
    with path.open("rb") as file:
        return " · densefit drift</title>".encode() in file.read(4096)


def _figure(shift: Shift, caption: str) -> Figure:
    draw = partial(distribution_shift, shift.bins, shift.shares_before, shift.shares_after)
    return Figure(shift.name, caption, draw)
