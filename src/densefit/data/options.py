"""What guides the reading of data: the user's options, a file's dialect and a model's template."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self
from typing import Annotated as A

import msgspec
import numpy as np
from msgspec import Meta

if TYPE_CHECKING:
    # `densefit --help` imports this module, and should not wait for Pillow.
    from PIL.Image import Image


def about(description: str, group: str, **bounds: Any) -> Meta:
    """Describe a setting once, for validation, the command's help and the manual."""
    return Meta(description=description, title=group, **bounds)


Names = tuple[str, ...]
Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]
READING = "Reading files"


# fmt: off
class ReadOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings for reading files, which `Config` inherits. densefit infers any that is None."""

    target: A[str | Names, about(
        "The column to predict: its name, or position from 1. Repeat for more.", READING)
    ] | None = None
    ignore: A[Names, about("Columns to leave out.", READING)] | None = None
    numeric: A[Names, about("Columns to read as numbers.", READING)] | None = None
    categorical: A[Names, about("Columns to read as categories.", READING)] | None = None
    dates: A[Names, about("Columns to read as dates.", READING)] | None = None
    text: A[Names, about(
        "Columns to read as free text; none for no text.", READING)] | None = None
    missing: A[Names, about(
        "Codes for a missing value: CODE, or COLUMN=CODE; none for no codes.", READING)
    ] | None = None
    time_column: A[str, about(
        "Validate forward in time by this column.", READING)] | None = None
    label_separator: A[str, about(
        "What separates the labels in a target of lists.", READING, min_length=1)] | None = None
    id_column: A[str, about("The column that names each row.", READING)] | None = None
    weight_column: A[str, about("A column of sample weights.", READING)] | None = None
    exposure_column: A[str, about(
        "A column, such as years insured, that the target is proportional to.", READING)
    ] | None = None
    group_column: A[str, about(
        "Rows with the same value in this column stay in the same fold.", READING)] | None = None
    fold_column: A[str, about(
        "A column that gives each row's fold, for your own cross-validation.", READING)
    ] | None = None
    audit: A[bool, about(
        "Look for leakage, groups, near-duplicates and change over time.", READING)] | None = None
    header: A[bool, about("Whether a row names the columns.", READING)] | None = None
    header_row: A[int, about(
        "The line, or the row of a sheet, that names the columns.", READING, ge=1, le=400)
    ] | None = None
    all_rows: A[bool, about("Keep rows that look like totals or units.", READING)] | None = None
    delimiter: A[str, about(
        "One character, 'tab', or 'space' for runs of both.", READING, pattern="^(.|tab|space)$")
    ] | None = None
    decimal: A[Decimal, about("The decimal mark.", READING)] | None = None
    date_order: A[DateOrder, about("How to read 01/02/2024.", READING)] | None = None
    encoding: A[str, about("The text encoding, such as cp1251.", READING)] | None = None
    sheet: A[str, about("A workbook's sheet, if not the first.", READING)] | None = None
    query: A[str, about(
        "A database's table, or the SQL that selects the rows.", READING, min_length=1)
    ] | None = None
    in_memory: A[bool, about(
        "Hold a large table in memory, and not on disk.", READING)] | None = None
    image_size: A[int, about(
        "The side that pictures are reduced to.", READING, ge=2, le=1024)] | None = None
    encoder: A[str, about(
        "A pretrained model, on the hub or in a folder, for pictures or text.", READING)
    ] | None = None
    transpose: A[bool, about(
        "Image arrays have rows and columns swapped, as in EMNIST.", READING)] | None = None
    skip_damaged: A[bool, about("Leave out pictures that cannot be read.", READING)] | None = None
# fmt: on

    @property
    def targets(self) -> Names:
        return (self.target,) if isinstance(self.target, str) else self.target or ()

    @property
    def reads_text(self) -> bool:
        """Whether a column of free text is used even if the user did not name it in `text`."""
        return True

    def with_targets(self, targets: Names) -> Self:
        return msgspec.structs.replace(self, target=targets or None)


class Dialect(NamedTuple):
    """What is known of how a whole file writes its numbers and dates."""

    decimal: Decimal | None = None  # This and `date_order` are set only by the user's options.
    date_order: DateOrder | None = None
    delimiter: str = ""
    # Set in training only: the decimal mark that the file's numeric columns agree on.
    usual_decimal: Decimal | None = None


class Template(NamedTuple):
    """What a trained model tells the sources, so that they read new data as its training data.

    It is empty during training.
    """

    columns: Names = ()
    targets: Names = ()
    # Brings a decoded picture to the model's size. It is None unless the model takes images.
    convert_picture: "Callable[[Image | np.ndarray], np.ndarray] | None" = None
    width: int | None = None  # The number of columns, if the model takes a matrix.
    first_index: int = 1  # The number of its first column in a libsvm file.
    # A later table that has these columns is scored with its weights and its groups.
    weight_column: str | None = None
    group_column: str | None = None
    number_columns: Names = ()  # The inputs that it reads as numbers, and not as labels or dates.
    blanks_labelled_numbers: bool = False
