"""From a data set to a problem: learn how to read it and what to predict, then split it."""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.data.copies import chance_repeats, row_hashes
from densefit.data.dataset import Dataset, Examples
from densefit.data.numbers import usual_decimal
from densefit.data.options import Dialect
from densefit.data.sources import load_dataset
from densefit.data.split import inseparable_units
from densefit.data.table import Table
from densefit.features.form import Form
from densefit.features.forms import fit_form
from densefit.features.tables.words import Rows, numbers_of
from densefit.problem.holding import Holding, find_times, fold_count, validation_share
from densefit.problem.leaks import Leaks, find_leaks
from densefit.problem.problem import Part, Problem, Split
from densefit.settings.config import Config
from densefit.support.arrays import is_sparse, take_rows
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes
from densefit.targets.choice import AnyTarget, Wishes, fit_target
from densefit.targets.labels import find_labelled, label_columns
from densefit.targets.target import Target


class HeldOut(NamedTuple):
    """Data given apart from the training data, in any form that `load_dataset` takes."""

    validation: object = None
    test: object = None


NOTHING_APART = HeldOut()


def prepare(
    dataset: Dataset,
    config: Config,
    apart: HeldOut = NOTHING_APART,
    target: AnyTarget | None = None,
    sorts_classes: bool = False,
) -> Problem:
    notes, given = Notes(dataset.notes), dataset.train
    # A row of totals or units has no label, and must not sway what the columns are taken for.
    is_labelled = _labelled(given, config)
    examples, leaks = given[is_labelled], Leaks({}, None)
    if isinstance(examples.inputs, Table):
        examples = _with_usual_decimal(examples, config)
        leaks = leaks if config.audit is False else find_leaks(examples, config, notes)
    dataset = replace(dataset, train=examples)
    form = fit_form(dataset, config, leaks.reasons, notes)
    form = msgspec.structs.replace(
        form, weight_column=dataset.weight_column, group_column=dataset.group_column
    )
    rows, dialect = form.encode(examples.inputs, notes), _dialect(examples)
    wishes = Wishes(config.task, config.loss, config.output, config.label_separator, sorts_classes)
    target = target or fit_target(dataset, wishes, dialect, _as_matrix(rows), notes)
    target = target.decided(config.positive, None)
    known = Part.of(rows, examples, target.encode(examples.labels, dialect, "the data", notes))
    known = replace(known, names=given.names[is_labelled])
    if left_out := len(given.labels) - len(known):
        notes.warn(f"Left out {counted(left_out, 'row')} with no label or no weight")

    reading = _HeldOutReading(form, target, known, config, notes)
    validation = reading.part(apart.validation, dataset.validation, "the validation data")
    test = reading.part(apart.test, dataset.test, "the test data")
    share, known_labels = 0.0, validation and validation[target.is_known(validation.truth)]
    splits: tuple[Split, ...] = (Split(known, known_labels),)
    if validation and (config.folds or 1) > 1:
        raise DensefitError("folds take the place of a validation set; give one or the other")
    if not validation:
        groups = leaks.groups if examples.groups is None else examples.groups
        times = find_times(examples, form, rows, config, notes)
        share, splits = _hold_out(
            known, target, groups, times, fold_count(config, form, len(known), target.width), config
        )

    problem = Problem(dataset.name, form, target, splits, test, share, notes)
    return replace(problem, notes=Notes().tell(_headline(problem)).merge(notes))


def prepare_with_validation(dataset: Dataset, config: Config, apart: HeldOut) -> Problem:
    """For work that compares runs, which even the plain recipe must hold rows out for."""
    asked = msgspec.structs.replace(config, calibrate=True)
    if not (problem := prepare(dataset, asked, apart)).validation:
        raise DensefitError("comparing runs needs validation rows, and there are none")
    return problem


def _labelled(examples: Examples, config: Config) -> np.ndarray:
    """The rows that have a label and a weight. Nothing is learnt from the others."""
    label_columns(examples.labels[:1])  # Refuses a shape that no task has.
    is_labelled = np.ones(len(examples.labels), bool)
    if not config.label_separator:  # With one, a blank is a row to which no label applies.
        is_labelled = find_labelled(examples.labels, examples.inputs)
    if not is_labelled.any():
        raise DensefitError("the target has no labels")
    if not (counts := is_labelled & (examples.row_weights > 0)).any():
        raise DensefitError("every labelled row has a sample weight of zero")
    return counts


def _with_usual_decimal(examples: Examples, config: Config) -> Examples:
    table = examples.inputs
    columns = list(table.without(table.resolve_all(config.ignore or ())).columns.values())
    columns += label_columns(examples.labels) if examples.labels.dtype == object else []
    dialect = table.dialect._replace(usual_decimal=usual_decimal(columns))
    return replace(examples, inputs=replace(table, dialect=dialect))


def _dialect(examples: Examples) -> Dialect:
    return getattr(examples.inputs, "dialect", Dialect())


def _as_matrix(rows: Rows) -> np.ndarray | None:
    numbers = numbers_of(rows)
    return None if is_sparse(numbers) or numbers.ndim != 2 else numbers


def _hold_out(
    known: Part,
    target: Target,
    groups: np.ndarray | None,
    times: np.ndarray | None,
    folds: int,
    config: Config,
) -> tuple[float, tuple[Split, ...]]:
    strata, seed = target.strata(known.truth), config.seed or 0
    share = validation_share(config, len(known), strata.max() + 1)
    if folds == 1 and not share:
        return 0.0, (Split(known, None),)
    hashes = row_hashes(numbers_of(known.rows))
    copies = np.unique(hashes, return_inverse=True)[1]
    if config.audit is not False and copies.max() + 1 < len(copies):
        is_chance = np.isin(hashes, chance_repeats(numbers_of(known.rows), hashes))
        copies = np.where(is_chance, len(copies) + np.arange(len(copies)), copies)
    groups, times = (None if each is None else each[known.index] for each in (groups, times))
    units = inseparable_units(copies[known.index], groups)
    holding = Holding(replace(known, groups=units), strata, units, groups is not None, times)
    if folds > 1 and len(splits := holding.folds(folds, seed)) > 1:
        return 0.0, splits
    if folds > 1 and config.folds:
        raise DensefitError(
            "the rows cannot be cut into folds: too many are copies, or of one group"
        )
    return share, (holding.one_split(share, seed),)


class _HeldOutReading(NamedTuple):
    form: Form
    target: Target
    known: Part
    config: Config
    notes: Notes

    def part(self, source: object, within: Examples | None, what: str) -> Part | None:
        """Read as a trained model would, and leave out the copies of training rows."""
        examples = within
        if source is not None:
            options = msgspec.structs.replace(
                self.config, target=None, weight_column=None, group_column=None
            )
            dataset = load_dataset(source, None, options, self.form.template)
            self.notes.merge(note for note in dataset.notes if note.is_notice)
            examples = dataset.held_out
        if examples is None:
            return None
        found = Notes()
        part = labelled_part(examples, self.form, self.target, what, found)
        self.notes.warn(*(n.text if what in n.text else f"{n.text} ({what})" for n in found))
        is_copy = (
            self._copies_in(part) if self.config.audit is not False else np.zeros(len(part), bool)
        )
        if is_copy.any():
            rest = "the figures are for the rest" if not is_copy.all() else "so it gives no score"
            self.notes.warn(
                f"{is_copy.sum():,} of {len(part):,} rows in {what} are copies of training rows; "
                f"{rest}"
            )
        return part[~is_copy] or None

    def _copies_in(self, part: Part) -> np.ndarray:
        known, rows = numbers_of(self.known.rows), numbers_of(part.rows)
        if known.ndim == 2 and (is_sparse(known) != is_sparse(rows) or known.dtype != rows.dtype):
            rows = (
                known.__class__(rows)
                if is_sparse(known)
                else take_rows(rows, slice(None)).astype(known.dtype)
            )
        hashes, own = row_hashes(known), row_hashes(rows)[part.index]
        is_repeat = np.isin(own, hashes[self.known.index])
        if is_repeat.any() and known.ndim == 2:
            stack = _stack_sparse if is_sparse(known) else np.concatenate
            pooled = stack([known, rows[part.index]])
            is_repeat &= ~np.isin(own, chance_repeats(pooled, np.concatenate([hashes, own])))
        return is_repeat


def _stack_sparse(matrices: list[Rows]) -> Rows:
    from scipy.sparse import vstack

    return vstack(matrices, format="csr")


def labelled_part(examples: Examples, form: Form, target: Target, what: str, notes: Notes) -> Part:
    truth = target.encode_held_out(examples.labels, _dialect(examples), what, notes)
    return Part.of(form.encode(examples.inputs, notes), examples, truth)


def _headline(problem: Problem) -> str:
    parts = {"training": problem.train, "validation": problem.validation, "test": problem.test}
    sizes = [f"{len(part):,} {name}" for name, part in parts.items() if part]
    if problem.validation and len(problem.splits) > 1:
        sizes[:2] = [f"{len(problem.train) + len(problem.validation):,} training"]
    folds = f" in {len(problem.splits)} folds" * (len(problem.splits) > 1)
    return (
        f"Read {problem.name}: {', '.join(sizes)} {problem.form.noun}{folds}. Task: "
        f"{problem.target.description}"
    )
