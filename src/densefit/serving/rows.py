"""`RowReader`, the interface through which a request's body becomes encoded rows.

Two rules hold for every reader. It encodes each row on its own, so that no row can change how
another is read. And it builds the schema's containers itself, because a schema that is given a
string takes it for a path.
"""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from http import HTTPStatus
from typing import NamedTuple, TypeAlias, TypeVar

import msgspec

from densefit.data.raw_dataset import Inputs
from densefit.features.encoded import Encoded
from densefit.serving.refusal import ROWS, VALUES, Refusal, check_size
from densefit.support.limits import Limit

Json: TypeAlias = "dict[str, Json] | list[Json] | str | float | bool | None"
JsonSchema: TypeAlias = dict[str, object]
Decoded = TypeVar("Decoded")

# With this hook 1e999 becomes infinity, which a reader then refuses by the name of its column.
_DECODER: msgspec.json.Decoder[Json] = msgspec.json.Decoder(float_hook=float)
_LIST_START = re.compile(rb"\s*\[")


class Row(NamedTuple):
    """One row of a request, ready to be predicted."""

    encoded: Encoded
    notices: list[str]
    id: str | None = None  # Its cell in the id column, if it has one.


class Body(NamedTuple):
    items: Sequence[object]  # The rows. Those of a very long list are still `msgspec.Raw` text.
    is_list: bool  # A list of one row gets a list of one answer.

    def rows(self) -> Iterator[object]:
        for item in self.items:
            yield _decode(item, _DECODER) if isinstance(item, msgspec.Raw) else item


class RowReader:
    """Reads the requests for one kind of model. It keeps no state, so threads may share it."""

    width: int  # How many numbers an encoded row has.
    file_types: Sequence[str] = ()  # The media types of the files that a body may be.

    def parse(self, body: bytes) -> Body:
        """Split a body into its rows, which are not checked yet."""
        body = body.removeprefix(codecs.BOM_UTF8)  # Some Windows tools start UTF-8 with this.
        most = self._value_limit.most
        if len(body) > most and _count_values(body) > most:
            return self._parse_lazily(body)
        document = _decode(body, _DECODER)
        if not isinstance(document, list):
            return Body([document], is_list=False)
        if document and self.is_one_row(document):
            return Body([document], is_list=False)
        return Body(document, is_list=True)

    def _parse_lazily(self, body: bytes) -> Body:
        """Leave each row as text until it is read, since all at once would take too much memory."""
        items = _list_items(body) if _LIST_START.match(body) else []
        for item in items:
            check_size(self._value_limit, _count_values(bytes(item)))
        if not items or self.is_one_row([_decode(items[0], _DECODER)]):
            raise Refusal.over(self._value_limit)
        return Body(items, is_list=True)

    @cached_property
    def _value_limit(self) -> Limit:
        """A very wide row may need more values: up to a key, a list and a number for each input."""
        return replace(VALUES, most=max(VALUES.most, 3 * self.width))

    def is_one_row(self, items: list[Json]) -> bool:
        """Whether this list, which is not empty, is a row itself rather than a list of rows."""
        return False

    def read(self, rows: Iterable[object]) -> Iterator[Row]:
        """Yield each row in turn, and raise a `DensefitError` at the first that is wrong."""
        raise NotImplementedError

    def as_inputs(self, rows: Iterable[object]) -> Inputs:
        """Rows that `read` has accepted, in the container that explanations quote cells from."""
        raise NotImplementedError

    def json_schema(self) -> JsonSchema:
        """The description of a row, for the OpenAPI document."""
        raise NotImplementedError

    def example(self) -> Json:
        """A row that `read` accepts."""
        raise NotImplementedError


def _count_values(text: bytes) -> int:
    """An upper bound on the keys and values in JSON, each of which follows one of these marks."""
    return sum(text.count(mark) for mark in b"[{,:")


def _list_items(body: bytes) -> list[msgspec.Raw]:
    """The text of a JSON list's items, up to one more than a request may have."""
    items = msgspec.structs.astuple(_decode(body, _list_splitter()))
    return [item for item in items if len(item)]


@cache
def _list_splitter() -> msgspec.json.Decoder[msgspec.Struct]:
    """Unlike a list, a struct has a fixed size, and skips further items without storing them."""
    fields = [(f"item_{place}", msgspec.Raw, msgspec.Raw()) for place in range(ROWS.most + 1)]
    return msgspec.json.Decoder(msgspec.defstruct("Items", fields, array_like=True))


def _decode(text: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[Decoded]) -> Decoded:
    try:
        return decoder.decode(text)
    except RecursionError:
        cause = "it is nested too deeply"
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        if b"NaN" in bytes(text):
            cause += "; JSON has no NaN, so write a missing value as null"
    raise Refusal(f"the body is not valid JSON in UTF-8: {cause}", HTTPStatus.BAD_REQUEST)
