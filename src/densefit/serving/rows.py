"""`RowReader`, the interface through which a request's body becomes encoded rows.

Two rules hold for every reader. It encodes each row on its own, so that no row can change how
another is read. And it builds the schema's containers itself, because a schema that is given a
string takes it for a path.
"""

import codecs
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import NamedTuple, TypeAlias

import msgspec

from densefit.data.raw_dataset import Inputs
from densefit.features.encoded import Encoded
from densefit.serving.refusal import Refusal

Json: TypeAlias = "dict[str, Json] | list[Json] | str | float | bool | None"
JsonSchema: TypeAlias = dict[str, object]

# With this hook 1e999 becomes infinity, which a reader then refuses by the name of its column.
_DECODER = msgspec.json.Decoder(float_hook=float)


class Row(NamedTuple):
    """One row of a request, ready to be scored."""

    encoded: Encoded
    notices: list[str]
    id: str | None = None  # Its cell in the id column, if it has one.


class Body(NamedTuple):
    rows: Sequence[object]
    is_list: bool  # A list of one row gets a list of one answer.


class RowReader:
    """Reads the requests for one kind of model. It keeps no state, so threads may share it."""

    width: int  # How many numbers an encoded row has.
    file_types: Sequence[str] = ()  # The media types of the files that a body may be.

    def parse(self, body: bytes) -> Body:
        """Split a body into its rows, which are not checked yet."""
        document = parse_json(body)
        if isinstance(document, list) and not (document and self.is_one_row(document)):
            return Body(document, True)
        return Body([document], False)

    def is_one_row(self, items: list[Json]) -> bool:
        """Whether this list, which is not empty, is a row itself rather than a list of rows."""
        return False

    def read(self, rows: Sequence[object]) -> Iterator[Row]:
        """Yield each row in turn, and raise a `DensefitError` at the first that is wrong."""
        raise NotImplementedError

    def as_inputs(self, rows: Sequence[object]) -> Inputs:
        """Rows that `read` has accepted, in the container that explanations quote cells from."""
        raise NotImplementedError

    def json_schema(self) -> JsonSchema:
        """The description of a row, for the OpenAPI document."""
        raise NotImplementedError

    def example(self) -> Json:
        """A row that `read` accepts."""
        raise NotImplementedError


def parse_json(body: bytes) -> Json:
    try:
        # Some Windows tools start UTF-8 with a byte order mark.
        return _DECODER.decode(body.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        cause = "it is nested too deeply"
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        hint = "; JSON has no NaN, so write a missing value as null" * (b"NaN" in body)
        cause = str(error).removeprefix("JSON is malformed: ") + hint
    raise Refusal(f"the body is not valid JSON in UTF-8: {cause}", HTTPStatus.BAD_REQUEST)
