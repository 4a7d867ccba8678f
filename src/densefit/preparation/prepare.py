"""From raw data to a dataset: fit its schema and its target, encode it, and split it."""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.data.labelled_table import group_numbers
from densefit.data.missing import blanked_labels, blanked_table, named_columns
from densefit.data.numbers import usual_decimal
from densefit.data.options import Names
from densefit.data.raw_dataset import Examples, RawDataset
from densefit.data.sources import load_dataset, options_for
from densefit.data.table import Table
from densefit.features.encoded import Encoded
from densefit.features.schema import Schema
from densefit.features.schemas import AnySchema, fit_schema
from densefit.features.tables.columns import Exposure
from densefit.features.tables.schema import Reasons, TableSchema
from densefit.preparation.audit import audit
from densefit.preparation.copies import counted_rows, is_frequency_table
from densefit.preparation.dataset import Dataset, IdColumn, Part, Split
from densefit.preparation.dependence import Dependence
from densefit.preparation.leaks import find_leaks
from densefit.preparation.observations import Observations
from densefit.preparation.overlap import without_overlap, without_stored_copies
from densefit.preparation.split_summary import describe_split, is_ordinary
from densefit.preparation.splitter import Splitter
from densefit.preparation.stored_rows import Key, StoredRows
from densefit.settings.config import Config, fill
from densefit.settings.folds import fold_count, validation_share, wants_validation
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes
from densefit.support.rounding import round_significant
from densefit.targets.choice import AnyTarget, TargetOptions, fit_target
from densefit.targets.labels import find_labelled, label_columns
from densefit.targets.missing_codes import find_missing_codes
from densefit.targets.target import Target


class HeldOut(NamedTuple):
    """Data given apart from the training data, in any form that `load_dataset` takes."""

    validation: object = None
    test: object = None


NOTHING_APART = HeldOut()


def prepare(
    raw: RawDataset,
    config: Config,
    apart: HeldOut = NOTHING_APART,
    target: AnyTarget | None = None,
    sorts_classes: bool = False,
    stores: bool = True,
) -> Dataset:
    """Fit the schema and the target, encode the rows, and split them for validation.

    `apart` is validation or test data that the user gave separately. A `target` is used as it is.
    Unless `stores` is false, the rows of a large table that are not in its sample go to disk.
    """
    missing = _missing_codes(raw, config, guesses := Notes(), can_ask=not sorts_classes)
    given = _blanked(raw, missing)
    # A row of totals or units has no label, and must not sway what the columns are taken for.
    is_labelled = _labelled(given, config)
    examples, left_out = given[is_labelled], {}
    if examples.table:
        examples = _with_usual_decimal(examples, config)
        left_out = {} if config.audit is False else find_leaks(examples, config)
    raw, config = replace(raw, train=examples), fill(config, missing=missing)
    schema, rows, reading_notes = _read(raw, config, left_out)

    notes, dialect = guesses, examples.dialect
    options = TargetOptions(
        config.task, _loss(config), config.output, config.label_separator, sorts_classes
    )
    target = target or fit_target(
        raw, options, dialect, rows.dense, notes, _rare_labels(raw, schema)
    )
    target = target.decided(config.positive, None)
    known = Part.of(rows, examples, target.encode(examples.labels, dialect, "the data", notes))
    known = replace(known, names=given.names[is_labelled])
    in_sample = " from the sample, and any others like them" * bool(raw.remainder)
    if dropped := len(given.labels) - len(known):
        notes.warn(f"Left out {counted(dropped, 'row')} with no label or no weight{in_sample}")

    observed = Observations(known, schema, target, _table(examples, left_out))
    has_groups = examples.groups is not None
    holds_nothing_out = _holds_nothing_out(raw, config, apart)
    may_divide_counts = not (config.audit is False or holds_nothing_out or raw.remainder)
    if may_divide_counts and is_frequency_table(observed):
        raw = replace(raw, train=counted_rows(examples))
        return prepare(raw, config, apart, target, sorts_classes, stores)
    # A matrix's rows are searched for dependence only so that none leaks into held-out data.
    is_needless = not schema.columns and holds_nothing_out
    audited = msgspec.structs.replace(config, audit=False) if is_needless else config
    row_groups, found = audit(observed, has_groups, audited)
    if found.why_grouped and not has_groups and schema.columns:
        # The schema is fitted again, to leave out identifiers and what only one group has.
        groups = -1 - np.arange(len(examples.labels))
        groups[known.index] = row_groups
        raw = replace(raw, train=replace(examples, groups=groups))
        left_out |= _identifiers(found, schema)
        schema, rows, reading_notes = _read(raw, config, left_out)
        observed = replace(observed, part=replace(known, rows=rows), schema=schema)
    notes = Notes(raw.notes).merge(reading_notes).merge(notes)
    if raw.remainder:
        notes.tell(
            f"The table has {raw.remainder.total:,} rows, so it trains from disk. The columns and "
            f"the split are judged on {len(given.labels):,} of them; --in-memory holds them all"
        )

    target = _with_claims_settings(target, config, schema, observed.part)
    reading = _HeldOutReading(observed, found, has_groups, config, notes)
    validation = reading.part(apart.validation, raw.validation, "the validation data")
    test = reading.part(apart.test, raw.test, "the test data")
    known = replace(observed.part, groups=row_groups, ids=IdColumn.of(examples, schema))
    dataset = Dataset(raw.name, schema, target, (Split(known, None),), test, 0.0, notes, found)
    total = raw.remainder.total if raw.remainder else len(known)
    if not validation:
        dataset = _with_splits(dataset, observed.strata, config, total)
    else:
        split = Split(known, validation[target.is_known(validation.labels)])
        splitter = Splitter(known, observed.strata, found, config.seed or 0)
        count = fold_count(config, schema, total, target.width)
        folds = splitter.choose(count, 0.0, must_fold=bool(config.folds))
        dataset = replace(dataset, splits=(split,), inner_folds=folds if len(folds) > 1 else ())
    if raw.remainder and stores:
        assert isinstance(schema, TableSchema)
        keys = _tying_keys(found, has_groups)
        stored, target = StoredRows.write(
            raw.remainder, (examples, rows), keys, schema, target, notes
        )
        test = test and without_stored_copies(test, known, stored, config, notes)
        dataset = replace(
            dataset, target=target, test=test, stored=stored if stored.count else None
        )
    notes = Notes().tell(_headline(dataset)).merge(notes)
    if not is_ordinary(dataset):
        notes.warn(describe_split(dataset))
    return replace(dataset, notes=notes)


def prepare_with_validation(raw: RawDataset, config: Config, apart: HeldOut) -> Dataset:
    """For work that compares runs, which even the plain recipe must hold rows out for."""
    asked = msgspec.structs.replace(config, calibrate=True)
    if not (dataset := prepare(raw, asked, apart)).validation:
        raise DensefitError("comparing runs needs validation rows, and there are none")
    return dataset


def _holds_nothing_out(raw: RawDataset, config: Config, apart: HeldOut) -> bool:
    has_sets = any(each is not None for each in (raw.validation, raw.test, *apart))
    return not (has_sets or (config.folds or 1) > 1 or wants_validation(config))


def _missing_codes(raw: RawDataset, config: Config, notes: Notes, can_ask: bool) -> Names:
    """The codes that the user gave, or else any that a numeric target plainly has."""
    if config.missing is not None:
        if unknown := {n.casefold() for n in named_columns(config.missing)} - {
            name.casefold() for name in raw.columns
        }:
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
    if not (counts := is_labelled & (examples.row_weights > 0)).any():
        raise DensefitError("every labelled row has a sample weight of zero")
    return counts


def _loss(config: Config) -> str | None:
    if config.exposure_column and config.loss not in (None, "poisson", "tweedie"):
        raise DensefitError("an exposure needs the poisson or the tweedie loss")
    if config.tweedie_power and config.loss not in (None, "tweedie"):
        raise DensefitError("tweedie_power needs the tweedie loss")
    implied = "tweedie" if config.tweedie_power else "poisson" if config.exposure_column else None
    return config.loss or implied


def _with_claims_settings(
    target: AnyTarget, config: Config, schema: Schema, rows: Part
) -> AnyTarget:
    """Give a target of numbers its Tweedie power, and the place of the exposure in the schema."""
    if config.tweedie_power:
        target = msgspec.structs.replace(target, tweedie_power=config.tweedie_power)
    if not config.exposure_column:
        return target
    places = [place for place, each in enumerate(schema.columns) if isinstance(each, Exposure)]
    if not places:
        raise DensefitError("exposure_column must name a column of a table that has no other role")
    exposures = rows.rows.column(places[0], rows.index)
    if (np.nan_to_num(rows.labels[exposures == 0]) > 0).any() or not exposures.any():
        raise DensefitError("a row with an exposure of 0 cannot have a target above 0")
    mean = round_significant(float(np.average(exposures, weights=rows.weights)), 3)
    return msgspec.structs.replace(target, exposure=(places[0], mean))


def _rare_labels(raw: RawDataset, schema: Schema) -> np.ndarray | None:
    """One of each label in a large table, since its sample may have missed a class."""
    if not raw.remainder or not len(labels := raw.remainder.distinct_labels):
        return None
    labels = schema.given_labels(labels)
    return labels[find_labelled(labels, raw.train.table)]


def _with_usual_decimal(examples: Examples, config: Config) -> Examples:
    table = examples.inputs
    columns = list(table.without(table.resolve_all(config.ignore or ())).columns.values())
    columns += label_columns(examples.labels) if examples.labels.dtype == object else []
    dialect = table.dialect._replace(usual_decimal=usual_decimal(columns))
    return replace(examples, inputs=replace(table, dialect=dialect))


def _read(raw: RawDataset, config: Config, left_out: Reasons) -> tuple[AnySchema, Encoded, Notes]:
    schema = fit_schema(raw, config, left_out, notes := Notes())
    schema = msgspec.structs.replace(
        schema,
        weight_column=raw.weight_column,
        group_column=raw.group_column,
        missing=config.missing or (),
    )
    return schema, schema.encode_training(raw.train.inputs, notes), notes


def _table(examples: Examples, left_out: Reasons) -> Table | None:
    return examples.table and examples.table.without(left_out)


def _identifiers(found: Dependence, schema: Schema) -> Reasons:
    """Identifier columns to leave out: they do not generalise, and a model would store them."""
    names = set(found.identifiers)
    inputs = set(schema.column_names)
    return {} if inputs <= names else {name: "id" for name in schema.column_names if name in names}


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


def _with_splits(dataset: Dataset, strata: np.ndarray, config: Config, total: int) -> Dataset:
    known = dataset.train
    folds = fold_count(config, dataset.schema, total, dataset.target.width)
    share = validation_share(config, len(known), strata.max() + 1, total)
    splitter = Splitter(known, strata, dataset.dependence, config.seed or 0)
    splits = splitter.choose(folds, share, must_fold=bool(config.folds))
    is_folded = len(splits) > 1
    nested = (
        splitter.nested(1 / len(splits) if is_folded else share) if splits[0].validation else ()
    )
    return replace(
        dataset,
        splits=splits,
        validation_share=0.0 if is_folded else share,
        nested=nested,
    )


class _HeldOutReading(NamedTuple):
    training: Observations
    found: Dependence
    has_groups: bool
    config: Config
    notes: Notes

    def part(self, source: object, within: Examples | None, what: str) -> Part | None:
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
        held = Observations(part, schema, target, _table(examples, {}))
        has_groups = self.has_groups and examples.groups is not None
        return without_overlap(held, self.training, self.found, has_groups, what, self.notes)


def labelled_part(
    examples: Examples, schema: Schema, target: Target, what: str, notes: Notes
) -> Part:
    given = schema.given_labels(examples.labels)
    labels = target.encode_held_out(given, examples.dialect, what, notes)
    part = Part.of(schema.encode(examples.inputs, notes), examples, labels)
    return replace(part, ids=IdColumn.of(examples, schema))


def _headline(dataset: Dataset) -> str:
    parts = {"training": dataset.train, "validation": dataset.validation, "test": dataset.test}
    sizes = [f"{len(part):,} {name}" for name, part in parts.items() if part]
    if dataset.validation and len(dataset.splits) > 1:
        sizes[:2] = [f"{len(dataset.train) + len(dataset.validation):,} training"]
    if dataset.stored:
        held = len(dataset.validation or ()) * (len(dataset.splits) > 1)
        sizes[0] = f"{dataset.training_rows + held:,} training"
    folds = f" in {len(dataset.splits)} folds" * (len(dataset.splits) > 1)
    return (
        f"Read {dataset.name}: {', '.join(sizes)} {dataset.schema.noun}{folds}. Task: "
        f"{dataset.target.description}"
    )
