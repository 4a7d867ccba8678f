"""Writing a graph as an ONNX file. This is the only module that needs the `onnx` extra."""

from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from densefit.support.errors import import_extra
from densefit.support.graph import PADDED_NUMBER, Graph, Node, Signature

if TYPE_CHECKING:
    from onnx import NodeProto, ValueInfoProto

PRODUCER_FIELD = b"\x12\x08densefit"  # The producer's name, as protobuf encodes it.

_OPSETS = {"": 17, "ai.onnx.ml": 3}
_IR_VERSION = 8
# Only a graph with one of these operators asks for its opset, so the others run on more runtimes.
_FURTHER_OPSETS = {"StringSplit": {"": 20}, "MurmurHash3": {"com.microsoft": 1}}
_IR_VERSION_OF_OPSET_20 = 9
_SPARE = "densefit/spare"
_ZERO = "densefit/zero"
_FIRST = "densefit/first"
_LAST = "densefit/last"
_STRING_CONSTANTS = {
    _SPARE: np.array(["x"], object),
    _ZERO: np.array(["0"], object),
    _FIRST: np.array([0], np.int64),
    _LAST: np.array([-1], np.int64),
}


def serialise(graph: Graph, metadata: dict[str, str]) -> bytes:
    onnx = import_extra("onnx", "onnx")
    helper = onnx.helper
    nodes: list[NodeProto] = []
    for node in graph.nodes:
        nodes.extend(_onnx_nodes(helper, node))
    for name, (value, _) in graph.outputs.items():
        nodes.append(helper.make_node("Identity", [value.name], [name]))
    used = {name for node in nodes for name in node.input}
    constants = graph.constants | {
        name: array for name, array in _STRING_CONSTANTS.items() if name in used
    }
    opsets = dict(_OPSETS)
    for onnx_node in nodes:
        opsets |= _FURTHER_OPSETS.get(onnx_node.op_type, {})
    model = helper.make_model(
        helper.make_graph(
            nodes,
            "densefit",
            [_describe(helper, name, signature) for name, signature in graph.inputs.items()],
            [_describe(helper, name, signature) for name, (_, signature) in graph.outputs.items()],
            [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
        ),
        opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
        ir_version=_IR_VERSION if opsets[""] < 20 else _IR_VERSION_OF_OPSET_20,
        producer_name="densefit",
    )
    helper.set_model_props(model, metadata)
    onnx.checker.check_model(model)
    return model.SerializeToString()


def _onnx_nodes(helper: ModuleType, node: Node) -> "Iterator[NodeProto]":
    if node.operator in ("Trim", "LowerCase"):
        yield from _string_nodes(helper, node)
        return
    if node.operator == "Unpad":
        yield from _unpadding_nodes(helper, node)
        return
    attributes = {
        key: helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value
        for key, value in node.attributes.items()
    }
    yield helper.make_node(node.operator, node.inputs, [node.name], **attributes)


def _string_nodes(helper: ModuleType, node: Node) -> "Iterator[NodeProto]":
    """ONNX's string operators fail on a batch that is empty or all blank, so a string is added."""
    padded, changed, counts, flat = (f"{node.name}/{step}" for step in range(4))
    yield helper.make_node("Concat", [*node.inputs, _SPARE], [padded], axis=0)
    if node.operator == "Trim":  # A split into one piece removes the spaces at the ends.
        yield helper.make_node("StringSplit", [padded], [changed, counts], maxsplit=0)
    else:
        settings = {"case_change_action": "LOWER", "is_case_sensitive": 1, "locale": "C"}
        yield helper.make_node("StringNormalizer", [padded], [changed], **settings)
    yield helper.make_node("Reshape", [changed, _LAST], [flat])
    yield helper.make_node("Slice", [flat, _FIRST, _LAST], [node.name])


def _unpadding_nodes(helper: ModuleType, node: Node) -> "Iterator[NodeProto]":
    """ONNX cannot cut a string, so a whole number is parsed and then written anew."""
    is_number = f"{node.name}/is_number"
    value = f"{node.name}/number"
    yield helper.make_node(
        "RegexFullMatch", node.inputs, [is_number], pattern=PADDED_NUMBER.pattern
    )
    yield helper.make_node("Where", [is_number, *node.inputs, _ZERO], [value])
    for dtype in map(np.dtype, (np.float64, np.int64, object)):
        cast = f"{node.name}/{dtype}"
        yield helper.make_node("Cast", [value], [cast], to=helper.np_dtype_to_tensor_dtype(dtype))
        value = cast
    yield helper.make_node("Where", [is_number, value, *node.inputs], [node.name])


def _describe(helper: ModuleType, name: str, signature: Signature) -> "ValueInfoProto":
    code = helper.np_dtype_to_tensor_dtype(signature.dtype)
    return helper.make_tensor_value_info(name, code, ["batch", *signature.shape])
