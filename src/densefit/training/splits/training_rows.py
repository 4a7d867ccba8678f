"""Reading the training rows: fitting the schema and the task, and encoding the rows."""

from dataclasses import replace

import msgspec
import numpy as np

from densefit.data.missing import blanked_labels, blanked_table, named_columns
from densefit.data.numbers import usual_decimal
from densefit.data.options import Names, ReadOptions
from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.data.split import merged_groups
from densefit.features.rows import Rows
from densefit.features.schema import Schema
from densefit.features.schema_choice import AnySchema, fit_schema
from densefit.features.tables.columns import Date, Exposure, Number
from densefit.features.tables.inference import kind_of
from densefit.features.tables.schema import Reasons, TableSchema
from densefit.model.settings.config import Config
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes
from densefit.support.rounding import round_significant
from densefit.tasks.choice import AnyTask, TaskOptions, fit_task, with_metric
from densefit.tasks.labels import find_labelled, label_columns
from densefit.tasks.numeric_labels import find_missing_codes
from densefit.tasks.thresholds import with_decision
from densefit.training.splits.dependence import Dependence
from densefit.training.splits.leaks import find_leaks
from densefit.training.splits.reading import Reading

_MOST_COUNTED_ROWS = 20_000


def read_training_rows(
    raw: RawDataset, request: Config, task: AnyTask | None, for_estimator: bool
) -> Reading:
    """A `task` is used as it is. An estimator cannot ask the user, and sorts its classes."""
    notes = Notes()
    missing = _missing_codes(raw, request, notes, can_ask=not for_estimator)
    options: ReadOptions = msgspec.structs.replace(request, missing=missing)
    given = _blanked(raw, missing)
    # A row of totals or units has no label, and must not sway what the columns are taken for.
    is_labelled = _labelled(given, options)
    raw_rows = _with_usual_decimal(given[is_labelled], options)
    if for_estimator:
        options = _with_ambiguous_columns_as_given(raw_rows, options, notes)
    leaks = {} if request.audit is False else find_leaks(raw_rows, options)
    raw = replace(raw, train=raw_rows)
    column_notes = Notes()
    schema = _fit_schema(raw, options, leaks, column_notes)
    encoded = schema.encode_training(raw_rows.inputs, column_notes)

    task_options = TaskOptions(
        request.task,
        _loss(request),
        request.output,
        request.label_separator,
        for_estimator,
        request.metric,
    )
    if task is None:
        rare_labels = _rare_labels(raw, schema)
        task = fit_task(raw, task_options, raw_rows.dialect, encoded.dense, notes, rare_labels)
    task = with_metric(task, request.metric)
    task = with_decision(task, request.positive, None)
    labels = task.encode(raw_rows.labels, raw_rows.dialect, "the data", notes)
    rows = replace(Rows.of(encoded, raw_rows, labels), names=given.names[is_labelled])
    dropped = len(given.labels) - len(rows)
    if dropped:
        where = " from the sample, and any others like them" if raw.remainder else ""
        notes.warn(f"Left out {counted(dropped, 'row')} with no label or no weight{where}")
    return Reading(raw, schema, task, rows, notes, column_notes, options, leaks)


def with_counted_rows(reading: Reading) -> Reading:
    """Read the rows that a frequency table counts, so that a split can divide a count among folds.

    If they would be very many, each row stands for several.
    """
    counts = reading.raw.train.row_weights
    cases_per_row = max(1.0, counts.sum() / _MOST_COUNTED_ROWS)
    repeats = np.ceil(counts / cases_per_row).astype(int)
    originals = np.repeat(np.arange(len(counts)), repeats)
    raw_rows = replace(reading.raw.train[originals], weights=(counts / repeats)[originals])

    raw = replace(reading.raw, train=raw_rows)
    notes = Notes()
    schema = _fit_schema(raw, reading.options, reading.leaks, notes)
    labels = reading.task.encode(raw_rows.labels, raw_rows.dialect, "the data", Notes())
    rows = Rows.of(schema.encode_training(raw_rows.inputs, notes), raw_rows, labels)
    rows = replace(rows, names=reading.rows.names[originals])
    return replace(reading, raw=raw, schema=schema, rows=rows, column_notes=notes)


def with_schema_for_groups(reading: Reading, dependence: Dependence) -> Reading:
    """Fit the schema again, to leave out identifiers and the values that one group alone has.

    They would not help with new groups, and a model would store them.
    """
    notes = Notes()
    left_out = dict(reading.leaks)
    inputs = reading.schema.column_names
    if not set(inputs) <= set(dependence.identifiers):
        left_out |= {name: "id" for name in inputs if name in dependence.identifiers}
    schema = _fit_schema(_grouped(reading, dependence.groups), reading.options, left_out, notes)
    return _encoded_again(reading, schema, notes)


def with_schema_for_individuals(reading: Reading, dependence: Dependence) -> Reading:
    """Keep the input that marks individuals, but no other value that few of them share."""
    individuals = dependence.recurring
    if not (individuals and individuals.name and isinstance(reading.schema, TableSchema)):
        return reading
    notes = Notes()
    groups = merged_groups(dependence.groups, individuals.groups[reading.rows.index])
    schema = _fit_schema(_grouped(reading, groups), reading.options, reading.leaks, notes)
    name = individuals.name
    if name in schema.column_names:
        assert isinstance(schema, TableSchema)
        kept = reading.schema.columns[reading.schema.column_names.index(name)]
        columns = tuple(kept if column.name == name else column for column in schema.columns)
        schema = msgspec.structs.replace(schema, columns=columns, individual_column=name)
    return _encoded_again(reading, schema, notes)


def with_claims_settings(reading: Reading, request: Config) -> Reading:
    """Give a task of numbers its Tweedie power, and the place of the exposure."""
    if not (request.tweedie_power or request.exposure_column):
        return reading
    task = reading.task
    if request.tweedie_power:
        task = msgspec.structs.replace(task, tweedie_power=request.tweedie_power)
    if request.exposure_column:
        task = msgspec.structs.replace(task, exposure=_exposure(reading.schema, reading.rows))
    return replace(reading, task=task)


def _fit_schema(
    raw: RawDataset, options: ReadOptions, left_out: Reasons, notes: Notes
) -> AnySchema:
    return msgspec.structs.replace(
        fit_schema(raw, options, left_out, notes),
        weight_column=raw.weight_column,
        group_column=raw.group_column,
        missing=options.missing or (),
    )


def _grouped(reading: Reading, groups: np.ndarray) -> RawDataset:
    """The data with these groups. A row that is not among the reading's is tied to no other."""
    raw_rows = reading.raw.train
    all_groups = -1 - np.arange(len(raw_rows.labels))
    all_groups[reading.rows.index] = groups
    return replace(reading.raw, train=replace(raw_rows, groups=all_groups))


def _encoded_again(reading: Reading, schema: AnySchema, notes: Notes) -> Reading:
    encoded = schema.encode_training(reading.raw.train.inputs, notes)
    rows = replace(reading.rows, encoded=encoded)
    return replace(reading, schema=schema, rows=rows, column_notes=notes)


def _missing_codes(raw: RawDataset, request: Config, notes: Notes, can_ask: bool) -> Names:
    """The codes that the user gave, or else any that a numeric target plainly has."""
    if request.missing is not None:
        named = {name.casefold() for name in named_columns(request.missing)}
        unknown = named - {name.casefold() for name in raw.columns}
        if unknown:
            raise DensefitError(f"missing names the column {unknown.pop()!r}, which is not there")
        return request.missing
    if request.task not in (None, "regression") or request.audit is False:
        return ()
    return find_missing_codes(raw.train, raw.targets, notes, can_ask)


def _blanked(raw: RawDataset, missing: Names) -> RawRows:
    raw_rows = replace(raw.train, labels=blanked_labels(raw.train.labels, raw.targets, missing))
    table = raw_rows.table
    return replace(raw_rows, inputs=blanked_table(table, missing)) if table else raw_rows


def _labelled(raw_rows: RawRows, options: ReadOptions) -> np.ndarray:
    """The rows that have a label and a weight. Nothing is learnt from the others."""
    label_columns(raw_rows.labels[:1])  # Refuses a shape that no task has.
    is_labelled = np.ones(len(raw_rows.labels), bool)
    if not options.label_separator:  # With one, a blank is a row to which no label applies.
        is_labelled = find_labelled(raw_rows.labels, raw_rows.table)
    if not is_labelled.any():
        raise DensefitError("the target has no labels")
    is_used = is_labelled & (raw_rows.row_weights > 0)
    if not is_used.any():
        raise DensefitError("every labelled row has a sample weight of zero")
    return is_used


def _loss(request: Config) -> str | None:
    if request.exposure_column and request.loss not in (None, "poisson", "tweedie"):
        raise DensefitError("an exposure needs the poisson or the tweedie loss")
    if request.tweedie_power and request.loss not in (None, "tweedie"):
        raise DensefitError("tweedie_power needs the tweedie loss")
    if request.loss:
        return request.loss
    if request.tweedie_power:
        return "tweedie"
    return "poisson" if request.exposure_column else None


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


def _with_usual_decimal(raw_rows: RawRows, options: ReadOptions) -> RawRows:
    """Note which decimal mark most of a table's columns use, for those that leave it open."""
    table = raw_rows.table
    if not table:
        return raw_rows
    ignored = table.resolve_all(options.ignore or ())
    columns = list(table.without(ignored).columns.values())
    if raw_rows.labels.dtype == object:
        columns += label_columns(raw_rows.labels)
    dialect = table.dialect._replace(usual_decimal=usual_decimal(columns))
    return replace(raw_rows, inputs=replace(table, dialect=dialect))


def _with_ambiguous_columns_as_given(
    raw_rows: RawRows, options: ReadOptions, notes: Notes
) -> ReadOptions:
    """Take text as categories if only the user could say how it writes its dates or numbers."""
    table = raw_rows.table
    if not table:
        return options
    settled = (options.ignore, options.numeric, options.categorical, options.dates, options.text)
    names = [name for group in settled for name in table.resolve_all(group or ())]
    for name, cells in table.without(names).columns.items():
        kind = kind_of(cells) if cells.is_text else None
        if kind not in (Date, Number):
            continue
        try:
            kind.fit(name, cells, table.dialect)
        except DensefitError as question:
            notes.warn(f"Read {name!r} as categories, just as it is written: {question}")
            categorical = (*(options.categorical or ()), name)
            options = msgspec.structs.replace(options, categorical=categorical)
    return options
