"""The members of the input and output structs, with the comments that document them."""

import json
import math
from typing import NamedTuple

import numpy as np

from densefit.features.matrices import MatrixSchema
from densefit.features.schema import Schema
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import Column, Date, Exposure, Number
from densefit.model.export.c import syntax
from densefit.model.export.c.tensors import CArray, TensorView
from densefit.support.graph import Graph, Signature

_CATEGORIES_SHOWN = 8
_LONGEST_SHOWN = 60  # A category with more characters is not listed in a comment.
_OUTPUT_COMMENTS = {
    "label": "The predicted class.",
    "labels": "1 for each label of {prefix}_classes that applies, and 0 for the others.",
    "probabilities": "The probability of each of {prefix}_classes.",
    "prediction": "The predicted value of each of {prefix}_targets.",
    "lower": "The lower end of the prediction interval, at a coverage of {coverage}.",
    "upper": "The upper end of that interval.",
}


class StructField(NamedTuple):
    """One member of a struct. An array is flat, whatever its shape in the graph."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    comment: str
    example: str = "{1}"  # An initialiser for the example call.

    @property
    def declaration(self) -> str:
        length = f"[{' * '.join(map(str, self.shape))}]" if self.shape else ""
        return syntax.declaration(self.dtype, self.name + length)

    def view(self, struct: str) -> TensorView:
        """The member as a batch of one example."""
        name = f"{struct}->{self.name}"
        array = CArray(self.dtype, math.prod(self.shape), name, is_scalar=not self.shape)
        return array.view(1, *self.shape)


def input_fields(graph: Graph, schema: Schema, prefix: str) -> dict[str, StructField]:
    """A field for each of the graph's inputs, by its name there."""
    if not schema.columns:
        return {
            name: _array_field(signature, schema, prefix)
            for name, signature in graph.inputs.items()
        }
    columns = {column.name: column for column in schema.columns}
    fields = {}
    members = syntax.member_names(list(graph.inputs))
    for (name, signature), member in zip(graph.inputs.items(), members):
        shape = _fixed_shape(signature)
        what, example = ("a list of numbers", "{1}") if shape else _describe(columns[name])
        comment = f"{syntax.quoted(name)}: {what}."
        fields[name] = StructField(member, signature.dtype, shape, comment, example)
    return fields


def output_fields(graph: Graph, metadata: dict[str, str], prefix: str) -> dict[str, StructField]:
    """A field for each of the graph's outputs, by its name there."""
    fields = {}
    for name, (_, signature) in graph.outputs.items():
        comment = _OUTPUT_COMMENTS[name].format(prefix=prefix, **metadata)
        if name == "label" and "threshold" in metadata:
            positive = syntax.quoted(str(json.loads(metadata["positive"])))
            threshold = float(metadata["threshold"])
            comment += f" It is {positive} if that has a probability of {threshold:.4g} or more."
        fields[name] = StructField(name, signature.dtype, _fixed_shape(signature), comment)
    return fields


class Listing(NamedTuple):
    """A public array that says what the places of a member stand for."""

    name: str
    count_name: str
    values: np.ndarray
    comment: str


def listings(schema: Schema, metadata: dict[str, str]) -> list[Listing]:
    found = []
    if "classes" in metadata:
        names = np.array(json.loads(metadata["classes"]), object)
        comment = "The classes' names, in the order of the probabilities."
        found.append(Listing("classes", "CLASS_COUNT", names, comment))
    if "targets" in metadata:
        names = np.array(json.loads(metadata["targets"]), object)
        comment = "The names of the predicted columns."
        found.append(Listing("targets", "TARGET_COUNT", names, comment))
    kept = _kept_columns(schema)
    if kept is not None:
        comment = "The matrix's columns that the model uses, counted from 0."
        found.append(Listing("columns", "COLUMN_COUNT", kept, comment))
    return found


def _array_field(signature: Signature, schema: Schema, prefix: str) -> StructField:
    if schema.image_shape:
        comment = "The image as model.encode gives it: by row, then by column, then by channel."
        return StructField("pixels", signature.dtype, schema.image_shape, comment)
    kept = _kept_columns(schema)
    if kept is not None:
        comment = f"A row's values in the columns that {prefix}_columns lists."
        return StructField("values", signature.dtype, kept.shape, comment)
    return StructField(
        "values", signature.dtype, _fixed_shape(signature), "A row of finite numbers."
    )


def _kept_columns(schema: Schema) -> np.ndarray | None:
    """The columns that are in use, if they are only some of a wide sparse matrix's."""
    if isinstance(schema, MatrixSchema) and len(schema.column_names) < schema.width:
        return schema.kept_columns
    return None


def _fixed_shape(signature: Signature) -> tuple[int, ...]:
    return tuple(map(int, signature.shape))


def _describe(column: Column) -> tuple[str, str]:
    """What a column's member takes, and an example of it in C."""
    if isinstance(column, Category):
        names = [name for name in column.categories if 0 < len(name) <= _LONGEST_SHOWN]
        if not names:
            return "a category", "NULL"
        shown = ", ".join(map(syntax.quoted, names[:_CATEGORIES_SHOWN]))
        return f"a category, such as {shown}", syntax.string_literal(names[0])
    if isinstance(column, Date):
        clock = "in UTC" if column.format.zone else "by its own clock"
        return f"a date, as days since 1970 {clock}, with a fraction for the time", "20000"
    if isinstance(column, Exposure):
        return "the exposure, which must be 0 or more and cannot be missing", "1"
    if isinstance(column, Number):
        unit = column.format.unit
        if unit == "%":
            return "a percentage, such as 45 for 45%", "45"
        if unit:
            return f"a number, in {syntax.quoted(unit)}", "1"
        return "a number", "1"
    if column.takes_strings:
        return '"yes" or "no"', '"yes"'
    return "1 for yes or 0 for no", "1"
