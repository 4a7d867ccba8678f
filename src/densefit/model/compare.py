"""`densefit.compare`: two models, or a model and some predictions, scored on the same rows."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from densefit.data.frames import have_other_orders
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import RawRows
from densefit.data.sources import NO_OPTIONS, fetched_once, load_dataset
from densefit.data.split import merged_groups
from densefit.model.comparison import Comparison
from densefit.model.loading import load
from densefit.model.model import Model
from densefit.model.other_tools.columns import evaluate_predictions
from densefit.model.other_tools.pairing import paired_predictions
from densefit.model.other_tools.reading import read_predictions
from densefit.model.predictor import Predictor
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.tasks.evaluation import Evaluation

# A model's file starts with the length of its header in eight bytes, and then that header in JSON.
_END_OF_MODEL_LENGTH = b"\0\0\0\0{"
_ROWS_TO_CHECK = 1000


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
        data: Labelled rows that neither model was trained on, as `Model.evaluate` takes them.
        labels: The labels, if `data` does not hold them.
        options: How to read a file, such as `densefit.Config(delimiter=";")`.

    Returns:
        The comparison, whose `winner` is "a", "b" or None.
    """
    if not (is_model(a) and is_model(b)):
        return _with_predictions(a, b, data, labels, options)
    predictors = [_predictor_of(a), _predictor_of(b)]
    notes = Notes()
    data = fetched_once(data, options)

    @cache  # Models of the same columns share one reading, which a pipe needs.
    def read(template: Template) -> RawRows:
        raw = load_dataset(data, labels, options, template)
        notes.merge(raw.notes)
        return raw.held_out

    raw_rows = [read(predictor.schema.template) for predictor in predictors]
    comparison = Comparison.of(*_paired_evaluations(predictors, raw_rows, notes))
    notes.notify()
    return comparison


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


def _predictor_of(model: object) -> Predictor:
    if isinstance(model, Model):
        return model.predictor
    assert isinstance(model, str | os.PathLike)
    return load(model).predictor


def _with_predictions(
    a: object, b: object, data: object, labels: object, options: ReadOptions
) -> Comparison:
    """Compare a model with another tool's predictions, whichever of the two comes first."""
    if not (is_model(a) or is_model(b)):
        raise DensefitError("one of the two must be a densefit model, its file or its run folder")
    model, predictions = (a, b) if is_model(a) else (b, a)
    predictor = _predictor_of(model)
    raw = load_dataset(data, labels, options, predictor.schema.template)
    notes = raw.notes
    id_name = predictor.schema.id_column or "id"
    table = read_predictions(predictions, len(raw.held_out.labels), id_name)
    notes.merge(table.notes)
    table = paired_predictions(table, raw, id_name, notes)
    if have_other_orders(predictions, data):
        notes.warn(
            "The predictions and the data have the same index in different orders. Unless they "
            "share an id column, they are paired by position"
        )
    rows = predictor.labelled(raw.held_out, notes)
    own = predictor.evaluate(rows)
    other = evaluate_predictions(table[rows.index], predictor.task, own, notes)
    notes.notify()
    return Comparison.of(own, other) if model is a else Comparison.of(other, own)


def _paired_evaluations(
    predictors: list[Predictor], raw_rows: list[RawRows], notes: Notes
) -> tuple[Evaluation, Evaluation]:
    """Sample weights and groups that either model reads from the data apply to both."""
    a, b = predictors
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
    return a.evaluate(replace(rows_a, groups=groups)), b.evaluate(replace(rows_b, groups=groups))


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
