"""A form is the kind of input that a model takes, and how training learnt to read it."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

import msgspec
import numpy as np

from densefit.data.options import Names, Template
from densefit.data.raw_dataset import Inputs
from densefit.data.sources import as_inputs
from densefit.data.spelling import as_text
from densefit.data.table import Table
from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.support import limits
from densefit.support.arrays import take_rows
from densefit.support.errors import DensefitError
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes

if TYPE_CHECKING:
    from densefit.features.tables.inference import AnyColumn


class Reader(Protocol):
    """Reads the chunks of one file, and keeps count of what surprises it."""

    def encode(self, inputs: Inputs) -> Encoded: ...

    def notices(self) -> list[str]: ...


class Schema(msgspec.Struct, frozen=True, kw_only=True):
    kind: ClassVar[str]
    source_columns: Names = ()  # If the training data was a table.
    targets: Names = ()
    id_column: str | None = None
    weight_column: str | None = None
    group_column: str | None = None

    @property
    def template(self) -> Template:
        return Template(
            self.source_columns,
            self.targets,
            weight_column=self.weight_column,
            group_column=self.group_column,
        )

    @property
    def noun(self) -> str:
        return "rows"

    @property
    def column_names(self) -> list[str]:
        """What the columns of the encoded rows are called. Images have none."""
        return []

    @property
    def columns(self) -> "tuple[AnyColumn, ...]":
        """How each column is read. Only a table has these; a matrix has just `column_names`."""
        return ()

    @property
    def kinds_by_column(self) -> list[str]:
        """For each of `column_names`: "number", "boolean", "date", "category" or "text"."""
        return ["number"] * len(self.column_names)

    @property
    def column_kinds(self) -> set[str]:
        """The kinds of column that occur at all."""
        return set(self.kinds_by_column)

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """The height, width and channels, if the encoded rows are images."""
        return None

    @property
    def value_ranges(self) -> np.ndarray | None:
        """Two rows, with bounds below and above each column's training values, if known.

        A column that holds no quantity, such as a category, has infinite bounds.
        """
        return None

    @property
    def embeddings(self) -> int:
        """At most how many sparse features there will be."""
        return 0

    @property
    def is_explainable(self) -> bool:
        """Whether the columns are the user's own, and few enough to try one at a time."""
        return 0 < len(self.column_names) <= limits.EXPLAINED_COLUMNS.most

    @property
    def outside_onnx(self) -> str:
        """What a user must know of an exported graph's inputs, if anything."""
        return ""

    @property
    def onnx_conventions(self) -> str:
        """How any such graph reads its inputs. This is for its metadata, and needs no notice."""
        return ""

    def with_encoder_at(self, name: str) -> Self:
        raise DensefitError("this model has no encoder")

    def take(self, raw: object) -> Inputs:
        """Bring whatever the user passed to the form that a reader expects."""
        return as_inputs(raw)

    def reader(self, chunks: Iterable[Inputs]) -> Reader:
        """A reader for one file.

        It may first go through `chunks`, to see how the file is written.
        """
        raise NotImplementedError

    def as_written(self, inputs: Inputs) -> np.ndarray:
        """The cells of the columns in use, from what `take` gives."""
        if isinstance(inputs, Table):
            return np.column_stack([cells.row_texts() for cells in inputs.columns.values()])
        return take_rows(inputs, slice(None))

    def spell(self, place: int, encoded: np.ndarray) -> list[str]:
        """Write a column's encoded values as a file would."""
        return list(map(as_text, encoded))

    def onnx_rows(self, graph: Graph, taken_names: Names) -> Value:
        """Declare the graph's inputs, and return them as one flat row for each example."""
        raise NotImplementedError

    def pruned(self, features: Sequence[Features]) -> Self:
        """A copy to be saved, without the categories that none of these features depends on."""
        return self

    def encode(self, raw: object, notes: Notes) -> Encoded:
        inputs = self.take(raw)
        reader = self.reader([inputs])
        rows = reader.encode(inputs)
        notes.warn(*reader.notices())
        return rows

    def encode_training(self, inputs: Inputs, notes: Notes) -> Encoded:
        """As `encode`, for the rows that this form was fitted to."""
        return self.encode(inputs, notes)
