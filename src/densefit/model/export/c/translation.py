"""Walking through a graph, and deciding which results to store and which to inline."""

from collections import Counter

from densefit.model.export.c.operators import RULES
from densefit.model.export.c.program import Program
from densefit.model.export.c.tensors import Tensor, TensorView
from densefit.support.errors import DensefitError
from densefit.support.graph import Graph

_MOST_VIEWS = 8  # A longer formula is stored, since C limits how deeply parentheses may nest.


def translate(
    graph: Graph, program: Program, inputs: dict[str, TensorView], outputs: dict[str, TensorView]
) -> None:
    """Add the statements that compute the outputs, leaving out nodes that none depends on."""
    uses = Counter(value.name for value, _ in graph.outputs.values())
    needed = []
    for node in reversed(graph.nodes):
        if uses[node.name]:
            uses.update(node.inputs)
            needed.append(node)
    constants = {name: program.constant(values) for name, values in graph.constants.items()}
    tensors: dict[str, Tensor] = {**inputs, **constants}
    for node in reversed(needed):
        if node.operator not in RULES:
            raise DensefitError(f"export to C has no rule for the ONNX operator {node.operator}")
        attributes = {key: value for key, value in node.attributes.items() if key != "domain"}
        operands = [tensors[name] for name in node.inputs]
        result = RULES[node.operator](program, *operands, **attributes)
        is_inlined = uses[node.name] == 1 and len(list(result.views())) <= _MOST_VIEWS
        tensors[node.name] = result if is_inlined else program.stored(result)
    for name, (value, _) in graph.outputs.items():
        program.assign(outputs[name], tensors[value.name])
