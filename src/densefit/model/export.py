"""Export to ONNX. Inside the graph, features have a row each and examples a column each."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path

import numpy as np

from densefit.features.images.views import View
from densefit.features.tables.words import Rows, Worded
from densefit.model.record import Member, ModelRecord
from densefit.net import activations
from densefit.net.blocks import Dense, Owned
from densefit.net.network import Network
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike, write_file
from densefit.support.graph import Graph, Value
from densefit.support.notices import notify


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


def export_onnx(record: ModelRecord, path: PathLike) -> None:
    graph = Graph()
    rows = record.schema.onnx_rows(graph, record.target.onnx_outputs)
    shape = getattr(record.schema, "shape", ())
    views = [rows if view == View() else rows.take(view.sources(shape), 1) for view in record.views]
    scores = [_scores(member, view) * member.weight for member in record.members for view in views]
    mean = reduce(Value.__add__, scores).transpose(1, 0) / (
        len(views) * sum(member.weight for member in record.members)
    )
    if record.training_range and record.training_range.extrapolation:
        widening = record.training_range.onnx_widening(rows)
        mean = graph.node("Concat", mean.astype(np.float64), widening, axis=1)
    metadata = record.target.onnx_tail(graph, mean)
    notice = record.schema.outside_onnx
    if limitations := ". ".join(filter(None, [notice, record.schema.onnx_conventions])):
        metadata["outside_graph"] = limitations
    write_file(path, graph.serialise(metadata))
    if notice:
        notify(notice)


def term_inputs(record: ModelRecord, rows: Rows) -> dict[str, np.ndarray]:
    inputs = {}
    for place, bags in rows.bags.items() if isinstance(rows, Worded) else ():
        terms, name = bags[rows.numbers[:, place]], record.schema.column_names[place]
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
    """An ONNX file names its producer in its first bytes."""
    with path.open("rb") as file:
        return b"\x12\x08densefit" in file.read(16)


def _scores(member: Member, rows: Value) -> Value:
    network, values = Network(member.network).folded(), member.features.onnx_dense(rows)
    for block, owned in zip(network.architecture.blocks, network.owned):
        if type(block) is not Dense:
            raise DensefitError(f"there is no ONNX rule for the block {block.name}")
        values = _sums(block, owned, values)
        for picks, amounts in member.features.onnx_sparse(rows) if block.embeddings else ():
            picked = rows.graph.node("Gather", owned.table.value, picks)
            values += (
                (amounts.op("Unsqueeze", np.array([1])) @ picked).op("Flatten").transpose(1, 0)
            )
        values = _units(block, owned, values)
    return values


def _sums(block: Dense, owned: Owned, values: Value) -> Value:
    weights = owned.weights.value
    if block.sources is None:
        return weights @ values
    tiles = weights.reshape(len(block.sources), -1, weights.shape[1])
    return (tiles @ values.take(block.sources)).op("Flatten", axis=2)


def _units(block: Dense, owned: Owned, values: Value) -> Value:
    values += owned.biases.value[:, None]
    if block.activation and type(block.activation) not in _ACTIVATIONS:
        raise DensefitError(f"there is no ONNX rule for the activation {block.activation.name}")
    return _ACTIVATIONS[type(block.activation)](values) if block.activation else values
