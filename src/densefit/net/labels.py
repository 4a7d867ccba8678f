"""Refusing labels that a loss cannot use.

Arrays compare and broadcast in silence, so most such labels would give a wrong loss and no error.
"""

import numpy as np
from array_api_compat import is_array_api_obj

from densefit.support.arrays import Array, to_numpy
from densefit.support.errors import DensefitError

_NUMBERING = "np.unique(labels, return_inverse=True)[1] numbers classes from 0"


def as_numbers(labels: Array, rows: int) -> Array:
    """The labels as an array of numbers for so many rows. They may be a list or a data frame."""
    if not is_array_api_obj(labels) or labels.dtype == object:
        labels = _as_array(labels)
    values = to_numpy(labels)
    if values.shape[:1] != (rows,):
        raise DensefitError(f"there are {rows:,} rows, but the labels' shape is {values.shape}")
    if values.dtype.kind not in "biuf":
        raise DensefitError(
            f"labels must be numbers, but these have the type {values.dtype}; {_NUMBERING}"
        )
    if np.isinf(values).any():
        raise DensefitError("labels must be finite, but one is infinite")
    is_nan = np.isnan(values)
    # In a matrix, NaN marks a label as unknown, and the row's other labels still count.
    if is_nan.any() and (values.ndim == 1 or is_nan.all()):
        raise DensefitError("a label is NaN; leave out the rows that have no label")
    return labels


def require_class_numbers(labels: np.ndarray, classes: int) -> None:
    if labels.ndim != 1:
        raise DensefitError(
            f"this loss takes one class number for each row, but the labels' shape is "
            f"{labels.shape}; use labels.ravel() on a column, "
            "or labels.argmax(axis=1) on one-hot rows"
        )
    if classes == 1:
        raise DensefitError(
            "this loss needs an output for each class, but the network has only one; give it more, "
            "or use BinaryCrossEntropy() or SquaredError()"
        )
    wrong = labels[~np.isin(labels, np.arange(classes))]
    if len(wrong):
        raise DensefitError(
            f"the network has {classes} outputs, so labels must be whole numbers from 0 to "
            f"{classes - 1}, but one is {wrong[0]}; {_NUMBERING}"
        )


def require_one_for_each_output(
    labels: np.ndarray, width: int, least: float = -np.inf, most: float = np.inf
) -> None:
    if labels.shape[1:] != (width,):
        hint = "; labels[:, None] makes a column" if labels.ndim == 1 and width == 1 else ""
        raise DensefitError(
            f"this loss takes a label for each output, in the shape {(len(labels), width)}, but "
            f"the labels' shape is {labels.shape}{hint}"
        )
    wrong = labels[(labels < least) | (labels > most)]
    if len(wrong):
        raise DensefitError(
            f"this loss takes labels from {least:g} to {most:g}, but one is {wrong[0]}"
        )


def _as_array(labels: object) -> np.ndarray:
    """Going through a list gives an array of Python objects the type of the values in it."""
    try:
        return np.array(np.asarray(labels).tolist())
    except ValueError:
        raise DensefitError("the rows do not all have the same number of labels") from None
