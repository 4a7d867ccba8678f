"""Export to ONNX and to C. Both are written from one graph, which has a rule for each block.

Inside the network's part of the graph, a matrix has a row for each feature and a column for each
example. The schema adds its own part before it, and `answers.py` adds the task's after it.
`onnx_file.py` writes the graph as ONNX, and `c/` translates it to C.
"""

from collections.abc import Callable
from functools import reduce
from pathlib import Path

import numpy as np

from densefit.data.options import Names
from densefit.features.encoded import Encoded
from densefit.features.images.views import View
from densefit.features.schema_choice import AnySchema
from densefit.features.tables.columns import UNSEEN
from densefit.model.export import onnx_file
from densefit.model.export.answers import add_answers, answer_names, apply_exposure
from densefit.model.export.c import source as c_source
from densefit.model.member import Member
from densefit.model.predictor import Predictor
from densefit.net import activations
from densefit.net.blocks import Block, Dense
from densefit.net.folding import Trained
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike, write_file
from densefit.support.graph import Graph, Value
from densefit.support.notices import notify

# Pairs of (indices, values), each with a row for each example.
SparseInputs = list[tuple[Value, Value]]


def _gelu(x: Value) -> Value:
    gate = ((x + x * x * x * activations.GELU_CUBIC) * activations.GELU_SCALE).op("Tanh")
    return x * (gate + 1) / 2


_ACTIVATIONS: dict[type, Callable[[Value], Value]] = {
    activations.Relu: lambda x: x.op("Relu"),
    activations.Abs: lambda x: x.op("Abs"),
    activations.Sigmoid: lambda x: x.op("Sigmoid"),
    activations.Tanh: lambda x: x.op("Tanh"),
    activations.Gelu: _gelu,
    activations.Silu: lambda x: x * x.op("Sigmoid"),
}


def _dense(trained: Trained, inputs: Value, sparse: SparseInputs) -> Value:
    """Folding has already removed any batch normalisation."""
    block = trained.block
    assert isinstance(block, Dense)
    weights = trained.weights
    if block.sources is None:
        sums = weights @ inputs
    else:
        tiles = weights.reshape(len(block.sources), -1, weights.shape[1])
        sums = (tiles @ inputs.take(block.sources)).op("Flatten", axis=2)
    for indices, values in sparse:
        embeddings = inputs.graph.node("Gather", trained.table, indices)
        by_example = values.op("Unsqueeze", np.array([1])) @ embeddings
        sums += by_example.op("Flatten").transpose(1, 0)
    sums += trained.biases[:, None]
    if block.activation is None:
        return sums
    if type(block.activation) not in _ACTIVATIONS:
        raise _without_rule(f"activation {block.activation.name}")
    return _ACTIVATIONS[type(block.activation)](sums)


# A rule takes a block after folding, its dense inputs, and the sparse inputs if it has embeddings.
# It returns the block's outputs. It covers exactly one class, as a subclass may compute otherwise.
BLOCK_RULES: dict[type[Block], Callable[[Trained, Value, SparseInputs], Value]] = {Dense: _dense}


def export_model(predictor: Predictor, path: PathLike) -> None:
    """Write the model as C if the file's name ends in .c, and otherwise as ONNX."""
    schema = predictor.schema
    if Path(path).suffix.lower() == ".c":
        c_source.refuse_unsupported(schema)
        graph, metadata = _model_graph(predictor, taken_names=())
        write_file(path, c_source.render(graph, metadata, schema, Path(path)))
        return
    graph, metadata = _model_graph(predictor, answer_names(predictor.task))
    limitations = [text for text in (schema.outside_onnx, schema.onnx_conventions) if text]
    if limitations:
        metadata["outside_graph"] = ". ".join(limitations)
    write_file(path, onnx_file.serialise(graph, metadata))
    if schema.outside_onnx:
        notify(schema.outside_onnx)


def _model_graph(predictor: Predictor, taken_names: Names) -> tuple[Graph, dict[str, str]]:
    """The graph from inputs to answers, and its metadata. No input gets one of `taken_names`.

    It follows `Predictor.outputs`, and then the task's answers.
    """
    graph = Graph()
    rows = predictor.schema.onnx_rows(graph, taken_names)
    outputs = _mean_outputs(predictor, rows)
    task = predictor.task
    outputs = apply_exposure(task, outputs, rows)
    is_new = None
    if task.new_value_column is not None:
        is_new = rows.take([task.new_value_column], 1).op("Equal", np.array(UNSEEN))
    widening = None
    if predictor.training_range and predictor.training_range.extrapolation:
        widening = predictor.training_range.onnx_widening(rows)
    return graph, add_answers(task, graph, outputs, is_new, widening)


def _mean_outputs(predictor: Predictor, rows: Value) -> Value:
    """The weighted mean over the members and the views, with a row for each example."""
    views = []
    for view in predictor.views:
        if view == View():
            views.append(rows)
        else:
            assert predictor.schema.image_shape
            views.append(rows.take(view.sources(predictor.schema.image_shape), 1))
    members = predictor.members
    terms = [_member_outputs(member, view) * member.weight for member in members for view in views]
    total_weight = len(views) * sum(member.weight for member in members)
    return reduce(Value.__add__, terms).transpose(1, 0) / total_weight


def _member_outputs(member: Member, rows: Value) -> Value:
    values = member.features.onnx_dense(rows)
    for trained in member.network_with_layers.folded_blocks():
        if type(trained.block) not in BLOCK_RULES:
            raise _without_rule(f"block {trained.block.name}")
        sparse = member.features.onnx_sparse(rows) if len(trained.table) else []
        values = BLOCK_RULES[type(trained.block)](trained, values, sparse)
    return values


def term_inputs(schema: AnySchema, rows: Encoded) -> dict[str, np.ndarray]:
    """The graph's inputs for text columns: each row's term indices and values, padded with 0."""
    inputs = {}
    for place in rows.bags:
        terms = rows.terms(place)
        counts = np.diff(terms.indptr)
        is_filled = np.arange(counts.max(initial=1)) < counts[:, None]
        indices = np.zeros(is_filled.shape, np.int64)
        indices[is_filled] = terms.indices
        amounts = np.zeros(is_filled.shape, np.float32)
        amounts[is_filled] = terms.data
        name = schema.column_names[place]
        inputs[f"{name} (terms)"] = indices
        inputs[f"{name} (amounts)"] = amounts
    return inputs


def is_own_export(path: Path) -> bool:
    """Whether densefit wrote this file. Both formats name their producer in their first bytes."""
    with path.open("rb") as file:
        start = file.read(len(c_source.OPENING))
    return start == c_source.OPENING.encode() or onnx_file.PRODUCER_FIELD in start[:16]


def _without_rule(part: str) -> DensefitError:
    return DensefitError(f"there is no ONNX rule for the {part}, which export to ONNX or C needs")
