"""Reading a run folder's out-of-fold predictions back, as `Model.out_of_fold` gives them."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.fold_labels import fold_labels
from densefit.data.input_rows import InputRows
from densefit.data.spelling import as_text
from densefit.model.model import METRICS_FILE, OUT_OF_FOLD_FILE
from densefit.support.errors import reading
from densefit.tasks.classes import Classes
from densefit.tasks.task import AnswerOptions, Task

_TEXTS = ("file", "fold", "label", "labels")


def read_out_of_fold(folder: Path, task: Task, model_id: str) -> IntoDataFrame:
    from pyarrow import csv

    path = folder / OUT_OF_FOLD_FILE
    with reading(folder / METRICS_FILE, "a run's metrics"):
        metrics = json.loads((folder / METRICS_FILE).read_bytes())
    if metrics.get("provenance", {}).get("model_id") != model_id:
        raise AttributeError(
            f"{path} is from another model or an earlier release; read that file directly"
        )
    with reading(path, "a table of predictions"):
        table = csv.read_csv(
            path,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(column_types=dict.fromkeys(_TEXTS, pa.string())),
        )
        columns = _columns(table, task)

    total = metrics["split"]["input_rows"]
    if table.num_rows == total == len(table.column(0).unique()):
        positions = np.arange(total)
    elif table.column_names[0] == "row" and not metrics["split"]["skipped_rows"]:
        positions = table["row"].to_numpy() - 1
    else:
        raise AttributeError(
            f"{path} does not show where its rows lie among the data's; read that file directly"
        )
    return InputRows(total, positions).frame(np.arange(table.num_rows), columns)


def _columns(table: pa.Table, task: Task) -> dict[str, np.ndarray]:
    """The fold and the predictions, with the types that they had before they were written."""
    columns = {"fold": np.array(fold_labels(_texts(table["fold"])), object)}
    answers = task.answers(np.zeros((1, task.width), np.float32), AnswerOptions())
    for name in answers.columns:
        if name == "label" and isinstance(task, Classes):
            # The writer may have put a mark before any text, which a class may also start with.
            classes = {as_text(value).removeprefix("'"): value for value in task.values}
            columns[name] = np.array([classes[text] for text in _texts(table[name])], object)
        elif name == "labels":
            columns[name] = np.array(_texts(table[name]), object)
        else:
            columns[name] = table[name].cast(pa.float64()).to_numpy()
    return columns


def _texts(column: pa.ChunkedArray) -> list[str]:
    """The cells without the mark that keeps a spreadsheet from running them."""
    return [text.removeprefix("'") for text in column.to_pylist()]
