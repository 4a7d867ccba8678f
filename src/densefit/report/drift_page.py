"""The page of `densefit drift`: one HTML file, with a plot for each column that has drifted."""

from functools import partial
from pathlib import Path

from densefit.model.drift import Drift, Shift
from densefit.model.model import Model
from densefit.plots import distribution_shift
from densefit.report.parts import Breakdown, Figure
from densefit.report.rendering import render_page
from densefit.support.errors import counted, listing
from densefit.support.files import write_file
from densefit.support.formatting import percent

_FEWEST_COLUMNS = 2
_MOST_COLUMNS = 12
_MOST_PREDICTIONS = 4


def write_drift_page(path: Path, drift: Drift, name: str, model: Model, model_name: str) -> None:
    """`name` says what the new data is, and `model_name` where the model is saved."""
    count = max(_FEWEST_COLUMNS, min(len(drift.drifted), _MOST_COLUMNS))
    columns = [
        _figure(shift, f"{shift.change} ({shift.verdict}).") for shift in drift.columns[:count]
    ]
    predictions = [
        _figure(prediction.shift, f"{prediction}.")
        for prediction in drift.predictions[:_MOST_PREDICTIONS]
    ]
    rows = [
        (shift.name, f"{shift.size:.0%}", shift.verdict, shift.change) for shift in drift.columns
    ]
    page = render_page(
        "drift",
        name,
        drift=drift,
        about_model=_describe_model(model, model_name),
        has_range=model.predictor.training_range is not None,
        outside=_outside_table(drift),
        columns=columns,
        predictions=predictions,
        rows=rows,
    )
    write_file(path, page)


def is_drift_page(path: Path) -> bool:
    with path.open("rb") as file:
        return " · densefit drift</title>".encode() in file.read(4096)


def _describe_model(model: Model, name: str) -> str:
    model_id = model.provenance.model_id
    sentence = f"The rows are compared with the training data of the model {name!r} (id {model_id})"
    if model.schema.targets:
        sentence += f", which predicts {listing(model.schema.targets)}"
    return f"{sentence}."


def _outside_table(drift: Drift) -> Breakdown:
    outside = drift.outside_training
    share = percent(outside.rows / drift.rows)
    text = (
        f"Found {counted(outside.rows, 'row')} of {drift.rows:,} ({share}) with a value beyond "
        "the range of the training data, or with a new category. The answers for such rows are "
        "less reliable, and the column 'outside_training' of predictions marks them."
    )
    rows = []
    for name, count in outside.columns.items():
        rows.append((name, f"{count:,}", percent(count / drift.rows)))
    return Breakdown("Rows outside the training data", text, ("Column", "Rows", "Share"), rows)


def _figure(shift: Shift, caption: str) -> Figure:
    draw = partial(distribution_shift, shift.bins, shift.shares_before, shift.shares_after)
    return Figure(shift.name, caption, draw)
