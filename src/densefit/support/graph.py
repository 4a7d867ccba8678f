"""A small builder of computation graphs, in which arithmetic on a `Value` adds a node.

The operators are ONNX's, with three more for strings: Trim, LowerCase and Unpad. A graph only
records them. `densefit.model.export` then has it written as an ONNX file or as C. An operator
that is new to densefit therefore needs an entry in `RULES`, in `model/export/c/operators.py`.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

# A whole number as Unpad takes it. It has no more digits than a float64 holds exactly.
PADDED_NUMBER = re.compile(r"\+?0*([0-9]{1,15})(?:\.0*)?")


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
        if not numbers:
            numbers = {"": otherwise}  # ONNX refuses a table with no keys.
        codes = self.op(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_strings=list(numbers),
            values_int64s=[int(number) for number in numbers.values()],
            default_int64=int(otherwise),
        )
        return codes.astype(np.float64)

    def look_up_integers(self, keys: np.ndarray, values: np.ndarray, otherwise: int) -> "Value":
        return self.op(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_int64s=keys.tolist(),
            values_int64s=values.tolist(),
            default_int64=otherwise,
        )

    def hashed(self) -> "Value":
        """The 32-bit MurmurHash3 of each string, as int64."""
        return self.op("MurmurHash3", domain="com.microsoft", seed=0, positive=1).astype(np.int64)

    def trimmed(self) -> "Value":
        """Strings without the spaces at their ends."""
        return self.op("Trim")

    def lower_case(self) -> "Value":
        """Only ASCII letters change, since "C" is the one locale that every machine has."""
        return self.op("LowerCase")

    def unpadded(self) -> "Value":
        """Strings in which a whole number such as 007, +7 or 7.0 has become 7."""
        return self.op("Unpad")

    def astype(self, dtype: DTypeLike) -> "Value":
        return self.op("Cast", to=np.dtype(dtype))


Operand = Value | np.ndarray | float


class Node(NamedTuple):
    """One use of an operator. Its inputs name earlier nodes, constants or the graph's inputs."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    attributes: Mapping[str, object]


class Signature(NamedTuple):
    """The type of an input or an output, and its shape for one example."""

    dtype: np.dtype
    shape: tuple[int | str, ...]  # A string describes a length that the caller chooses.


class Graph:
    """Nodes in the order in which they were added, which is one in which they can run."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, Signature] = {}
        self.outputs: dict[str, tuple[Value, Signature]] = {}
        self.constants: dict[str, np.ndarray] = {}

    def input(self, name: str, dtype: DTypeLike, *shape: int | str) -> Value:
        self.inputs.setdefault(name, Signature(np.dtype(dtype), shape))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: DTypeLike, *shape: int) -> None:
        self.outputs[name] = value, Signature(np.dtype(dtype), shape)

    def node(self, operator: str, *inputs: Operand, **attributes: object) -> Value:
        """Add an operator, and return its output."""
        name = f"densefit/{operator}_{len(self.nodes)}"
        self.nodes.append(Node(name, operator, tuple(map(self._name, inputs)), attributes))
        return Value(self, name)

    def _name(self, operand: Operand) -> str:
        """A constant is named by its content, so weights used several times are stored once."""
        if isinstance(operand, Value):
            return operand.name
        array = operand if isinstance(operand, np.ndarray) else np.array(operand, np.float32)
        name = f"densefit/{fingerprint(array)}"
        self.constants.setdefault(name, array)
        return name


def fingerprint(array: np.ndarray) -> str:
    """A hash of an array's type, shape and elements."""
    content = ascii(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + content).hexdigest()[:16]
