"""Reading the training rows: fitting the schema and the task, and encoding the rows."""

from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from densefit.data.missing import blanked_labels, blanked_table, named_columns
from densefit.data.numbers import usual_decimal
from densefit.data.options import Names
from densefit.data.raw_dataset import Examples, RawDataset
from densefit.data.split import merged_groups
from densefit.features.encoded import Encoded
from densefit.features.rows import Rows
from densefit.features.schema import Schema
from densefit.features.schemas import AnySchema, fit_schema
from densefit.features.tables.columns import Date, Exposure, Number
from densefit.features.tables.inference import kind_of
from densefit.features.tables.schema import Reasons, TableSchema
from densefit.model.settings.config import Config
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes
from densefit.support.rounding import round_significant
from densefit.tasks.choice import AnyTask, TaskOptions, fit_task
from densefit.tasks.labels import find_labelled, label_columns
from densefit.tasks.numeric_labels import find_missing_codes
from densefit.tasks.thresholds import with_decision
from densefit.training.splits.copies import counted_rows
from densefit.training.splits.dependence import Grouping
from densefit.training.splits.leaks import find_leaks
from densefit.training.splits.observations import Observations


@dataclass(frozen=True)
class Reading:
    """The training rows that have a label, as they were given and as numbers."""

    raw: RawDataset
    config: Config  # With the codes for missing values, and an estimator's ambiguous columns.
    leaks: Reasons  # The columns that copy the target.
    schema: AnySchema
    task: AnyTask
    rows: Rows
    column_notes: Notes
    label_notes: Notes

    @classmethod
    def of(cls, raw: RawDataset, config: Config, task: AnyTask | None, for_estimator: bool) -> Self:
        """A `task` is used as it is. An estimator cannot ask the user, and sorts its classes."""
        notes = Notes()
        missing = _missing_codes(raw, config, notes, can_ask=not for_estimator)
        config = msgspec.structs.replace(config, missing=missing)
        given = _blanked(raw, missing)
        # A row of totals or units has no label, and must not sway what the columns are taken for.
        is_labelled = _labelled(given, config)
        examples = _with_usual_decimal(given[is_labelled], config)
        if for_estimator:
            config = _with_ambiguous_columns_as_given(examples, config, notes)
        leaks = {} if config.audit is False else find_leaks(examples, config)
        raw = replace(raw, train=examples)
        schema, encoded, column_notes = _read(raw, config, leaks)

        options = TaskOptions(
            config.task, _loss(config), config.output, config.label_separator, for_estimator
        )
        if task is None:
            rare_labels = _rare_labels(raw, schema)
            task = fit_task(raw, options, examples.dialect, encoded.dense, notes, rare_labels)
        task = with_decision(task, config.positive, None)
        labels = task.encode(examples.labels, examples.dialect, "the data", notes)
        rows = replace(Rows.of(encoded, examples, labels), names=given.names[is_labelled])
        dropped = len(given.labels) - len(rows)
        if dropped:
            where = " from the sample, and any others like them" if raw.remainder else ""
            notes.warn(f"Left out {counted(dropped, 'row')} with no label or no weight{where}")
        return cls(raw, config, leaks, schema, task, rows, column_notes, notes)

    @property
    def observations(self) -> Observations:
        table = self.raw.train.table
        if table:
            table = table.without(self.leaks)
        return Observations(self.rows, self.schema, self.task, table)

    def with_counted_rows(self) -> Self:
        """Read the rows that this frequency table counts, in place of its own."""
        raw = replace(self.raw, train=counted_rows(self.raw.train))
        reading = self.of(raw, self.config, self.task, for_estimator=False)
        return replace(reading, label_notes=self.label_notes)

    def with_groups(self, groups: np.ndarray, identifiers: tuple[str, ...]) -> Self:
        """Fit the schema again, to leave out identifiers and the values that one group alone has.

        They would not help with new groups, and a model would store them.
        """
        examples = self.raw.train
        all_groups = -1 - np.arange(len(examples.labels))
        all_groups[self.rows.index] = groups
        raw = replace(self.raw, train=replace(examples, groups=all_groups))
        left_out = dict(self.leaks)
        inputs = self.schema.column_names
        if not set(inputs) <= set(identifiers):
            left_out |= {name: "id" for name in inputs if name in identifiers}
        schema, encoded, notes = _read(raw, self.config, left_out)
        rows = replace(self.rows, encoded=encoded)
        return replace(self, schema=schema, rows=rows, column_notes=notes)

    def with_individuals(self, individuals: Grouping, groups: np.ndarray) -> Self:
        """Keep the input that marks individuals, but no other value that few of them share."""
        name = individuals.name
        if not (name and isinstance(self.schema, TableSchema)):
            return self
        sources = merged_groups(groups, individuals.groups[self.rows.index])
        reading = self.with_groups(sources, ())
        schema = reading.schema
        if name not in schema.column_names:
            return reading
        assert isinstance(schema, TableSchema)
        kept = self.schema.columns[self.schema.column_names.index(name)]
        columns = tuple(kept if column.name == name else column for column in schema.columns)
        schema = msgspec.structs.replace(schema, columns=columns, individual_column=name)
        encoded = schema.encode_training(self.raw.train.inputs, Notes())
        return replace(reading, schema=schema, rows=replace(self.rows, encoded=encoded))

    def with_claims_settings(self) -> Self:
        """Give a task of numbers its Tweedie power, and the place of the exposure."""
        task = self.task
        if self.config.tweedie_power:
            task = msgspec.structs.replace(task, tweedie_power=self.config.tweedie_power)
        if self.config.exposure_column:
            task = msgspec.structs.replace(task, exposure=_exposure(self.schema, self.rows))
        return replace(self, task=task)


def _missing_codes(raw: RawDataset, config: Config, notes: Notes, can_ask: bool) -> Names:
    """The codes that the user gave, or else any that a numeric target plainly has."""
    if config.missing is not None:
        named = {name.casefold() for name in named_columns(config.missing)}
        unknown = named - {name.casefold() for name in raw.columns}
        if unknown:
            raise DensefitError(f"missing names the column {unknown.pop()!r}, which is not there")
        return config.missing
    if config.task not in (None, "regression") or config.audit is False:
        return ()
    return find_missing_codes(raw.train, raw.targets, notes, can_ask)


def _blanked(raw: RawDataset, missing: Names) -> Examples:
    examples = replace(raw.train, labels=blanked_labels(raw.train.labels, raw.targets, missing))
    table = examples.table
    return replace(examples, inputs=blanked_table(table, missing)) if table else examples


def _labelled(examples: Examples, config: Config) -> np.ndarray:
    """The rows that have a label and a weight. Nothing is learnt from the others."""
    label_columns(examples.labels[:1])  # Refuses a shape that no task has.
    is_labelled = np.ones(len(examples.labels), bool)
    if not config.label_separator:  # With one, a blank is a row to which no label applies.
        is_labelled = find_labelled(examples.labels, examples.table)
    if not is_labelled.any():
        raise DensefitError("the target has no labels")
    is_used = is_labelled & (examples.row_weights > 0)
    if not is_used.any():
        raise DensefitError("every labelled row has a sample weight of zero")
    return is_used


def _loss(config: Config) -> str | None:
    if config.exposure_column and config.loss not in (None, "poisson", "tweedie"):
        raise DensefitError("an exposure needs the poisson or the tweedie loss")
    if config.tweedie_power and config.loss not in (None, "tweedie"):
        raise DensefitError("tweedie_power needs the tweedie loss")
    if config.loss:
        return config.loss
    if config.tweedie_power:
        return "tweedie"
    return "poisson" if config.exposure_column else None


def _exposure(schema: Schema, rows: Rows) -> tuple[int, float]:
    """The place of the exposure in the schema, and its mean."""
    places = [place for place, column in enumerate(schema.columns) if isinstance(column, Exposure)]
    if not places:
        raise DensefitError("exposure_column must name a column of a table that has no other role")
    exposures = rows.column(places[0])
    if (np.nan_to_num(rows.labels[exposures == 0]) > 0).any() or not exposures.any():
        raise DensefitError("a row with an exposure of 0 cannot have a target above 0")
    mean = round_significant(float(np.average(exposures, weights=rows.weights)), 3)
    return places[0], mean


def _rare_labels(raw: RawDataset, schema: Schema) -> np.ndarray | None:
    """One of each label in a large table, since its sample may have missed a class."""
    if not raw.remainder or not len(raw.remainder.distinct_labels):
        return None
    labels = schema.given_labels(raw.remainder.distinct_labels)
    return labels[find_labelled(labels, raw.train.table)]


def _with_usual_decimal(examples: Examples, config: Config) -> Examples:
    """Note which decimal mark most of a table's columns use, for those that leave it open."""
    table = examples.table
    if not table:
        return examples
    ignored = table.resolve_all(config.ignore or ())
    columns = list(table.without(ignored).columns.values())
    if examples.labels.dtype == object:
        columns += label_columns(examples.labels)
    dialect = table.dialect._replace(usual_decimal=usual_decimal(columns))
    return replace(examples, inputs=replace(table, dialect=dialect))


def _with_ambiguous_columns_as_given(examples: Examples, config: Config, notes: Notes) -> Config:
    """Take text as categories if only the user could say how it writes its dates or numbers."""
    table = examples.table
    if not table:
        return config
    settled = (config.ignore, config.numeric, config.categorical, config.dates, config.text)
    names = [name for group in settled for name in table.resolve_all(group or ())]
    for name, cells in table.without(names).columns.items():
        kind = kind_of(cells) if cells.is_text else None
        if kind not in (Date, Number):
            continue
        try:
            kind.fit(name, cells, table.dialect)
        except DensefitError as question:
            notes.warn(f"Read {name!r} as categories, just as it is written: {question}")
            categorical = (*(config.categorical or ()), name)
            config = msgspec.structs.replace(config, categorical=categorical)
    return config


def _read(raw: RawDataset, config: Config, left_out: Reasons) -> tuple[AnySchema, Encoded, Notes]:
    notes = Notes()
    schema = fit_schema(raw, config, left_out, notes)
    schema = msgspec.structs.replace(
        schema,
        weight_column=raw.weight_column,
        group_column=raw.group_column,
        missing=config.missing or (),
    )
    return schema, schema.encode_training(raw.train.inputs, notes), notes
