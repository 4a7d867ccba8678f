"""Each optimiser as a *rule*, which is a kernel that finds the step for one vector of parameters.

A rule is given the step's `Coefficients`, the gradient, and the optimiser's first and last moving
averages. It returns what to subtract from the parameters, and the two new averages.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import types

from densefit.engines.fused.arithmetic import Vector, total, where
from densefit.engines.fused.compiler import compiled_apart, inlined, specialised
from densefit.engines.fused.family import ROW, Family, caller
from densefit.engines.fused.float32 import ONE, ZERO, f32
from densefit.engines.fused.spans import spans
from densefit.engines.fused.vectors import zeros
from densefit.net.muon import Muon
from densefit.net.optimisers import SGD, AdamW, Optimiser

RULES = Family("optimiser")
SIGNATURE = types.float32(ROW, ROW, ROW, ROW, ROW, types.boolean)
call_update = caller(SIGNATURE.return_type, SIGNATURE.args)

_NEGLIGIBLE = 1e-30
Row = np.ndarray


class Coefficients(NamedTuple):
    """The numbers for one step. An optimiser's own `coefficients` fill all but the first three."""

    rate: f32
    l2: f32
    kept: f32  # Weight decay multiplies the weights by this.
    corrected_rate: f32
    momentum: f32
    square_momentum: f32
    square_correction: f32
    epsilon: f32
    matrix_kept: f32


Rule = Callable[[Coefficients, Vector, Vector, Vector], tuple[Vector, Vector, Vector]]


def coefficient_table(
    optimiser: Optimiser, l2: float, rates: np.ndarray, steps_done: int
) -> np.ndarray:
    """A row of `Coefficients` for each step."""
    own = optimiser.coefficients(rates, steps_done + 1 + np.arange(len(rates)))
    table = np.zeros((len(rates), len(Coefficients._fields)), f32)
    for place, column in enumerate((rates, l2, 1 - rates * optimiser.weight_decay, *own)):
        table[:, place] = column
    return table


@inlined
def read_coefficients(row: Row) -> Coefficients:
    return Coefficients(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8])


def update_address(optimiser: Optimiser) -> int:
    """The address of a kernel that applies the optimiser to a slice, for `call_update`."""
    return compiled_apart(_on_slice(RULES.kernel(optimiser)), SIGNATURE).address


@cache
def _on_slice(rule: Rule) -> Callable[..., f32]:
    @specialised(rule.__name__)
    def update(
        row: Row, values: Row, gradient: Row, firsts: Row, lasts: Row, are_weights: bool
    ) -> f32:
        """Update the values in place, and return their gradient's squared norm."""
        coefficients = read_coefficients(row)
        l2 = coefficients.l2 if are_weights else ZERO
        kept = coefficients.kept if are_weights else ONE
        if l2:
            for span in spans(0, len(values)):
                gradient[span] += l2 * values[span]
        norm = zeros()
        for span in spans(0, len(values)):
            entry = gradient[span]
            norm += entry * entry
            change, firsts[span], lasts[span] = rule(coefficients, entry, firsts[span], lasts[span])
            values[span] = kept * values[span] - change
        return total(norm)

    return update


@RULES.add(SGD)
@inlined
def sgd(
    coefficients: Coefficients, gradient: Vector, velocity: Vector, _same: Vector
) -> tuple[Vector, Vector, Vector]:
    velocity = unless_negligible(coefficients.momentum * velocity + gradient)
    return coefficients.corrected_rate * velocity, velocity, velocity


@RULES.add(AdamW, Muon)
@inlined
def adamw(
    coefficients: Coefficients, gradient: Vector, mean: Vector, square: Vector
) -> tuple[Vector, Vector, Vector]:
    mean = coefficients.momentum * mean + (ONE - coefficients.momentum) * gradient
    # Adding a negligible number is a quicker way to keep a positive average from decaying.
    square = coefficients.square_momentum * square + _NEGLIGIBLE
    square += (ONE - coefficients.square_momentum) * gradient * gradient
    size = math.sqrt(square) * math.sqrt(coefficients.square_correction) + coefficients.epsilon
    return coefficients.corrected_rate * mean / size, unless_negligible(mean), square


@inlined
def unless_negligible(average: Vector) -> Vector:
    """The averages of a dead unit would decay into denormal numbers, which are very slow."""
    return where(abs(average) < _NEGLIGIBLE, 0, average)
