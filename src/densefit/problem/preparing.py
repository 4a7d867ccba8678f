"""From a data set to a problem: learn how to read it and what to predict, then split it."""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.data.dataset import Dataset, Examples
from densefit.data.numbers import usual_decimal
from densefit.data.options import Dialect
from densefit.data.sources import load_dataset
from densefit.data.table import Table
from densefit.features.form import Form
from densefit.features.forms import AnyForm, fit_form
from densefit.features.tables.schema import Reasons, TableForm
from densefit.features.tables.words import Rows, numbers_of
from densefit.problem.dependence import Dependence, find_dependence
from densefit.problem.leaks import find_leaks
from densefit.problem.observations import Observations
from densefit.problem.overlap import without_overlap
from densefit.problem.problem import Part, Problem, Split
from densefit.problem.split_summary import split_notes
from densefit.problem.splitter import Splitter, fold_count, validation_share
from densefit.settings.config import Config
from densefit.support.arrays import is_sparse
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
    given = dataset.train
    # A row of totals or units has no label, and must not sway what the columns are taken for.
    is_labelled = _labelled(given, config)
    examples, left_out = given[is_labelled], {}
    if isinstance(examples.inputs, Table):
        examples = _with_usual_decimal(examples, config)
        left_out = {} if config.audit is False else find_leaks(examples, config)
    dataset = replace(dataset, train=examples)
    form, rows, reading_notes = _read(dataset, config, left_out)

    notes, dialect = Notes(), _dialect(examples)
    wishes = Wishes(config.task, config.loss, config.output, config.label_separator, sorts_classes)
    target = target or fit_target(dataset, wishes, dialect, _as_matrix(rows), notes)
    target = target.decided(config.positive, None)
    known = Part.of(rows, examples, target.encode(examples.labels, dialect, "the data", notes))
    known = replace(known, names=given.names[is_labelled])
    if dropped := len(given.labels) - len(known):
        notes.warn(f"Left out {counted(dropped, 'row')} with no label or no weight")

    observed = Observations(known, form, target, _table(examples, left_out))
    found = find_dependence(observed, examples.groups is not None, config)
    if found.why_grouped and examples.groups is None and isinstance(form, TableForm):
        # The schema is fitted again, to leave out identifiers and what only one group has.
        groups = -1 - np.arange(len(examples.labels))
        groups[known.index] = found.groups
        dataset = replace(dataset, train=replace(examples, groups=groups))
        left_out |= _identifiers(found, form)
        form, rows, reading_notes = _read(dataset, config, left_out)
        observed = replace(observed, part=replace(known, rows=rows), form=form)
    notes = Notes(dataset.notes).merge(reading_notes).merge(notes)

    reading = _HeldOutReading(observed, found, examples.groups is not None, config, notes)
    validation = reading.part(apart.validation, dataset.validation, "the validation data")
    test = reading.part(apart.test, dataset.test, "the test data")
    known = replace(observed.part, groups=found.groups)
    problem = Problem(dataset.name, form, target, (Split(known, None),), test, 0.0, notes)
    if not validation:
        problem = _with_splits(problem, found, observed.strata, config)
    elif (config.folds or 1) > 1:
        raise DensefitError("folds take the place of a validation set; give one or the other")
    else:
        split = Split(known, validation[target.is_known(validation.truth)])
        problem = replace(problem, splits=(split,))
    return replace(
        problem, notes=Notes().tell(_headline(problem)).merge(notes).merge(split_notes(problem))
    )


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


def _read(dataset: Dataset, config: Config, left_out: Reasons) -> tuple[AnyForm, Rows, Notes]:
    form = fit_form(dataset, config, left_out, notes := Notes())
    form = msgspec.structs.replace(
        form, weight_column=dataset.weight_column, group_column=dataset.group_column
    )
    return form, form.encode_training(dataset.train.inputs, notes), notes


def _table(examples: Examples, left_out: Reasons) -> Table | None:
    return examples.inputs.without(left_out) if isinstance(examples.inputs, Table) else None


def _identifiers(found: Dependence, form: Form) -> Reasons:
    """They say nothing about new individuals, and would let a model give away the old ones."""
    names = {each.name for each in found.individuals if each.is_identifier}
    inputs = set(form.column_names)
    return {} if inputs <= names else {name: "id" for name in form.column_names if name in names}


def _with_splits(
    problem: Problem, found: Dependence, strata: np.ndarray, config: Config
) -> Problem:
    known = problem.train
    folds = fold_count(config, problem.form, len(known), problem.target.width)
    share = validation_share(config, len(known), strata.max() + 1)
    splitter = Splitter(known, strata, found, config.seed or 0)
    splits = splitter.choose(folds, share, must_fold=bool(config.folds))
    is_folded = len(splits) > 1
    nested = (
        splitter.nested(1 / len(splits) if is_folded else share) if splits[0].validation else ()
    )
    return replace(
        problem,
        splits=splits,
        validation_share=0.0 if is_folded else share,
        why_grouped=found.why_grouped,
        is_audited=config.audit is not False,
        cuts_time=splitter.cuts_time,
        nested=nested,
    )


class _HeldOutReading(NamedTuple):
    training: Observations
    found: Dependence
    has_groups: bool
    config: Config
    notes: Notes

    def part(self, source: object, within: Examples | None, what: str) -> Part | None:
        """Read as a trained model would, and leave out what training has as good as seen."""
        examples, form, target = within, self.training.form, self.training.target
        if source is not None:
            options = msgspec.structs.replace(
                self.config, target=None, weight_column=None, group_column=None
            )
            dataset = load_dataset(source, None, options, form.template)
            self.notes.merge(note for note in dataset.notes if note.is_notice)
            examples = dataset.held_out
        if examples is None:
            return None
        part = labelled_part(examples, form, target, what, found := Notes())
        self.notes.warn(*(n.text if what in n.text else f"{n.text} ({what})" for n in found))
        if self.config.audit is False:
            return part
        held = Observations(part, form, target, _table(examples, {}))
        has_groups = self.has_groups and examples.groups is not None
        return without_overlap(held, self.training, self.found, has_groups, what, self.notes)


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
