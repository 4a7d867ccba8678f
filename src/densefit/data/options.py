"""The settings for reading files. `Config` inherits them."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta


def about(description: str, group: str, **bounds: Any) -> Meta:
    """Describe a setting once, for the checks, the command's help and the manual."""
    return Meta(description=description, title=group, **bounds)


Names = tuple[str, ...]
_READING = "Reading files"


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """None leaves a setting open: densefit then infers it."""

    target: (
        Annotated[str, about("The label column's name, or position from 1.", _READING)] | None
    ) = None
    ignore: Annotated[Names, about("Columns to leave out.", _READING)] | None = None
    numeric: Annotated[Names, about("Columns to read as numbers.", _READING)] | None = None
    categorical: Annotated[Names, about("Columns to read as categories.", _READING)] | None = None
    dates: Annotated[Names, about("Columns to read as dates.", _READING)] | None = None
    id_column: Annotated[str, about("The column that names each row.", _READING)] | None = None
    weight_column: Annotated[str, about("A column of sample weights.", _READING)] | None = None
    group_column: (
        Annotated[str, about("Rows that agree here stay on one side of a split.", _READING)] | None
    ) = None
    header: Annotated[bool, about("Whether a row names the columns.", _READING)] | None = None
    delimiter: (
        Annotated[str, about("One character, or 'tab'.", _READING, pattern="^(.|tab)$")] | None
    ) = None
    decimal: Annotated[Literal["point", "comma"], about("The decimal mark.", _READING)] | None = (
        None
    )
    date_order: (
        Annotated[Literal["dmy", "mdy"], about("How to read 01/02/2024.", _READING)] | None
    ) = None
    encoding: Annotated[str, about("The text encoding, such as cp1251.", _READING)] | None = None
    sheet: Annotated[str, about("A workbook's sheet, if not the first.", _READING)] | None = None
    image_size: (
        Annotated[int, about("The side that pictures are reduced to.", _READING, ge=2, le=1024)]
        | None
    ) = None
    skip_damaged: (
        Annotated[bool, about("Leave out pictures that cannot be read.", _READING)] | None
    ) = None


class Template(NamedTuple):
    """How a model's training data looked, so that later files are read the same way."""

    columns: Names = ()
    target: str | None = None
    convert_picture: Callable[[Any], Any] | None = None
