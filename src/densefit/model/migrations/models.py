"""Migrations of a model file."""

from itertools import zip_longest

import numpy as np

from densefit.data.batches import column_names
from densefit.model.migrations.tasks import complete_task
from densefit.support.archive import Content


def _from_format_1(old: Content, tensors: dict[str, np.ndarray]) -> Content:
    network = old["network"]
    features = old["features"]
    shape = network["architecture"]
    _, *hidden, outputs = shape["sizes"]
    blocks = []
    for units, rate, sources in zip_longest(hidden, shape["dropout"], shape["sources"]):
        dropout = 0.0 if rate is None else rate
        blocks.append(_dense(units, shape["activation"], shape["batch_norm"], dropout, sources))
    blocks.append(_dense(outputs, None, False, 0.0, None))
    return {
        "form": _schema(old["form"], features, tensors),
        "target": {
            "type": "classes",
            **old["classes"],
            "output": old["output"],
            "temperature": old["temperature"],
        },
        "members": [network | {"features": features, "blocks": blocks}],
        "views": old["views"],
        "background": None if old["form"]["type"] == "image" else _background(features, tensors),
    }


def _background(features: Content, tensors: dict[str, np.ndarray]) -> Content:
    """All that format 1 knows of its training rows is each column's centre."""
    centres = tensors[features.get("standardised", features)["centres"]["tensor"]]
    tensors["background"] = centres[None].astype(np.float64)
    return {"tensor": "background"}


def _dense(
    units: int, activation: str | None, batch_norm: bool, dropout: float, sources: object
) -> Content:
    return {
        "units": units,
        "activation": activation,
        "batch_norm": batch_norm,
        "dropout": dropout,
        "sources": sources,
        "lookups": 0,
    }


def _schema(old: Content, features: Content, tensors: dict[str, np.ndarray]) -> Content:
    renamed = _renamed(old["source_columns"])
    schema = old | {"source_columns": list(renamed.values()), "targets": []}
    if old["target"]:
        schema["targets"] = [renamed.get(old["target"], old["target"])]
    if old["type"] == "image":
        schema["scale"] = {"white": None}
    if old["type"] == "table":
        centres = tensors[features["standardised"]["centres"]["tensor"]]
        schema["columns"] = [
            _column(column, centre) | {"name": renamed.get(column["name"], column["name"])}
            for column, centre in zip(old["columns"], centres.tolist())
        ]
    return schema


def _renamed(names: list[str]) -> dict[str, str]:
    """Format 1 told a repeated name apart by its place in the file."""
    written = []
    for place, name in enumerate(names):
        stem = name.removesuffix(f"_{place + 1}")
        earlier = names[:place]
        was_repeated = stem in earlier and f"{stem}_{place}" not in earlier
        written.append(stem if was_repeated else name)
    return dict(zip(names, column_names(written)))


def _column(old: Content, centre: float) -> Content:
    """Format 1 has no ranges or units. The column's centre still shows the century of its dates."""
    return {
        "type": old["kind"],
        "categories": {text: code for code, text in enumerate(old["categories"])},
        "format": {
            "decimal": old["decimal"],
            "order": old["date_order"],
            "last_year": round(1970 + centre / 365.25 + 50) if old["kind"] == "date" else 0,
        },
    }


def _from_format_2(old: Content, _tensors: dict[str, np.ndarray]) -> Content:
    """Format 3 gives several parts their standard names."""
    members = []
    for member in old["members"]:
        # A custom block is stored as its name alone.
        blocks = [
            block if isinstance(block, str) else _with_keys(block, lookups="embeddings")
            for block in member["blocks"]
        ]
        members.append(member | {"features": _features(member["features"]), "blocks": blocks})
    target = _with_keys(old["target"], ranges="intervals")
    return _with_keys(old, form="schema") | {"members": members, "target": target}


def _training_range(schema: Content, tensors: dict[str, np.ndarray]) -> Content | None:
    """Formats 1 and 2 flag a cell that lies beyond the smallest or the largest training value."""
    if schema["type"] == "table":
        spans = [column.get("format", {}).get("span") for column in schema["columns"]]
        ends = np.array([span[:2] if span else (-np.inf, np.inf) for span in spans], float).T
    elif schema.get("ends"):
        ends = tensors[schema["ends"]["tensor"]]
    else:
        return None
    tensors["lows"], tensors["highs"] = ends
    return {"lows": {"tensor": "lows"}, "highs": {"tensor": "highs"}}


def _features(old: Content) -> Content:
    new = _with_keys(
        old, ramps="piecewise_linear", picks="sparse_features", tabulations="encodings"
    )
    if "expansion" in old:
        new["expansion"] = _features(old["expansion"])
    return new


def _with_keys(old: Content, **new_names: str) -> Content:
    return {new_names.get(key, key): value for key, value in old.items()}


def _from_format_3(old: Content, tensors: dict[str, np.ndarray]) -> Content:
    complete_task(old["target"], tensors)
    schema = old["schema"]
    if not old.get("training_range"):  # It was trained as format 1 or 2.
        old["training_range"] = _training_range(schema, tensors)
    if "columns" not in schema:
        return old
    # In a Stata, SPSS or SAS file, a labelled number was read as its label.
    schema["blanks_labelled_numbers"] = True
    for column in schema["columns"]:
        buckets = column.pop("hashed", None)
        if buckets:
            column["hashed"] = [buckets | {"type": "buckets"}]
    return old


MODEL_MIGRATIONS = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3}
