"""How training would read some data, as a table for the terminal and as a config to edit."""

import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import tomli_w
from rich import box, console, table, text

from densefit.data.cells import Cells, Tally
from densefit.data.missing import blanked_table
from densefit.data.raw_dataset import RawDataset
from densefit.data.spelling import is_missing
from densefit.features.tables.columns import Date, Number
from densefit.features.tables.inference import AnyColumn
from densefit.features.tables.schema import Reasons, TableSchema, kind_name
from densefit.features.tables.schema_fitting import has_merged_cases
from densefit.model.settings.config import SETTINGS, Config, as_dict
from densefit.runs.user_data import UserData
from densefit.support.errors import listing
from densefit.support.progress import printable
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.prepare import prepare

_EXAMPLES = 3
_EXAMPLE_LENGTH = 24
_SETTING_FOR_KIND = {
    "number": "numeric",
    "category": "categorical",
    "date": "dates",
    "text": "text",
}
_OVERRIDES = (
    "To read a column otherwise, name it in --numeric, --categorical, --dates, --text or --ignore. "
    "--missing declares a code such as -200."
)


class ColumnSummary(NamedTuple):
    name: str
    reading: str  # Its kind or its role, or why it is left out.
    gaps: str
    distinct: str
    examples: str


@dataclass(frozen=True)
class Inspection:
    raw: RawDataset
    config: Config
    dataset: Dataset

    @classmethod
    def of(cls, user_data: UserData, config: Config) -> Self:
        raw = user_data.read(config, may_sample=True)
        return cls(raw, config, prepare(raw, config, stores=False))

    def show(self) -> None:
        headline, *notes = (note.text for note in self.dataset.notes)
        print(printable(headline))
        if self.columns:
            _print_table(self.columns)
        # The table has said what each column is read as.
        said = [note for note in notes if not note.startswith(("Read as", "Left out (ignored"))]
        if self.dataset.has_ordinary_split:  # Any other split has a note.
            said.append(self.dataset.split_reason)
        if self.columns:
            said.append(_OVERRIDES)
        for line in said:
            print(printable(line))

    @property
    def left_out(self) -> Reasons:
        schema = self.dataset.schema
        return schema.left_out if isinstance(schema, TableSchema) else {}

    @cached_property
    def columns(self) -> list[ColumnSummary]:
        raw = self.raw
        schema = self.dataset.schema
        if not (raw.train.table and schema.columns):
            return []
        labels = schema.given_labels(raw.train.labels).reshape(len(raw.train.labels), -1)
        cells = blanked_table(raw.train.table, schema.missing).columns
        cells |= dict(zip(raw.targets, map(Cells.from_numpy, labels.T)))
        roles = {name: f"left out: {why}" for name, why in self.left_out.items()}
        roles |= dict.fromkeys(raw.targets, f"target: {self.dataset.task.kind}")
        if raw.weight_column:
            roles[raw.weight_column] = "sample weights"
        if raw.group_column:
            roles[raw.group_column] = "groups"
        if raw.fold_column:
            roles[raw.fold_column] = "folds"
        return [self._summary(name, cells.get(name), roles.get(name, "")) for name in raw.columns]

    def as_toml(self) -> str:
        """The guesses as settings. Training with them unchanged gives the same model."""
        settings = as_dict(self.config)
        settings |= {name: value for name, value in self._guesses().items() if value}
        introduction = (
            f"How densefit reads {self.dataset.name}. Move a column to another list to change "
            f"that. Those in no list are inferred. {self.dataset.split_reason}."
        )
        parts = [_comment(introduction)]
        for name, value in settings.items():
            parts.append(_comment(SETTINGS[name].description) + tomli_w.dumps({name: value}))
        # A table of TOML would take in the settings that follow it.
        return "\n".join(sorted(parts, key=lambda part: "\n[" in part))

    def _guesses(self) -> dict[str, object]:
        schema = self.dataset.schema
        inputs = self.raw.train.table
        named: dict[str, list[str]] = {setting: [] for setting in _SETTING_FOR_KIND.values()}
        for column in schema.columns:
            # Naming a column as categorical would keep Female apart from female.
            if inputs and has_merged_cases(column, inputs, self.config):
                continue
            if column.source == column.name and column.kind in _SETTING_FOR_KIND:
                named[_SETTING_FOR_KIND[column.kind]].append(column.name)

        time_column = None
        harder = self.dataset.harder
        if harder and harder.kind == "time" and len(harder.columns) == 1:
            time_column = harder.columns[0]
        return {
            "target": list(self.raw.targets),
            "task": self.dataset.task.kind,
            **named,
            "ignore": [name for name in self.left_out if name != schema.id_column],
            "id_column": schema.id_column,
            "time_column": time_column,
            "missing": list(schema.missing),
        }

    def _summary(self, name: str, cells: Cells | None, role: str) -> ColumnSummary:
        if cells is None:
            return ColumnSummary(name, role, "", "", "")
        schema = self.dataset.schema
        assert isinstance(schema, TableSchema)
        columns = [schema.columns[place] for place in schema.places_by_source.get(name, [])]
        if columns and columns[0].kind not in ("category", "text"):
            values = columns[0].encode(columns[0].cells_in(cells), Tally())
            gaps = np.isnan(values).sum()
        else:
            gaps = cells.counts @ np.array([is_missing(written) for written in cells.texts])
        commonest_first = np.argsort(-cells.counts, kind="stable")
        # One more is read than is shown, since one of them may be blank.
        commonest = [cells.text_at(place) for place in commonest_first[: _EXAMPLES + 1]]
        examples = [_shortened(example) for example in commonest if example]
        return ColumnSummary(
            name,
            _described(columns) if columns else role,
            f"{gaps / len(cells):.1%}" if gaps else "",
            f"{len(cells.values):,}",
            " | ".join(examples[:_EXAMPLES]),
        )


def _print_table(columns: list[ColumnSummary]) -> None:
    shown = table.Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("Column", "Read as", "Gaps", "Distinct", "Examples"):
        is_number = title in ("Gaps", "Distinct")
        shown.add_column(title, justify="right" if is_number else "left", overflow="fold")
    for column in columns:
        shown.add_row(*(text.Text(printable(cell)) for cell in column))
    terminal = console.Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 1000
    terminal.print(shown)


def _described(columns: list[AnyColumn]) -> str:
    """The kind of one of the user's columns, with any guess about how it is written."""
    first = columns[0]
    details = [kind_name(first)]
    if first.is_list_item:
        details.append(f"{len(columns):,} items")
    if isinstance(first, Number) and first.format.unit:
        details.append(f"in {first.format.unit}")
    if isinstance(first, Number) and first.format.decimal == "comma":
        details.append("decimal comma")
    if isinstance(first, Number) and first.indicated:
        details.append(f"or {listing(first.indicated)}")
    if isinstance(first, Date):
        details += filter(None, (first.format.order, first.format.zone))
    return ", ".join(details)


def _shortened(example: str) -> str:
    return example if len(example) <= _EXAMPLE_LENGTH else f"{example[: _EXAMPLE_LENGTH - 3]}..."


def _comment(words: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable(words), 98))
