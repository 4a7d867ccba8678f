"""Export to ONNX. Inside the graph, features have a row each and examples a column each."""

import json
from functools import reduce

import numpy as np

from densefit.features.forms import ImageForm, MatrixForm, TableForm
from densefit.features.images.compact import CompactImage
from densefit.features.standard import Standardised
from densefit.features.tables.expansion import FAR, SOFT_LIMIT, Expansion, Lines
from densefit.model.graph import Graph, Value
from densefit.model.model import ModelRecord
from densefit.model.scorer import Features, View
from densefit.net import activations, layers
from densefit.net.network import Network
from densefit.net.tiles import TiledLinear
from densefit.support.files import PathLike, write_file

_OUTPUTS = ("label", "probabilities")


def export_onnx(record: ModelRecord, path: PathLike) -> None:
    graph, network = Graph(), Network(record.network)
    rows = _rows(graph, record)
    shape = record.form.shape if isinstance(record.form, ImageForm) else ()
    views = [rows if view == View() else rows.take(view.sources(shape), 1) for view in record.views]
    total = reduce(
        Value.__add__, (_scores(network, _features(record.features, view)) for view in views)
    )
    scores = total.transpose(1, 0) / len(views)
    logits = scores if record.output == "softmax" else (scores * -1).op("Softplus") * -1

    names = np.array(record.classes.values)
    names = names.astype(object) if names.dtype.kind == "U" else names
    label = graph.node("Gather", names, scores.op("ArgMax", axis=1, keepdims=0))
    graph.output(_OUTPUTS[0], label, names.dtype)
    graph.output(
        _OUTPUTS[1], (logits / record.temperature).op("Softmax", axis=1), np.float32, len(names)
    )
    write_file(path, graph.serialise({"classes": json.dumps(record.classes.values)}))


def _rows(graph: Graph, record: ModelRecord) -> Value:
    """The graph's inputs, as one flat row for each example."""
    form = record.form
    if isinstance(form, ImageForm):
        return graph.input("images", np.uint8, *form.shape).op("Flatten").astype(np.float32)
    if isinstance(form, MatrixForm):
        return graph.input("inputs", np.float64, form.width)
    return _table_rows(graph, form)


def _table_rows(graph: Graph, form: TableForm) -> Value:
    columns = []
    for column in form.columns:
        name = f"{column.name} (input)" if column.name in _OUTPUTS else column.name
        cells = graph.input(name, object if column.kind == "category" else np.float64)
        if column.kind == "category":
            codes = column.codes
            cells = cells.op(
                "LabelEncoder",
                domain="ai.onnx.ml",
                keys_strings=list(codes),
                values_int64s=list(codes.values()),
                default_int64=-1,
            ).astype(np.float64)
        columns.append(cells.reshape(-1, 1))
    return graph.node("Concat", *columns, axis=1)


def _features(features: Features, rows: Value) -> Value:
    if isinstance(features, CompactImage):
        return _compact(features, rows)
    if isinstance(features, Expansion):
        return _expansion(features, rows)
    return _standardised(features, rows)


def _standardised(features: Standardised, rows: Value) -> Value:
    centred = rows.astype(features.centres.dtype) - features.centres
    return (centred * features.scales).astype(np.float32).transpose(1, 0)


def _compact(features: CompactImage, rows: Value) -> Value:
    height, width = features.planes[0].row_waves.shape[1], features.planes[0].column_waves.shape[1]
    mixed = rows.reshape(-1, height, width, len(features.planes)) @ features.colours.T
    parts = []
    for channel, plane in enumerate(features.planes):
        spectra = plane.row_waves @ (mixed.take(channel, 3) @ plane.column_waves.T)
        spectra = (spectra - plane.means[..., 0]) * plane.gains[..., 0]
        parts.append((plane.row_inverse @ (spectra @ plane.column_inverse.T)).op("Flatten"))
    return rows.graph.node("Concat", *parts, axis=1).transpose(1, 0)


def _expansion(features: Expansion, rows: Value) -> Value:
    values = _standardised(features.standardised, rows)
    missing = values.op("IsNaN")
    values = missing.op("Where", 0, values.op("Clip", -FAR, FAR))

    def along(lines: Lines) -> Value:
        return (values.take(lines.columns) - lines.origins) * lines.slopes

    numbers = along(features.numbers)
    parts = [
        numbers / (numbers * numbers / SOFT_LIMIT**2 + 1).op("Sqrt") if features.clips else numbers,
        along(features.ramps).op("Clip", -1, 1),
        along(features.flags).op("Abs").op("Less", 1).astype(np.float32),
        along(features.waves).op("Sin"),
        missing.take(features.gaps).astype(np.float32),
    ]
    return rows.graph.node("Concat", *parts, axis=0) * features.gains


def _scores(network: Network, values: Value) -> Value:
    for layer in network.layers:
        if isinstance(layer, layers.Linear):
            values = layer.weights.value @ values
        elif isinstance(layer, TiledLinear):
            weights = layer.weights.value
            tiles = weights.reshape(len(layer.sources), -1, weights.shape[1])
            values = (tiles @ values.take(layer.sources)).op("Flatten", axis=2)
        elif isinstance(layer, layers.BatchNorm):
            factors = layer.gains.value / np.sqrt(layer.running_variance + layers.NORM_EPSILON)
            values = (values - layer.running_mean[:, None]) * factors[:, None]
        elif isinstance(layer, layers.Bias):
            values = values + layer.biases.value[:, None]
        elif isinstance(layer, layers.Activation):
            values = _activation(network.architecture.activation, values)
    return values


def _activation(name: str, x: Value) -> Value:
    if name != "gelu":
        return x.op(name.capitalize())
    gate = ((x + x * x * x * activations.GELU_CUBIC) * activations.GELU_SCALE).op("Tanh")
    return x * (gate + 1) / 2
