"""How training would read some data, as a table for the terminal and as a config to edit."""

import textwrap
from collections import defaultdict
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
from densefit.features.tables.schema import Reasons, TableSchema, has_merged_cases, kind_name
from densefit.model.settings.config import SETTINGS, Config, as_dict
from densefit.runs.sources import Sources
from densefit.support.progress import printable
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.prepare import prepare

_EXAMPLES, _EXAMPLE_LENGTH = 3, 24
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
    def of(cls, sources: Sources, config: Config) -> Self:
        raw = sources.read(config, may_sample=True)
        return cls(raw, config, prepare(raw, config, stores=False))

    def show(self) -> None:
        terminal = console.Console(markup=False, highlight=False, emoji=False)
        terminal.width = terminal.width if terminal.is_terminal else 1000
        headline, *notes = (note.text for note in self.dataset.notes)
        print(printable(headline))
        if self.columns:
            shown = table.Table(box=box.SIMPLE_HEAD, pad_edge=False)
            for title in ("Column", "Read as", "Gaps", "Distinct", "Examples"):
                is_number = title in ("Gaps", "Distinct")
                shown.add_column(title, justify="right" if is_number else "left", overflow="fold")
            for column in self.columns:
                shown.add_row(*(text.Text(printable(cell)) for cell in column))
            terminal.print(shown)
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
        raw, schema = self.raw, self.dataset.schema
        if not (raw.train.table and schema.columns):
            return []
        labels = schema.given_labels(raw.train.labels).reshape(len(raw.train.labels), -1)
        cells = blanked_table(raw.train.table, schema.missing).columns
        cells |= dict(zip(raw.targets, map(Cells.from_numpy, labels.T)))
        roles = {name: f"left out: {why}" for name, why in self.left_out.items()}
        roles |= dict.fromkeys(raw.targets, f"target: {self.dataset.target.task}")
        roles |= {raw.weight_column or "": "sample weights", raw.group_column or "": "groups"}
        return [self._summary(name, cells.get(name), roles.get(name, "")) for name in raw.columns]

    def as_toml(self) -> str:
        """The guesses as settings. Training with them unchanged gives the same model."""
        dataset, schema, inputs = self.dataset, self.dataset.schema, self.raw.train.table
        named = defaultdict(list)
        for column in schema.columns:
            # Naming a column as categorical would keep Female apart from female.
            is_merged = inputs and has_merged_cases(column, inputs, self.config)
            if column.source == column.name and not is_merged:
                named[_SETTING_FOR_KIND.get(column.kind)].append(column.name)
        named["ignore"] = [name for name in self.left_out if name != schema.id_column]
        times = [each.columns for each in dataset.nested if each.kind == "time"]
        guesses = {
            "target": list(self.raw.targets),
            "task": dataset.target.task,
            **{name: named[name] for name in (*_SETTING_FOR_KIND.values(), "ignore")},
            "id_column": schema.id_column,
            "time_column": times[0][0] if times and len(times[0]) == 1 else None,
            "missing": list(schema.missing),
        }
        settings = as_dict(self.config) | {name: value for name, value in guesses.items() if value}
        introduction = (
            f"How densefit reads {dataset.name}. Move a column to another list to change that. "
            f"Those in no list are inferred. {dataset.split_reason}."
        )
        parts = [_comment(introduction)]
        for name, value in settings.items():
            parts.append(_comment(SETTINGS[name].description) + tomli_w.dumps({name: value}))
        # A table of TOML would take in the settings that follow it.
        return "\n".join(sorted(parts, key=lambda part: "\n[" in part))

    def _summary(self, name: str, cells: Cells | None, role: str) -> ColumnSummary:
        if cells is None:
            return ColumnSummary(name, role, "", "", "")
        own = self._by_source.get(name, [])
        if own and own[0].kind not in ("category", "text"):
            gaps = np.isnan(own[0].encode(own[0].cells_in(cells), Tally())).sum()
        else:
            gaps = cells.counts @ np.array([is_missing(each) for each in cells.texts])
        commonest = map(cells.text_at, np.argsort(-cells.counts, kind="stable")[: _EXAMPLES + 1])
        examples = [_shortened(each) for each in commonest if each][:_EXAMPLES]
        return ColumnSummary(
            name,
            _described(own) if own else role,
            f"{gaps / len(cells):.1%}" if gaps else "",
            f"{len(cells.values):,}",
            " | ".join(examples),
        )

    @cached_property
    def _by_source(self) -> dict[str, list[AnyColumn]]:
        found = defaultdict(list)
        for column in self.dataset.schema.columns:
            found[column.source].append(column)
        return found


def _described(columns: list[AnyColumn]) -> str:
    """The kind of one of the user's columns, with any guess about how it is written."""
    first = columns[0]
    details = [f"{len(columns):,} items"] * (first.source != first.name)
    if isinstance(first, Number):
        details += [f"in {first.format.unit}"] * bool(first.format.unit)
        details += ["decimal comma"] * (first.format.decimal == "comma")
    if isinstance(first, Date):
        details += filter(None, (first.format.order, first.format.zone))
    return ", ".join([kind_name(first), *details])


def _shortened(example: str) -> str:
    return example if len(example) <= _EXAMPLE_LENGTH else f"{example[: _EXAMPLE_LENGTH - 3]}..."


def _comment(words: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable(words), 98))
