"""A rule in C for each operator of a graph, with the meaning that ONNX gives it.

A rule takes the program, the operator's inputs and its attributes, and returns its output.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from densefit.model.export.c.program import Program
from densefit.model.export.c.syntax import STRING, TEXT, type_name, utf8
from densefit.model.export.c.tensors import Tensor, TensorView, reshaped
from densefit.support.errors import DensefitError

_BOOL = np.dtype(bool)
_INT64 = np.dtype(np.int64)


def _expression(template: str, program: Program, *operands: Tensor) -> Tensor:
    return program.formula(template, operands[-1].dtype, *operands)


def _condition(template: str, program: Program, *operands: Tensor) -> Tensor:
    return program.formula(template, _BOOL, *operands)


def _call(function: str, dtype: np.dtype, program: Program, *operands: Tensor) -> Tensor:
    arguments = ", ".join(f"{{{place}}}" for place in range(len(operands)))
    return program.formula(f"{function}({arguments})", dtype, *operands)


def _libm(function: str, program: Program, x: Tensor, *others: Tensor) -> Tensor:
    if x.dtype == np.float32:
        function += "f"
    return _call(function, x.dtype, program, x, *others)


def _helper(macro: str, program: Program, x: Tensor, *others: Tensor) -> Tensor:
    return _call(program.helper(macro, x.dtype), x.dtype, program, x, *others)


def _clip(program: Program, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return _helper("min", program, _helper("max", program, x, low), high)


def _relu(program: Program, x: Tensor) -> Tensor:
    return _helper("max", program, x, _zeros(program, x.dtype, ()))


def _cast(program: Program, x: Tensor, to: np.dtype) -> Tensor:
    return x if x.dtype == to else program.formula(f"({type_name(to)}){{0}}", to, x)


def _zeros(program: Program, dtype: np.dtype, shape: tuple[int, ...]) -> TensorView:
    return program.constant(np.zeros((), dtype)).rearranged(partial(np.broadcast_to, shape=shape))


def _integers(constant: TensorView) -> list[int]:
    values = constant.values
    if values is None:
        raise DensefitError("export to C needs shapes and axes that are constant")
    return values.tolist()


def _shape(program: Program, x: Tensor, start: int = 0) -> Tensor:
    return program.constant(np.array(x.shape[start:], np.int64))


def _reshape(_: Program, x: Tensor, shape: TensorView) -> Tensor:
    return reshaped(x, _integers(shape))


def _flatten(_: Program, x: Tensor, axis: int = 1) -> Tensor:
    shape = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    return reshaped(x, shape)


def _unsqueeze(_: Program, x: Tensor, axes: TensorView) -> Tensor:
    return x.rearranged(partial(np.expand_dims, axis=_integers(axes)))


def _transpose(_: Program, x: Tensor, perm: Sequence[int]) -> Tensor:
    return x.rearranged(partial(np.transpose, axes=perm))


def _concat(program: Program, *parts: Tensor, axis: int) -> Tensor:
    ends = np.cumsum([part.shape[axis] for part in parts])
    shape = list(parts[0].shape)
    shape[axis] = int(ends[-1])
    whole = program.buffer(parts[0].dtype, tuple(shape))
    for part, positions in zip(parts, np.split(whole.positions, ends[:-1], axis)):
        program.assign(TensorView(whole.array, positions), part)
    return whole


def _gather(program: Program, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    known = indices.values if isinstance(indices, TensorView) else None
    if known is not None:
        return program.stored(x).rearranged(partial(np.take, indices=known, axis=axis))
    before = x.shape[:axis]
    length, *after = x.shape[axis:]
    offset = f"{program.helper('wrap', _INT64)}({{0}}, {length})"
    if math.prod(after) != 1:
        offset += f" * {math.prod(after)}"
    offsets = program.formula(offset, _INT64, indices)
    firsts = program.contiguous(x).pointers(axis)
    return program.formula(
        "({0})[{1}]",
        x.dtype,
        reshaped(firsts, [*before, *[1] * len(indices.shape), *after]),
        reshaped(offsets, [*indices.shape, *[1] * len(after)]),
    )


def _matmul(program: Program, left: Tensor, right: Tensor) -> Tensor:
    if len(right.shape) == 1:
        result = _matmul(program, left, reshaped(right, (*right.shape, 1)))
        return reshaped(result, result.shape[:-1])
    rows, inner = left.shape[-2:]
    columns = right.shape[-1]
    if columns == 1 and rows > 1:  # The helper is vectorised along the rows of its result.
        flip = np.matrix_transpose
        return _matmul(program, right.rearranged(flip), left.rearranged(flip)).rearranged(flip)
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), rows, columns)
    if not inner:  # A network whose features are all sparse has no dense inputs.
        return _zeros(program, left.dtype, shape)
    product = program.buffer(left.dtype, shape)
    program.run(
        f"{program.helper('multiply', left.dtype)}({{0}}, {{1}}, {{2}}, {inner}, {columns});",
        product.pointers(),
        program.contiguous(left).pointers(),
        program.contiguous(right).pointers().rearranged(lambda positions: positions[..., :1]),
    )
    return product


def _along(program: Program, x: Tensor, axis: int) -> TensorView:
    """Pointers to contiguous copies of the vectors that lie along an axis."""
    with_axis_last = x.rearranged(partial(np.moveaxis, source=axis, destination=-1))
    return program.contiguous(with_axis_last).pointers()


def _reduce(
    macro: str, dtype: np.dtype, program: Program, x: Tensor, axis: int, keepdims: int
) -> Tensor:
    call = f"{program.helper(macro, x.dtype)}({{0}}, {x.shape[axis]})"
    result = program.formula(call, dtype, _along(program, x, axis))
    return result.rearranged(partial(np.expand_dims, axis=axis)) if keepdims else result


def _reduce_sum(program: Program, x: Tensor, axes: TensorView, keepdims: int = 1) -> Tensor:
    from_the_front = [axis % len(x.shape) for axis in _integers(axes)]
    for axis in sorted(from_the_front, reverse=True):
        x = _reduce("sum", x.dtype, program, x, axis, keepdims)
    return x


def _argmax(program: Program, x: Tensor, axis: int = 0, keepdims: int = 1) -> Tensor:
    return _reduce("argmax", _INT64, program, x, axis, keepdims)


def _softmax(program: Program, x: Tensor, axis: int = -1) -> Tensor:
    logits = _along(program, x, axis)
    result = program.buffer(x.dtype, (*logits.shape, x.shape[axis]))
    call = f"{program.helper('softmax', x.dtype)}({{0}}, {{1}}, {x.shape[axis]});"
    program.run(call, result.pointers(), logits)
    return result.rearranged(partial(np.moveaxis, source=-1, destination=axis))


def _trim(program: Program, strings: Tensor) -> Tensor:
    return _call(program.helper("trim", STRING), TEXT, program, strings)


def _murmur_hash(program: Program, texts: Tensor, seed: int, positive: int) -> Tensor:
    dtype = np.dtype(np.uint32 if positive else np.int32)
    return program.formula(f"{program.helper('hash', TEXT)}({{0}}, {seed})", dtype, texts)


def _label_encoder(
    program: Program,
    x: Tensor,
    values_int64s: Sequence[int],
    default_int64: int,
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
) -> Tensor:
    """A binary search finds the key's place, or else the place after the last, for the default."""
    if keys_strings:
        # A C string cannot contain a NUL, so a key that does can never match.
        named = {key: value for key, value in zip(keys_strings, values_int64s) if "\0" not in key}
        keys = np.array(sorted(named, key=utf8), STRING)
        values = [named[key] for key in keys]
    else:
        keys, places = np.unique(np.array(keys_int64s, np.int64), return_index=True)
        values = [values_int64s[place] for place in places]
    if not values:
        return program.formula(str(default_int64), _INT64, _zeros(program, _INT64, x.shape))
    return program.formula(
        f"({{0}})[{program.helper('find', keys.dtype)}({{1}}, {len(keys)}, {{2}})]",
        _INT64,
        program.constant(np.array([*values, default_int64], np.int64)).pointers(),
        program.constant(keys).pointers(),
        x,
    )


RULES: dict[str, Callable[..., Tensor]] = {
    "Abs": partial(_libm, "fabs"),
    "Add": partial(_expression, "({0} + {1})"),
    "And": partial(_condition, "({0} && {1})"),
    "ArgMax": _argmax,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Div": partial(_expression, "({0} / {1})"),
    "Equal": partial(_condition, "({0} == {1})"),
    "Exp": partial(_libm, "exp"),
    "Flatten": _flatten,
    "Floor": partial(_libm, "floor"),
    "Gather": _gather,
    "Greater": partial(_condition, "({0} > {1})"),
    "IsNaN": partial(_condition, "(isnan({0}) != 0)"),
    "LabelEncoder": _label_encoder,
    "Less": partial(_condition, "({0} < {1})"),
    "Log": partial(_libm, "log"),
    "LowerCase": partial(_helper, "lower_case"),
    "MatMul": _matmul,
    "Max": partial(_helper, "max"),
    "Min": partial(_helper, "min"),
    "Mod": partial(_expression, "(({0} % {1} + {1}) % {1})"),
    "Mul": partial(_expression, "({0} * {1})"),
    "MurmurHash3": _murmur_hash,
    "Neg": partial(_expression, "(- {0})"),
    "Not": partial(_condition, "(!{0})"),
    "Or": partial(_condition, "({0} || {1})"),
    "Pow": partial(_libm, "pow"),
    "ReduceSum": _reduce_sum,
    "Relu": _relu,
    "Reshape": _reshape,
    "Shape": _shape,
    "Sigmoid": partial(_helper, "sigmoid"),
    "Sin": partial(_libm, "sin"),
    "Softmax": _softmax,
    "Softplus": partial(_helper, "softplus"),
    "Sqrt": partial(_libm, "sqrt"),
    "Sub": partial(_expression, "({0} - {1})"),
    "Tanh": partial(_libm, "tanh"),
    "Transpose": _transpose,
    "Trim": _trim,
    "Unpad": partial(_helper, "unpad"),
    "Unsqueeze": _unsqueeze,
    "Where": partial(_expression, "({0} ? {1} : {2})"),
}
