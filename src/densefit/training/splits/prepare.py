"""From raw data to a dataset: fit its schema and its target, encode it, and split it."""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.data.labelled_table import group_numbers
from densefit.data.raw_dataset import Examples, RawDataset
from densefit.data.sources import load_dataset, options_for
from densefit.features.rows import IdColumn, Rows
from densefit.features.schema import Schema
from densefit.features.tables.schema import TableSchema
from densefit.model.settings.config import Config
from densefit.model.settings.folds import fold_count, validation_share, wants_validation
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.tasks.choice import AnyTask
from densefit.tasks.task import Task
from densefit.training.splits.audit import audit
from densefit.training.splits.copies import is_frequency_table
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.dependence import Dependence
from densefit.training.splits.observations import Observations
from densefit.training.splits.overlap import without_overlap, without_stored_copies
from densefit.training.splits.reading import Reading
from densefit.training.splits.splitter import Splitter
from densefit.training.splits.stored_rows import Key, StoredRows


class HeldOut(NamedTuple):
    """Data given apart from the training data, in any form that `load_dataset` takes."""

    validation: object = None
    test: object = None


NOTHING_APART = HeldOut()


def prepare(
    raw: RawDataset,
    config: Config,
    apart: HeldOut = NOTHING_APART,
    target: AnyTask | None = None,
    sorts_classes: bool = False,
    stores: bool = True,
) -> Dataset:
    """Fit the schema and the target, encode the rows, and split them for validation.

    `apart` is validation or test data that the user gave separately. A `target` is used as it is.
    Unless `stores` is false, the rows of a large table that are not in its sample go to disk.
    """
    reading = Reading.of(raw, config, target, for_estimator=sorts_classes)
    holds_rows_out = _holds_rows_out(raw, config, apart)
    may_divide_counts = holds_rows_out and config.audit is not False and not raw.remainder
    if may_divide_counts and is_frequency_table(reading.observations):
        reading = reading.with_counted_rows()

    has_groups = raw.train.groups is not None
    # A matrix's rows are searched for dependence only so that none leaks into held-out data.
    if not (reading.schema.columns or holds_rows_out):
        config = msgspec.structs.replace(config, audit=False)
    groups, found = audit(reading.observations, has_groups, config)
    if found.why_grouped and not has_groups and reading.schema.columns:
        reading = reading.with_groups(groups, found.identifiers)
    elif found.recurring and found.recurring.expects_new_groups:
        reading = reading.with_individuals(found.recurring, groups)
    reading = reading.with_claims_settings()

    notes = Notes(raw.notes).merge(reading.column_notes).merge(reading.label_notes)
    if raw.remainder:
        notes.tell(
            f"The table has {raw.remainder.total:,} rows, so it trains from disk. The columns and "
            f"the split are judged on {len(raw.train.labels):,} of them; --in-memory holds them all"
        )
    held_out = _HeldOutReading(reading.observations, found, has_groups, reading.config, notes)
    validation = held_out.part(apart.validation, raw.validation, "the validation data")
    test = held_out.part(apart.test, raw.test, "the test data")

    ids = IdColumn.of(reading.raw.train, reading.schema)
    rows = replace(reading.part, groups=groups, ids=ids)
    dataset = replace(_split(reading, rows, validation, found, notes), test=test)
    if stores:
        dataset = _with_stored_rows(dataset, reading)

    notes = Notes().tell(_headline(dataset)).merge(notes)
    if not dataset.has_ordinary_split:
        notes.warn(dataset.split_reason)
    return replace(dataset, notes=notes)


def prepare_with_validation(raw: RawDataset, config: Config, apart: HeldOut) -> Dataset:
    """For work that compares runs, which even the plain recipe must hold rows out for."""
    asked = msgspec.structs.replace(config, calibrate=True)
    if not (dataset := prepare(raw, asked, apart)).validation:
        raise DensefitError("comparing runs needs validation rows, and there are none")
    return dataset


def _holds_rows_out(raw: RawDataset, config: Config, apart: HeldOut) -> bool:
    has_sets = any(source is not None for source in (raw.validation, raw.test, *apart))
    return has_sets or (config.folds or 1) > 1 or wants_validation(config)


def _split(
    reading: Reading, rows: Rows, validation: Rows | None, found: Dependence, notes: Notes
) -> Dataset:
    """Divide the rows into folds. `validation` is the user's own set, if they gave one."""
    config = reading.config
    task = rows.fit_constant(reading.target)
    total = reading.raw.remainder.total if reading.raw.remainder else len(rows)
    strata = task.strata(rows.labels)
    splitter = Splitter(rows, strata, found, config.seed or 0)
    count = fold_count(config, reading.schema, total, task.width)
    share = 0.0 if validation else validation_share(config, len(rows), strata.max() + 1, total)
    folds = splitter.folds(count, share, must_fold=bool(config.folds))
    dataset = Dataset(reading.raw.name, reading.schema, task, folds, notes=notes, dependence=found)

    if validation:
        given = splitter.given(validation[task.is_known(validation.labels)])
        return replace(dataset, given=given) if len(folds) > 1 else replace(dataset, folds=given)
    if len(folds) > 1:
        return replace(dataset, harder=splitter.harder(1 / len(folds)))
    harder = splitter.harder(share) if folds[0].stopping else None
    return replace(dataset, harder=harder, validation_share=share)


def _with_stored_rows(dataset: Dataset, reading: Reading) -> Dataset:
    """Write the rows of a large table that are not in its sample to disk."""
    remainder = reading.raw.remainder
    if not remainder:
        return dataset
    assert isinstance(dataset.schema, TableSchema)
    examples = reading.raw.train
    keys = _tying_keys(dataset.dependence, has_groups=examples.groups is not None)
    sample = (examples, reading.part.rows)
    stored, target = StoredRows.write(
        remainder, sample, keys, dataset.schema, dataset.target, dataset.notes
    )
    test = dataset.test
    if test:
        test = without_stored_copies(test, reading.part, stored, reading.config, dataset.notes)
    return replace(dataset, target=target, test=test, stored=stored if stored.count else None)


def _tying_keys(found: Dependence, has_groups: bool) -> list[Key]:
    """What ties the stored rows of a large table to the rows of its sample."""

    def column(name: str) -> Key:
        return Key(lambda examples, _: group_numbers(examples.inputs.cells(name)))

    keys = [Key(lambda _, rows: rows.hashes())]
    if has_groups:
        keys.append(Key(lambda examples, _: np.asarray(examples.groups)))
    elif found.group_column:
        keys.append(column(found.group_column))
    if found.recurring and found.recurring.name:
        keys.append(column(found.recurring.name))
    if times := found.times:
        # An unknown time counts as the earliest, as it does in the splits.
        keys.append(Key(lambda e, _: np.nan_to_num(times.read(e.inputs), nan=-np.inf), True))
    return keys


class _HeldOutReading(NamedTuple):
    training: Observations
    found: Dependence
    has_groups: bool
    config: Config
    notes: Notes

    def part(self, source: object, within: Examples | None, what: str) -> Rows | None:
        """Read as a trained model would, and drop rows that overlap the training data."""
        examples, schema, target = within, self.training.schema, self.training.target
        if source is not None:
            options = msgspec.structs.replace(
                options_for(source, self.config), target=None, weight_column=None, group_column=None
            )
            raw = load_dataset(source, None, options, schema.template)
            self.notes.merge(note for note in raw.notes if note.is_notice)
            examples = raw.held_out
        if examples is None:
            return None
        part = labelled_part(examples, schema, target, what, found := Notes())
        self.notes.warn(*(n.text if what in n.text else f"{n.text} ({what})" for n in found))
        if self.config.audit is False:
            return part
        held = Observations(part, schema, target, examples.table)
        has_groups = self.has_groups and examples.groups is not None
        return without_overlap(held, self.training, self.found, has_groups, what, self.notes)


def labelled_part(
    examples: Examples, schema: Schema, target: Task, what: str, notes: Notes
) -> Rows:
    given = schema.given_labels(examples.labels)
    labels = target.encode_held_out(given, examples.dialect, what, notes)
    part = Rows.of(schema.encode(examples.inputs, notes), examples, labels)
    return replace(part, ids=IdColumn.of(examples, schema))


def _headline(dataset: Dataset) -> str:
    has_folds = len(dataset.validation_folds) > 1
    training_rows = dataset.training_rows
    sizes = []
    if dataset.validation and has_folds:
        training_rows += len(dataset.validation)
    elif dataset.validation:
        sizes.append(f"{len(dataset.validation):,} validation")
    if dataset.test:
        sizes.append(f"{len(dataset.test):,} test")
    counts = ", ".join([f"{training_rows:,} training", *sizes])
    folds = f" in {len(dataset.validation_folds)} folds" if has_folds else ""
    return (
        f"Read {dataset.name}: {counts} {dataset.schema.noun}{folds}. Task: "
        f"{dataset.target.description}"
    )
