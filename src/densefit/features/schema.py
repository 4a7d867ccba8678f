"""`Schema`, the stored description of a model's inputs and of how to read them.

Training fits it once. After that, all data goes through the same two steps: `take` brings what the
user passed into a standard container, and a `Reader` turns that into `Encoded` rows, one chunk at a
time. For data that fits in memory, `read` does the second step and `encode` does both.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

import msgspec
import numpy as np

from densefit.data.cells import Cells
from densefit.data.missing import blanked_labels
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
    """Encodes the chunks of one file, and counts the values that are unlike training's."""

    def encode(self, inputs: Inputs) -> Encoded: ...

    def notices(self) -> list[str]: ...


class Schema(msgspec.Struct, frozen=True, kw_only=True):
    """The defaults here suit a matrix of numbers. Tables and images override what differs."""

    kind: ClassVar[str]  # "table", "matrix" or "images", which decides the recipe.
    source_columns: Names = ()  # All columns of the training data, if it was a table.
    targets: Names = ()
    id_column: str | None = None
    weight_column: str | None = None
    group_column: str | None = None
    # An input that tells whose rows are whose. What only a few of them share is not stored.
    individual_column: str | None = None
    missing: Names = ()  # The codes that stand for a missing value.
    # Up to format 3, a number that has a label in a Stata, SPSS or SAS file is read as that label.
    blanks_labelled_numbers: bool = False

    @property
    def template(self) -> Template:
        """What the file readers need to know, in order to open new data as training's was."""
        return Template(
            self.source_columns,
            self.targets,
            weight_column=self.weight_column,
            group_column=self.group_column,
            number_columns=tuple(column.name for column in self.columns if column.kind == "number"),
            blanks_labelled_numbers=self.blanks_labelled_numbers,
        )

    @property
    def noun(self) -> str:
        """What messages call the examples."""
        return "rows"

    @property
    def column_names(self) -> list[str]:
        """What the columns of the encoded rows are called. Images have none."""
        return []

    @property
    def input_names(self) -> list[str]:
        """A table's columns other than its targets, whether or not they are used, in order."""
        return [name for name in self.source_columns if name not in self.targets]

    @property
    def input_count(self) -> int:
        """The number of columns that the user gives. Images have none."""
        return len(self.input_names)

    @property
    def input_places(self) -> np.ndarray:
        """For each of `column_names`, which of the user's columns it comes from."""
        return np.arange(len(self.column_names))

    @property
    def encoder_name(self) -> str | None:
        """The pretrained encoder, if the model has one."""
        return None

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
    def has_shrunk_photos(self) -> bool:
        """Whether the inputs are photos that lost much detail in being shrunk."""
        return False

    @property
    def embeddings(self) -> int:
        """An upper bound on the number of sparse features that the columns can give."""
        return 0

    @property
    def is_explainable(self) -> bool:
        """Whether the columns mean something to the user, and are few enough for Shapley values."""
        return 0 < len(self.column_names) <= limits.EXPLAINED_COLUMNS.most

    @property
    def outside_onnx(self) -> str:
        """A notice about preprocessing that an ONNX graph cannot contain, or an empty string."""
        return ""

    @property
    def onnx_conventions(self) -> str:
        """How the ONNX graph expects its inputs. This goes into its metadata, with no notice."""
        return ""

    def directions(self, increasing: Names, decreasing: Names) -> np.ndarray:
        """For each column, 1 if predictions may only rise with it, -1 if only fall, and else 0."""
        names = self.column_names
        headings = Table(dict.fromkeys(names, Cells.blank(0)))
        directions = np.zeros(len(names), int)
        for direction, choices in ((1, increasing), (-1, decreasing)):
            for choice in choices:
                place = names.index(headings.resolve(choice))
                kind = self.kinds_by_column[place]
                if kind in ("category", "text"):
                    raise DensefitError(f"column {choice!r} is read as {kind}, which has no order")
                if directions[place] == -direction:
                    raise DensefitError(
                        f"column {choice!r} cannot be both increasing and decreasing"
                    )
                directions[place] = direction
        return directions

    def with_encoder_at(self, name: str) -> Self:
        """A copy that looks for its pretrained encoder in another place."""
        raise DensefitError("this model has no encoder")

    def take(self, raw: object) -> Inputs:
        """Convert whatever the user passed into the container that a reader expects."""
        return as_inputs(raw)

    def given_labels(self, labels: np.ndarray) -> np.ndarray:
        """The user's labels, with a blank for each code that stands for a missing value."""
        return blanked_labels(labels, self.targets, self.missing)

    def reader(self, chunks: Iterable[Inputs]) -> Reader:
        """A reader for one file.

        If a cell is ambiguous, such as 1,234 or 03/04/2025, the reader looks through all `chunks`
        to find out how this file writes its numbers and dates.
        """
        raise NotImplementedError

    def as_written(self, inputs: Inputs) -> np.ndarray:
        """The unparsed cells of the columns in use, to show to the user. `take` gives `inputs`."""
        if isinstance(inputs, Table):
            return np.column_stack([cells.row_texts() for cells in inputs.columns.values()])
        return take_rows(inputs, slice(None))

    def spell(self, place: int, encoded: np.ndarray) -> list[str]:
        """Format the encoded values of one column as text, as a file would have them."""
        return list(map(as_text, encoded))

    def onnx_rows(self, graph: Graph, taken_names: Names) -> Value:
        """Declare the graph's inputs, and return them as one flat row for each example."""
        raise NotImplementedError

    def pruned(self, features: Sequence[Features]) -> Self:
        """A copy to be saved, without the categories that none of these features depends on."""
        return self

    def read(self, inputs: Inputs) -> tuple[Encoded, list[str]]:
        """Encode what `take` gave as one whole file, and return the rows with any notices."""
        reader = self.reader([inputs])
        rows = reader.encode(inputs)
        return rows, reader.notices()

    def encode(self, raw: object, notes: Notes) -> Encoded:
        """Encode all of the rows at once, and add any notices about them to `notes`."""
        rows, notices = self.read(self.take(raw))
        notes.warn(*notices)
        return rows

    def encode_training(self, inputs: Inputs, notes: Notes) -> Encoded:
        """As `encode`, for the rows that this schema was fitted to."""
        return self.encode(inputs, notes)
