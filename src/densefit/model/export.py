"""Export to ONNX and to C. Both are written from one graph, which has a rule for each block.

Inside the network's part of the graph, a matrix has a row for each feature and a column for each
example. The schema and the target add their own parts before and after it.
"""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import cast

import numpy as np

from densefit.data.options import Names
from densefit.features.encoded import Encoded
from densefit.features.images.views import View
from densefit.features.tables.columns import UNSEEN
from densefit.model import onnx_file
from densefit.model.c import source as c_source
from densefit.model.record import Member, ModelRecord
from densefit.net import activations
from densefit.net.blocks import Block, Dense, Trained
from densefit.net.network import Network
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
    block, weights = cast("Dense", trained.block), trained.weights
    if block.sources is None:
        sums = weights @ inputs
    else:
        tiles = weights.reshape(len(block.sources), -1, weights.shape[1])
        sums = (tiles @ inputs.take(block.sources)).op("Flatten", axis=2)
    for indices, values in sparse:
        embeddings = inputs.graph.node("Gather", trained.table, indices)
        sums += (values.op("Unsqueeze", np.array([1])) @ embeddings).op("Flatten").transpose(1, 0)
    sums += trained.biases[:, None]
    if block.activation and type(block.activation) not in _ACTIVATIONS:
        raise _without_rule(f"activation {block.activation.name}")
    return _ACTIVATIONS[type(block.activation)](sums) if block.activation else sums


# A rule takes a block after folding, its dense inputs, and the sparse inputs if it has embeddings.
# It returns the block's outputs. It covers exactly one class, as a subclass may compute otherwise.
BLOCK_RULES: dict[type[Block], Callable[[Trained, Value, SparseInputs], Value]] = {Dense: _dense}


def export_model(record: ModelRecord, path: PathLike) -> None:
    """Write the model as C if the file's name ends in .c, and otherwise as ONNX."""
    if Path(path).suffix.lower() == ".c":
        c_source.refuse_unsupported(record.schema)
        graph, metadata = _model_graph(record, taken_names=())
        write_file(path, c_source.render(graph, metadata, record.schema, Path(path)))
        return
    graph, metadata = _model_graph(record, record.target.onnx_outputs)
    notice = record.schema.outside_onnx
    if limitations := ". ".join(filter(None, [notice, record.schema.onnx_conventions])):
        metadata["outside_graph"] = limitations
    write_file(path, onnx_file.serialise(graph, metadata))
    if notice:
        notify(notice)


def _model_graph(record: ModelRecord, taken_names: Names) -> tuple[Graph, dict[str, str]]:
    """The graph from inputs to answers, and its metadata. No input gets one of `taken_names`."""
    graph = Graph()
    rows = record.schema.onnx_rows(graph, taken_names)
    shape = record.schema.image_shape or ()
    views = [rows if view == View() else rows.take(view.sources(shape), 1) for view in record.views]
    scores = [_scores(member, view) * member.weight for member in record.members for view in views]
    mean = reduce(Value.__add__, scores).transpose(1, 0) / (
        len(views) * sum(member.weight for member in record.members)
    )
    mean = record.target.onnx_exposed(mean, rows)
    if (column := record.target.new_value_column) is not None:
        is_new = rows.take([column], 1).op("Equal", np.array(UNSEEN))
        mean = record.target.onnx_for_new_values(mean, is_new)
    if record.training_range and record.training_range.extrapolation:
        widening = record.training_range.onnx_widening(rows)
        mean = graph.node("Concat", mean.astype(np.float64), widening, axis=1)
    return graph, record.target.onnx_tail(graph, mean)


def term_inputs(record: ModelRecord, rows: Encoded) -> dict[str, np.ndarray]:
    """The graph's inputs for text columns: each row's term indices and values, padded with 0."""
    inputs = {}
    for place in rows.bags:
        terms, name = rows.terms(place), record.schema.column_names[place]
        counts = np.diff(terms.indptr)
        is_filled = np.arange(counts.max(initial=1)) < counts[:, None]
        for title, values, dtype in (
            ("terms", terms.indices, np.int64),
            ("amounts", terms.data, np.float32),
        ):
            inputs[f"{name} ({title})"] = padded = np.zeros(is_filled.shape, dtype)
            padded[is_filled] = values
    return inputs


def is_own_export(path: Path) -> bool:
    """Whether densefit wrote this file. Both formats name their producer in their first bytes."""
    with path.open("rb") as file:
        start = file.read(len(c_source.OPENING))
    return start == c_source.OPENING.encode() or onnx_file.PRODUCER_FIELD in start[:16]


def _scores(member: Member, rows: Value) -> Value:
    values = member.features.onnx_dense(rows)
    for trained in Network(member.network).folded_blocks():
        if type(trained.block) not in BLOCK_RULES:
            raise _without_rule(f"block {trained.block.name}")
        sparse = member.features.onnx_sparse(rows) if len(trained.table) else []
        values = BLOCK_RULES[type(trained.block)](trained, values, sparse)
    return values


def _without_rule(part: str) -> DensefitError:
    return DensefitError(f"there is no ONNX rule for the {part}, which export to ONNX or C needs")
