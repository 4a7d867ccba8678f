"""From raw data to a `Dataset`: read the rows, audit them, and divide them into folds."""

from dataclasses import replace

import msgspec

from densefit.data.checksum import DataChecksum
from densefit.data.input_rows import InputRows
from densefit.data.raw_dataset import RawDataset
from densefit.features.rows import IdColumn, Rows
from densefit.features.tables.schema import TableSchema
from densefit.model.settings.config import Config
from densefit.model.settings.folds import fold_counts, validation_share, wants_validation
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes
from densefit.tasks.choice import AnyTask
from densefit.training.splits.audit import audit
from densefit.training.splits.copies import is_frequency_table
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.dependence import Dependence
from densefit.training.splits.given_sets import read_given_set, without_stored_copies
from densefit.training.splits.reading import Reading
from densefit.training.splits.splitter import Splitter
from densefit.training.splits.stored_rows import StoredRows
from densefit.training.splits.training_rows import (
    read_training_rows,
    with_claims_settings,
    with_counted_rows,
    with_schema_for_groups,
    with_schema_for_individuals,
)
from densefit.training.splits.user_folds import Split, fold_notices, read_splits, user_folds


def prepare(
    raw: RawDataset,
    request: Config,
    validation_data: object = None,
    test_data: object = None,
    *,
    task: AnyTask | None = None,
    for_estimator: bool = False,
    stores: bool = True,
    dependence: Dependence | None = None,
) -> Dataset:
    """Fit the schema and the task, encode the rows, and split them for validation.

    Args:
        validation_data: The user's own validation set, in any form that `load_dataset` takes.
        test_data: Their test set, likewise.
        task: A task to use as it is.
        for_estimator: Whether to sort the classes as scikit-learn does, and ask no questions.
        stores: Whether the rows of a large table that are not in its sample go to disk.
        dependence: The audit's findings, if these rows are part of data that has had one.
    """
    if raw.fold_column and request.ignore:  # That column is set apart already.
        ignored = tuple(name for name in request.ignore if name != raw.fold_column)
        request = msgspec.structs.replace(request, ignore=ignored)
    reading = read_training_rows(raw, request, task, for_estimator)
    checksum = DataChecksum.of(reading.raw.train)
    has_validation_set = validation_data is not None or raw.validation is not None
    splits = read_splits(raw, reading, request, has_validation_set)
    holds_rows_out = _holds_rows_out(raw, request, validation_data, test_data)
    may_divide_counts = holds_rows_out and request.audit is not False and not raw.remainder
    if may_divide_counts and not (dependence or splits) and is_frequency_table(reading):
        reading = with_counted_rows(reading)

    if not dependence:
        # A matrix's rows are searched for dependence only so that none leaks into a score.
        has_purpose = bool(reading.schema.columns) or holds_rows_out
        dependence = audit(reading, request, is_audited=has_purpose and request.audit is not False)
    if dependence.why_grouped and raw.train.groups is None and reading.schema.columns:
        reading = with_schema_for_groups(reading, dependence)
    elif dependence.recurring and dependence.recurring.expects_new_groups:
        reading = with_schema_for_individuals(reading, dependence)
    reading = with_claims_settings(reading, request)

    notes = Notes(raw.notes).merge(reading.column_notes).merge(reading.label_notes)
    if raw.remainder:
        notes.tell(
            f"The table has {raw.remainder.total:,} rows, so it trains from disk. The columns and "
            f"the split are judged on {len(raw.train.labels):,} of them; --in-memory holds them all"
        )
    validation = read_given_set(
        validation_data, raw.validation, "the validation data", reading, dependence, notes
    )
    test = read_given_set(test_data, raw.test, "the test data", reading, dependence, notes)

    dataset = _split(reading, request, validation, dependence, splits, notes)
    input_rows = InputRows.of(reading.raw.train, raw.arguments.inputs)
    dataset = replace(dataset, test=test, notes=notes, checksum=checksum, input_rows=input_rows)
    if stores:
        dataset = _with_stored_rows(dataset, reading)
        if request.data_hash not in (None, dataset.checksum.hash):
            notes.warn(
                "This config was recorded for other data, and holds the choices that were made for "
                "that. For the best model of this data, give only your own settings"
            )

    notes = Notes().tell(_headline(dataset)).merge(notes)
    if not dataset.has_ordinary_split:
        notes.warn(dataset.split_reason)
    return replace(dataset, notes=notes)


def prepare_with_validation(
    raw: RawDataset,
    request: Config,
    validation_data: object = None,
    test_data: object = None,
    dependence: Dependence | None = None,
) -> Dataset:
    """For work that compares runs, which even the plain recipe must hold rows out for."""
    request = msgspec.structs.replace(request, calibrate=True)
    dataset = prepare(raw, request, validation_data, test_data, dependence=dependence)
    if not dataset.first_validation:
        raise DensefitError("comparing runs needs validation rows, and there are none")
    return dataset


def _holds_rows_out(raw: RawDataset, request: Config, *given_sets: object) -> bool:
    has_sets = any(source is not None for source in (raw.validation, raw.test, *given_sets))
    has_folds = request.folds is not None and request.folds > 1
    return has_sets or has_folds or request.has_user_folds or wants_validation(request)


def _split(
    reading: Reading,
    request: Config,
    validation: Rows | None,
    dependence: Dependence,
    splits: list[Split],
    notes: Notes,
) -> Dataset:
    """Divide the rows into folds. `validation` and `splits` are the user's, if they gave any."""
    ids = IdColumn.of(reading.raw.train, reading.schema)
    rows = replace(reading.rows, groups=dependence.groups, ids=ids)
    task = rows.fit_constant(reading.task)
    if splits:
        folds = user_folds(splits, rows, reading, request, notes)
        notes.warn(*fold_notices(folds, reading, dependence))
        return Dataset(reading.raw.name, reading.schema, task, folds, dependence=dependence)

    strata = task.strata(rows.labels)
    total = reading.raw.remainder.total if reading.raw.remainder else len(rows)
    parts, count = fold_counts(request, reading.schema, total, task.width)
    share = 0.0 if validation else validation_share(request, len(rows), strata.max() + 1, total)

    splitter = Splitter(rows, strata, dependence, request.seed or 0)
    folds = splitter.folds(parts, count, share, must_fold=bool(request.folds))
    dataset = Dataset(reading.raw.name, reading.schema, task, folds, dependence=dependence)
    if 1 < len(folds) <= count < parts:
        dataset = replace(dataset, validation_share=round(1 / parts, 4))
    if validation:
        given = splitter.given(validation[task.is_known(validation.labels)])
        if len(folds) > 1:
            return replace(dataset, given=given)
        return replace(dataset, folds=given)
    if len(folds) > 1:
        return replace(dataset, harder=splitter.harder(dataset.validation_share or 1 / len(folds)))
    harder = splitter.harder(share) if folds[0].validation else None
    return replace(dataset, harder=harder, validation_share=share)


def _with_stored_rows(dataset: Dataset, reading: Reading) -> Dataset:
    """Write the rows of a large table that are not in its sample to disk."""
    if not reading.raw.remainder:
        return dataset
    assert isinstance(dataset.schema, TableSchema)
    stored, task = StoredRows.write(
        reading.raw.remainder,
        reading.raw.train,
        reading.rows.encoded,
        dataset.dependence,
        dataset.schema,
        dataset.task,
        dataset.notes,
    )
    test = dataset.test
    if test and dataset.dependence.is_audited:
        test = without_stored_copies(test, reading.rows, stored, dataset.notes)
    dataset = replace(
        dataset, task=task, test=test, checksum=stored.checksum.merged(dataset.checksum)
    )
    return replace(dataset, stored=stored if stored.count else None)


def _headline(dataset: Dataset) -> str:
    folds = len(dataset.validation_folds)
    validation_rows = len(dataset.first_validation) if dataset.first_validation else 0
    has_user_folds = dataset.folds.kind == "user"
    if folds > 1 and has_user_folds:
        sizes = [f"{len(dataset.labelled):,} training"]
    elif folds > 1:
        sizes = [f"{dataset.training_rows + validation_rows:,} training"]
    elif validation_rows:
        sizes = [f"{dataset.training_rows:,} training", f"{validation_rows:,} validation"]
    else:
        sizes = [f"{dataset.training_rows:,} training"]
    if dataset.test:
        sizes.append(f"{len(dataset.test):,} test")
    headline = f"Read {dataset.name}: {', '.join(sizes)} {dataset.schema.noun}"
    if has_user_folds:
        headline += f" in your {counted(folds, 'fold')}"
    elif folds > 1:
        headline += f" in {folds} folds"
    return f"{headline}. Task: {dataset.task.description}"
