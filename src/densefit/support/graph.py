"""A small builder of ONNX graphs, in which arithmetic on a `Value` adds a node."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from densefit.support.errors import import_extra

if TYPE_CHECKING:
    import onnx

_OPSETS = {"": 17, "ai.onnx.ml": 3}
_IR_VERSION = 8
# Only a graph with one of these operators asks for its opset, so the others run on more runtimes.
_FURTHER_OPSETS = {"StringSplit": {"": 20}, "MurmurHash3": {"com.microsoft": 1}}
_IR_VERSION_OF_OPSET_20 = 9
_OUTPUTS = {"StringSplit": 2}


@dataclass(frozen=True)
class Value:
    """A tensor in the graph that is being built."""

    graph: "Graph"
    name: str

    __array_ufunc__ = None  # This makes NumPy leave `array @ value` to `__rmatmul__`.

    def op(self, operator: str, *others: "Operand", **attributes: object) -> "Value":
        return self.graph.node(operator, self, *others, **attributes)

    def __add__(self, other: "Operand") -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: "Operand") -> "Value":
        return self.op("MatMul", other)

    def __rmatmul__(self, other: "Operand") -> "Value":
        return self.graph.node("MatMul", other, self)

    def reshape(self, *shape: int) -> "Value":
        return self.op("Reshape", np.array(shape, np.int64))

    def transpose(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def take(self, indices: ArrayLike, axis: int = 0) -> "Value":
        return self.op("Gather", np.asarray(indices, np.int64), axis=axis)

    def look_up(self, numbers: Mapping[str, float], otherwise: float) -> "Value":
        """Map each string to a whole number, and return those as float64."""
        codes = self.op(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_strings=list(numbers) or [""],
            values_int64s=[int(number) for number in numbers.values()] or [int(otherwise)],
            default_int64=int(otherwise),
        )
        return codes.astype(np.float64)

    def trimmed(self) -> "Value":
        """Strings without the spaces at their ends, which a split into one piece removes."""
        return self._with_spare_string(lambda strings: strings.op("StringSplit", maxsplit=0))

    def lower_case(self) -> "Value":
        """Only ASCII letters change, since "C" is the one locale that every machine has."""
        return self._with_spare_string(
            lambda strings: strings.op(
                "StringNormalizer", case_change_action="LOWER", is_case_sensitive=1, locale="C"
            )
        )

    def _with_spare_string(self, change: Callable[["Value"], "Value"]) -> "Value":
        """The string operators fail on a batch that is empty or all blank, so one is added."""
        changed = change(self.op("Concat", np.array(["x"], object), axis=0)).reshape(-1)
        return changed.op("Slice", np.array([0], np.int64), np.array([-1], np.int64))

    def astype(self, dtype: DTypeLike) -> "Value":
        return self.op("Cast", to=self.graph.type_code(dtype))


Operand = Value | np.ndarray | float


class Graph:
    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def type_code(self, dtype: DTypeLike) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def input(self, name: str, dtype: DTypeLike, *shape: int | str) -> Value:
        if all(each.name != name for each in self._inputs):
            self._inputs.append(self._describe(name, dtype, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: DTypeLike, *shape: int) -> None:
        self._nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(self._describe(name, dtype, shape))

    def node(self, operator: str, *inputs: Operand, **attributes: object) -> Value:
        """Add an operator, and return the first of its outputs."""
        names = [each.name if isinstance(each, Value) else self._constant(each) for each in inputs]
        name = f"densefit/{operator}_{len(self._nodes)}"
        results = [name, *(f"{name}/{place}" for place in range(1, _OUTPUTS.get(operator, 1)))]
        self._nodes.append(self.onnx.helper.make_node(operator, names, results, **attributes))
        return Value(self, name)

    def serialise(self, metadata: dict[str, str]) -> bytes:
        helper, constants = self.onnx.helper, list(self._constants.values())
        opsets = dict(_OPSETS)
        for node in self._nodes:
            opsets |= _FURTHER_OPSETS.get(node.op_type, {})
        model = helper.make_model(
            helper.make_graph(self._nodes, "densefit", self._inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
            ir_version=_IR_VERSION if opsets[""] < 20 else _IR_VERSION_OF_OPSET_20,
            producer_name="densefit",
        )
        helper.set_model_props(model, metadata)
        self.onnx.checker.check_model(model)
        return model.SerializeToString()

    def _describe(
        self, name: str, dtype: DTypeLike, shape: tuple[int | str, ...]
    ) -> "onnx.ValueInfoProto":
        return self.onnx.helper.make_tensor_value_info(
            name, self.type_code(dtype), ["batch", *shape]
        )

    def _constant(self, value: np.ndarray | float) -> str:
        """Name a constant by its content, so that weights used several times are stored once."""
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        tensor = self.onnx.numpy_helper.from_array(array)
        tensor.name = f"densefit/{hashlib.sha256(tensor.SerializeToString()).hexdigest()[:16]}"
        return self._constants.setdefault(tensor.name, tensor).name
