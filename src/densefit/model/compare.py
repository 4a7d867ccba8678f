"""`densefit.compare`: two models, or a model and some predictions, scored on the same rows."""

import logging
import math
import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from densefit.data.frames import have_other_orders
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import RawRows
from densefit.data.sources import NO_OPTIONS, fetched_once, load_dataset
from densefit.data.split import merged_groups
from densefit.features.rows import Rows
from densefit.model.comparison import Comparison
from densefit.model.loading import load
from densefit.model.model import Model
from densefit.model.other_tools.columns import evaluate_predictions
from densefit.model.other_tools.pairing import paired_predictions
from densefit.model.other_tools.reading import read_predictions
from densefit.model.predictor import Predictor
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes, log
from densefit.tasks.classes import Classes
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredClasses

# A model's file starts with the length of its header in eight bytes, and then that header in JSON.
_END_OF_MODEL_LENGTH = b"\0\0\0\0{"
_ROWS_TO_CHECK = 1000
_SCORE_TOLERANCE = 0.005  # ROC AUC is reported on a common scale, which the folds do not share.
_LOSS_TOLERANCE = 0.005  # As a share of the loss.


class _Side(NamedTuple):
    evaluation: Evaluation
    is_in_sample: bool = False  # Whether a model answered for rows that it was trained on.


def compare(
    a: object,
    b: object,
    data: object,
    labels: object = None,
    *,
    options: ReadOptions = NO_OPTIONS,
) -> Comparison:
    """Score two models on the same rows, and say whether one is better by more than chance.

    ```python
    found = densefit.compare("runs/old", "runs/new", "march.csv")
    print(found.winner, found.to_frame())
    print(densefit.compare(model, booster.predict_proba(X), X, y).winner)
    ```

    Args:
        a: A model, or its file or run folder.
        b: Another model of the same target, or another tool's predictions for `data`. Those are a
            file, a frame or an array of classes, probabilities or numbers. They are joined to the
            data on an id column that both have, or else by position. `a` and `b` may swap roles.
        data: Labelled rows, as `Model.evaluate` takes them. If they are a model's training data,
            its `out_of_fold` predictions are scored. If it has none, no winner is named.
        labels: The labels, if `data` does not hold them.
        options: How to read a file, such as `densefit.Config(delimiter=";")`.

    Returns:
        The comparison, whose `winner` is "a", "b" or None.
    """
    notes = Notes()
    if is_model(a) and is_model(b):
        first, second = _two_models(_loaded(a), _loaded(b), data, labels, options, notes)
    elif is_model(a):
        first, second = _with_predictions(_loaded(a), b, data, labels, options, notes)
    elif is_model(b):
        second, first = _with_predictions(_loaded(b), a, data, labels, options, notes)
    else:
        raise DensefitError(
            "one of the two must be a densefit model, its file or its run folder. Given its own "
            "training data, a run folder is scored by its out-of-fold predictions"
        )
    notes.notify()
    for note in notes:
        if note.level == logging.INFO:  # Such as which class a lone probability is taken for.
            log.info("%s", note.text)
    comparison = Comparison.of(first.evaluation, second.evaluation)
    return replace(comparison, is_in_sample=first.is_in_sample or second.is_in_sample)


def is_model(given: object) -> bool:
    """Whether this is a model or its path. A path to nothing is left for `load` to refuse."""
    if not isinstance(given, str | os.PathLike):
        return isinstance(given, Model)
    path = Path(given)
    if not path.exists() or path.is_dir() or path.suffix == ".safetensors":
        return True
    if not path.is_file():
        return False  # A pipe can be read only once.
    with path.open("rb") as file:
        return file.read(9).endswith(_END_OF_MODEL_LENGTH)


def _loaded(model: object) -> Model:
    if isinstance(model, Model):
        return model
    assert isinstance(model, str | os.PathLike)
    return load(model)


def _with_predictions(
    model: Model,
    predictions: object,
    data: object,
    labels: object,
    options: ReadOptions,
    notes: Notes,
) -> tuple[_Side, _Side]:
    """Score a model, and then another tool's predictions."""
    raw = load_dataset(data, labels, options, model.schema.template)
    id_name = model.schema.id_column or "id"
    table = read_predictions(predictions, len(raw.held_out.labels), id_name)
    notes.merge(raw.notes).merge(table.notes)
    table = paired_predictions(table, raw, id_name, notes)
    if have_other_orders(predictions, data):
        notes.warn(
            "The predictions and the data have the same index in different orders. Unless they "
            "share an id column, they are paired by position"
        )
    rows = model.predictor.labelled(raw.held_out, notes)
    own = _score(model, raw.held_out, rows, notes)
    other = evaluate_predictions(table[rows.index], model.predictor.task, own.evaluation, notes)
    return own, _Side(other)


def _score(model: Model, raw_rows: RawRows, rows: Rows, notes: Notes) -> _Side:
    evaluation = model.predictor.evaluate(rows)
    if not model._was_trained_on(raw_rows, rows.index):
        return _Side(evaluation)
    out_of_fold = _out_of_fold(model, rows, evaluation)
    if out_of_fold is None:
        notes.warn(
            "A model was trained on these rows, which flatter it. Give other rows, or a run folder "
            "with out-of-fold predictions for all of these, in this order"
        )
        return _Side(evaluation, is_in_sample=True)
    notes.tell("A model was trained on these rows, so its out-of-fold predictions are scored")
    return _Side(out_of_fold)


def _out_of_fold(model: Model, rows: Rows, own: Evaluation) -> Evaluation | None:
    """Score the model's out-of-fold predictions, if it has one for each of these rows."""
    task = model.predictor.task
    try:
        table = read_predictions(model.out_of_fold, len(rows), "id")[rows.index]
        numbers = table.without(["fold", "label", "labels"])
        scored = evaluate_predictions(numbers, task, own, Notes()).scored
    except (AttributeError, IndexError, DensefitError):
        return None
    if isinstance(task, Classes) and isinstance(scored, ScoredClasses):
        # Each fold decided by a rule that the other folds chose.
        answers = table.columns["label"]
        indices = task.indices_of(answers.texts)[answers.codes]
        scored = replace(scored, predictions=scored.display_order[indices])
    evaluation = Evaluation(scored)
    # The data's hash ignores the order of its rows, but another order would spoil the scores.
    reported = model.metrics["validation"]
    reported_score = reported[evaluation.score_name]
    if not math.isclose(evaluation.score, reported_score, abs_tol=_SCORE_TOLERANCE):
        return None
    # If a rare class is never predicted, any order has the same accuracy, but not the same loss.
    has_same_loss = math.isclose(evaluation.loss, reported["loss"], rel_tol=_LOSS_TOLERANCE)
    if isinstance(task, Classes) and not has_same_loss:
        return None
    return evaluation


def _two_models(
    first: Model, second: Model, data: object, labels: object, options: ReadOptions, notes: Notes
) -> tuple[_Side, _Side]:
    data = fetched_once(data, options)

    @cache  # Models of the same columns share one reading, which a pipe needs.
    def read(template: Template) -> RawRows:
        raw = load_dataset(data, labels, options, template)
        notes.merge(raw.notes)
        return raw.held_out

    raw_a = read(first.schema.template)
    raw_b = read(second.schema.template)
    rows_a, rows_b = _common_rows(first.predictor, second.predictor, [raw_a, raw_b], notes)
    return _score(first, raw_a, rows_a, notes), _score(second, raw_b, rows_b, notes)


def _common_rows(
    a: Predictor, b: Predictor, raw_rows: list[RawRows], notes: Notes
) -> tuple[Rows, Rows]:
    """Sample weights and groups that either model reads from the data apply to both."""
    if a.task.kind != b.task.kind:
        raise DensefitError(f"one model is for {a.task.kind}, the other for {b.task.kind}")
    if len(raw_rows[0].labels) != len(raw_rows[1].labels):
        raise DensefitError("the two models read different rows from this data")
    weights = _common_weights(raw_rows)
    notes_a = Notes()
    notes_b = Notes()
    rows_a = a.labelled(replace(raw_rows[0], weights=weights), notes_a)
    rows_b = b.labelled(replace(raw_rows[1], weights=weights), notes_b)
    notes.warn(*_attributed(notes_a, "first", notes_b), *_attributed(notes_b, "second", notes_a))

    _, in_a, in_b = np.intersect1d(rows_a.index, rows_b.index, return_indices=True)
    rows_a = rows_a[in_a]
    rows_b = rows_b[in_b]
    is_known = a.task.is_known(rows_a.labels) & b.task.is_known(rows_b.labels)
    some = np.flatnonzero(is_known)[:_ROWS_TO_CHECK]
    captions_a = a.task.captions(rows_a.labels[some])
    captions_b = b.task.captions(rows_b.labels[some])
    if not len(some) or captions_a != captions_b:
        raise DensefitError("the two models predict different things, so they cannot be compared")

    groups = np.arange(len(rows_a))
    for given in raw_rows:
        if given.groups is not None:
            groups = merged_groups(groups, given.groups[rows_a.index])
    return replace(rows_a, groups=groups), replace(rows_b, groups=groups)


def _common_weights(raw_rows: list[RawRows]) -> np.ndarray | None:
    weights = [given.weights for given in raw_rows if given.weights is not None]
    if not weights:
        return None
    if not np.array_equal(weights[0], weights[-1]):
        raise DensefitError("the two models take their sample weights from different columns")
    return weights[0]


def _attributed(own: Notes, which: str, others: Notes) -> list[str]:
    """One model's notes as text. Those that the other model lacks say which model they are for."""
    return [note.text if note in others else f"For the {which} model: {note.text}" for note in own]
