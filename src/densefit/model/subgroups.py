"""Scoring a model apart for each value of a column, such as each region."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import msgspec
import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.cells import Cells
from densefit.data.frames import frame_of_rows
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.data.sources import fetched_once, load_dataset, open_source
from densefit.data.spelling import as_text
from densefit.data.table import Table
from densefit.features.rows import Rows
from densefit.model.predictor import Predictor
from densefit.support.display import MOST_ROWS, html_table
from densefit.support.errors import DensefitError, counted
from densefit.support.progress import printable
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredNumbers
from densefit.tasks.task import Novelty

# These compare the model with the group's own mean, so a target that never varies has none.
_SHARES_EXPLAINED = ("r2", "d2")


class Subgroups(dict[Hashable, Evaluation]):
    """A dict from each value of a column to the evaluation of its rows, from `Model.evaluate`.

    The values are in order, and the key for a blank cell is None. Those from a text file are text.

    Attributes:
        column: The name of the column.
        overall: The evaluation of all the rows together.
    """

    def __init__(self, column: str, overall: Evaluation) -> None:
        super().__init__()
        self.column = column
        self.overall = overall

    @property
    def metric_names(self) -> list[str]:
        """The metrics that a table of the groups shows, with the headline first."""
        scored = self.overall.scored
        metrics = [metric for metric in self.overall.definitions.values() if metric.meaning]
        if isinstance(scored, ScoredNumbers) and len(scored.names) > 1:
            # The targets' units differ, so only each group's `by_target` gives their errors.
            metrics = [metric for metric in metrics if not metric.has_unit]
        metrics.sort(key=lambda metric: not metric.is_compared)
        names = [self.overall.headline.name, *(metric.name for metric in metrics)]
        return list(dict.fromkeys(names))

    def score(self, value: Hashable, name: str) -> float:
        """One group's value of a metric, or NaN if its rows cannot measure that."""
        evaluation = self[value]
        if name in _SHARES_EXPLAINED and evaluation.unscorable_reason:
            return math.nan
        return evaluation.measure(name).value

    def to_frame(self) -> IntoDataFrame:
        """A row for each group, with its `value`, its number of `rows`, and each metric."""
        names = self.metric_names
        rows = [self._row(value, names) for value in self]
        return frame_of_rows(("value", "rows", *names), rows)

    def summary(self) -> dict[str, object]:
        """What `densefit evaluate --by --json` prints."""
        groups = []
        for value, evaluation in self.items():
            text = None if value is None else as_text(value)
            groups.append({"value": text, **evaluation.summary()})
        return self.overall.summary() | {"by": self.column, "groups": groups}

    def _row(self, value: Hashable, names: list[str]) -> list[object]:
        return [value, len(self[value]), *(self.score(value, name) for name in names)]

    def __repr__(self) -> str:
        lines = [f"<densefit.Subgroups: {counted(len(self), 'value')} of {self.column!r}"]
        for value in list(self)[:MOST_ROWS]:
            lines.append(f"  {value!r}: {self[value].line()}")
        return "\n".join(map(printable, lines)) + ">"

    def _repr_html_(self) -> str:
        names = self.metric_names
        rows = [self._row(value, names) for value in self]
        return html_table(f"Scores by {self.column}", (self.column, "rows", *names), rows)


class NamedCells(NamedTuple):
    name: str
    cells: Cells


def load_with_column(
    data: object, labels: object, by: object, options: ReadOptions, template: Template
) -> tuple[RawDataset, NamedCells]:
    """Read labelled data, and `by`: the name of one of its columns, or a value for each row."""
    if not isinstance(by, str | int):
        raw = load_dataset(data, labels, options, template)
        column = _given_column(by)
    else:
        if isinstance(data, tuple) and len(data) == 2 and labels is None:
            data, labels = data
        # As the id column, a level of a pandas index is read too.
        options = msgspec.structs.replace(options, id_column=as_text(by))
        data = fetched_once(data, options)
        raw = load_dataset(data, labels, options, template)
        column = _named_column(as_text(by), raw.held_out, data, options, template)
    if len(column.cells) != len(raw.held_out.labels):
        raise DensefitError(
            f"there are {len(raw.held_out.labels):,} rows to score, but {len(column.cells):,} "
            "values to group them by"
        )
    return raw, column


def evaluate_subgroups(
    predictor: Predictor, rows: Rows, column: NamedCells, views: int | None
) -> Subgroups:
    task = predictor.task
    outputs = predictor.outputs(rows.encoded, rows.index, views=views)
    novelty = predictor.novelty(rows.encoded, rows.index)
    is_new = np.broadcast_to(novelty.is_new, (len(rows), 1))
    widening = np.broadcast_to(novelty.widening, (len(rows), task.target_count))
    subgroups = Subgroups(column.name, rows.evaluate(task, outputs, novelty))
    for value, places in _places_by_value(column.cells[rows.index]).items():
        own_novelty = Novelty(is_new[places], widening[places])
        subgroups[value] = rows[places].evaluate(task, outputs[places], own_novelty)
    return subgroups


def _named_column(
    name: str, raw_rows: RawRows, data: object, options: ReadOptions, template: Template
) -> NamedCells:
    table: object = raw_rows.table
    if not (isinstance(table, Table) and table.find(name)):
        # Reading has set apart the targets, the weights, the groups and the columns beside images.
        table = open_source(data, options, template).read()
    if not isinstance(table, Table):
        raise DensefitError(f"the data has no named columns, so there is no column {name!r}")
    name = table.resolve(name)
    return NamedCells(name, table.columns[name])


def _given_column(values: object) -> NamedCells:
    array = np.asarray(values, object)
    if array.ndim != 1:
        raise DensefitError("by must be the name of one column, or a value for each row")
    name = getattr(values, "name", None)
    return NamedCells(as_text(name) if name else "group", Cells.from_numpy(array))


def _places_by_value(cells: Cells) -> dict[Hashable, np.ndarray]:
    """The rows of each value: numbers in rising order, then text, and last the blank cells."""
    texts, firsts, codes = np.unique(cells.row_texts(), return_index=True, return_inverse=True)
    by_text = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    values = texts.tolist() if cells.is_text else cells.as_given()[firsts].tolist()
    places = {}
    for index in np.lexsort((cells.numbers[firsts], texts == "")):
        value = values[index] if texts[index] else None
        places[value] = by_text[index]
    return places
