"""From raw data to a `Dataset`: read the rows, audit them, and divide them into folds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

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
from densefit.tasks.task import Task, encode_held_out
from densefit.training.splits.audit import Audit, audit
from densefit.training.splits.copies import is_frequency_table
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.dependence import Dependence
from densefit.training.splits.observations import Observations
from densefit.training.splits.overlap import without_overlap, without_stored_copies
from densefit.training.splits.reading import Reading
from densefit.training.splits.splitter import Splitter
from densefit.training.splits.stored_rows import StoredRows


class GivenApart(NamedTuple):
    """Data given apart from the training data, in any form that `load_dataset` takes."""

    validation: object = None
    test: object = None


NOTHING_APART = GivenApart()


def prepare(
    raw: RawDataset,
    config: Config,
    apart: GivenApart = NOTHING_APART,
    task: AnyTask | None = None,
    for_estimator: bool = False,
    stores: bool = True,
    findings: Audit | None = None,
) -> Dataset:
    """Fit the schema and the task, encode the rows, and split them for validation.

    `apart` is validation or test data that the user gave separately. A `task` is used as it is.
    `for_estimator` sorts the classes as scikit-learn does, and asks the user no questions.
    Unless `stores` is false, the rows of a large table that are not in its sample go to disk.
    `findings` take the place of the audit, if these rows are part of data that has had one.
    """
    reading = Reading.of(raw, config, task, for_estimator)
    holds_rows_out = _holds_rows_out(raw, config, apart)
    may_divide_counts = holds_rows_out and config.audit is not False and not raw.remainder
    if not findings and may_divide_counts and is_frequency_table(reading.observations):
        reading = reading.with_counted_rows()

    # A matrix's rows are searched for dependence only so that none leaks into held-out data.
    if not (reading.schema.columns or holds_rows_out):
        config = msgspec.structs.replace(config, audit=False)
    has_groups = raw.train.groups is not None
    if not findings:
        findings = audit(reading.observations, has_groups, config)
    groups, dependence = findings
    if dependence.why_grouped and not has_groups and reading.schema.columns:
        reading = reading.with_groups(groups, dependence.identifiers)
    elif dependence.recurring and dependence.recurring.expects_new_groups:
        reading = reading.with_individuals(dependence.recurring, groups)
    reading = reading.with_claims_settings()

    notes = Notes(raw.notes).merge(reading.column_notes).merge(reading.label_notes)
    if raw.remainder:
        notes.tell(
            f"The table has {raw.remainder.total:,} rows, so it trains from disk. The columns and "
            f"the split are judged on {len(raw.train.labels):,} of them; --in-memory holds them all"
        )
    reader = _ApartReader(reading.observations, dependence, has_groups, reading.config, notes)
    validation = reader.read(apart.validation, raw.validation, "the validation data")
    test = reader.read(apart.test, raw.test, "the test data")

    rows = replace(reading.rows, groups=groups, ids=IdColumn.of(reading.raw.train, reading.schema))
    dataset = _split(reading, rows, validation, dependence)
    dataset = replace(dataset, test=test, notes=notes)
    if stores:
        dataset = _with_stored_rows(dataset, reading)

    notes = Notes().tell(_headline(dataset)).merge(notes)
    if not dataset.has_ordinary_split:
        notes.warn(dataset.split_reason)
    return replace(dataset, notes=notes)


def prepare_with_validation(
    raw: RawDataset, config: Config, apart: GivenApart, findings: Audit | None = None
) -> Dataset:
    """For work that compares runs, which even the plain recipe must hold rows out for."""
    dataset = prepare(
        raw, msgspec.structs.replace(config, calibrate=True), apart, findings=findings
    )
    if not dataset.first_validation:
        raise DensefitError("comparing runs needs validation rows, and there are none")
    return dataset


def labelled_rows(examples: Examples, schema: Schema, task: Task, what: str, notes: Notes) -> Rows:
    """Encode examples that the schema and the task were not fitted to."""
    given = schema.given_labels(examples.labels)
    labels = encode_held_out(task, given, examples.dialect, what, notes)
    rows = Rows.of(schema.encode(examples.inputs, notes), examples, labels)
    return replace(rows, ids=IdColumn.of(examples, schema))


def _holds_rows_out(raw: RawDataset, config: Config, apart: GivenApart) -> bool:
    has_sets = any(source is not None for source in (raw.validation, raw.test, *apart))
    has_folds = config.folds is not None and config.folds > 1
    return has_sets or has_folds or wants_validation(config)


@dataclass(frozen=True)
class _ApartReader:
    """Reads a validation or test set as a trained model would."""

    training: Observations
    dependence: Dependence
    has_groups: bool  # Whether the user gave groups for the training rows.
    config: Config
    notes: Notes

    def read(self, source: object, included: Examples | None, what: str) -> Rows | None:
        """The user's own source, or else the set that came with the training data.

        Rows that overlap the training data are left out.
        """
        examples = included if source is None else self._load(source)
        if examples is None:
            return None
        notes = Notes()
        rows = labelled_rows(examples, self.training.schema, self.training.task, what, notes)
        for note in notes:
            self.notes.warn(note.text if what in note.text else f"{note.text} ({what})")
        if self.config.audit is False:
            return rows
        given = replace(self.training, rows=rows, table=examples.table)
        has_groups = self.has_groups and examples.groups is not None
        return without_overlap(given, self.training, self.dependence, has_groups, what, self.notes)

    def _load(self, source: object) -> Examples:
        options = msgspec.structs.replace(
            options_for(source, self.config), target=None, weight_column=None, group_column=None
        )
        raw = load_dataset(source, None, options, self.training.schema.template)
        self.notes.merge(note for note in raw.notes if note.is_notice)
        return raw.held_out


def _split(
    reading: Reading, rows: Rows, validation: Rows | None, dependence: Dependence
) -> Dataset:
    """Divide the rows into folds. `validation` is the user's own set, if they gave one."""
    config = reading.config
    task = rows.fit_constant(reading.task)
    strata = task.strata(rows.labels)
    total = reading.raw.remainder.total if reading.raw.remainder else len(rows)
    count = fold_count(config, reading.schema, total, task.width)
    share = 0.0 if validation else validation_share(config, len(rows), strata.max() + 1, total)

    splitter = Splitter(rows, strata, dependence, config.seed or 0)
    folds = splitter.folds(count, share, must_fold=bool(config.folds))
    dataset = Dataset(reading.raw.name, reading.schema, task, folds, dependence=dependence)
    if validation:
        given = splitter.given(validation[task.is_known(validation.labels)])
        if len(folds) > 1:
            return replace(dataset, given=given)
        return replace(dataset, folds=given)
    if len(folds) > 1:
        return replace(dataset, harder=splitter.harder(1 / len(folds)))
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
    if test and reading.config.audit is not False:
        test = without_stored_copies(test, reading.rows, stored, dataset.notes)
    return replace(dataset, task=task, test=test, stored=stored if stored.count else None)


def _headline(dataset: Dataset) -> str:
    folds = len(dataset.validation_folds)
    validation_rows = len(dataset.first_validation) if dataset.first_validation else 0
    if folds > 1:
        sizes = [f"{dataset.training_rows + validation_rows:,} training"]
    elif validation_rows:
        sizes = [f"{dataset.training_rows:,} training", f"{validation_rows:,} validation"]
    else:
        sizes = [f"{dataset.training_rows:,} training"]
    if dataset.test:
        sizes.append(f"{len(dataset.test):,} test")
    headline = f"Read {dataset.name}: {', '.join(sizes)} {dataset.schema.noun}"
    if folds > 1:
        headline += f" in {folds} folds"
    return f"{headline}. Task: {dataset.task.description}"
