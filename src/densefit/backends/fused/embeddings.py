"""The first layer's sparse inputs. Work is done only on the rows of weights that a batch picks."""

import numba
import numpy as np
from numba import types

from densefit.backends.fused.compiler import compiled_apart, kernel, pasted
from densefit.backends.fused.parts import caller
from densefit.backends.fused.units import ZERO, share_of
from densefit.backends.fused.workspace import Run, Workspace, update_run

_call = caller(types.void)


def address(space: Workspace, run: Run) -> int:
    arguments = numba.typeof(space), types.intp, numba.typeof(run), types.intp, types.boolean
    return compiled_apart(_look_up, types.void(*arguments)).address


@kernel
def call(space: Workspace, share: int, run: Run, step: int, backwards: bool) -> None:
    _call(space.embeddings, (space, share, run, step, backwards))


def _look_up(space: Workspace, share: int, run: Run, step: int, backwards: bool) -> None:
    layer = space.layers[0]
    start, stop = share_of(layer.units, share, space.shares)
    values, first = space.scratch[share][: stop - start], layer.table + start
    active, is_active = space.active[share], space.is_active[share]
    if backwards:
        for pick in active[1 : 1 + active[0]]:
            _clear(space.gradient[first + pick * layer.units :][: len(values)])
            is_active[pick] = False
        active[0] = 0

    for example in range(space.batch_size):
        row = step * space.batch_size + example
        for unit in range(len(values)):
            values[unit] = space.errors[start + unit, example] if backwards else ZERO
        for entry in range(run.starts[row], run.starts[row + 1]):
            pick, amount = run.picks[entry], run.amounts[entry]
            place = first + pick * layer.units
            if not backwards:
                _add(values, amount, space.parameters[place : place + len(values)])
                continue
            _add(space.gradient[place : place + len(values)], amount, values)
            if not is_active[pick]:
                is_active[pick] = True
                active[0] += 1
                active[active[0]] = pick
        for unit in range(0 if backwards else len(values)):
            space.sums[start + unit, example] += values[unit]

    for pick in active[1 : 1 + active[0] * backwards]:
        place = first + pick * layer.units
        update_run(space, place, place + len(values), run.coefficients[step])


@pasted
def _add(totals: np.ndarray, amount: np.float32, row: np.ndarray) -> None:
    for i in range(len(totals)):
        totals[i] += amount * row[i]


@pasted
def _clear(row: np.ndarray) -> None:
    for i in range(len(row)):
        row[i] = ZERO
