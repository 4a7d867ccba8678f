"""Reducing Arrow's many types to the few that densefit reads, without changing what they mean.

Those few are text, bytes, numbers, booleans, timestamps, dictionaries, lists and structs.
"""

import json
from contextlib import suppress
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from densefit.support.errors import import_extra

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray

TEXT_TYPES = (pa.string(), pa.large_string())
_USUAL_TYPES = (pa.float64(), pa.int64(), *TEXT_TYPES)
_TICKS_IN_A_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_IN_A_MONTH = 2_629_746
_DAY = 86_400 * 10**6
_FIRST_MICROSECOND = -719_162 * _DAY  # The start of the year 1.
_LAST_MICROSECOND = 2_932_897 * _DAY - 1  # The end of the year 9999.


def plain_columns(batch: pa.RecordBatch | pa.Table) -> list[ArrowColumn]:
    """A batch's columns as plain types, using what its schema's metadata says about them."""
    described = (batch.schema.pandas_metadata or {}).get("columns", ())
    # Parquet keeps a pandas categorical of numbers as bare numbers, and only the metadata tells.
    categorical = {column["name"] for column in described if column["pandas_type"] == "categorical"}
    columns = [plain(column, field) for column, field in zip(batch.columns, batch.schema)]
    return [
        _as_dictionary(column) if name in categorical else column
        for name, column in zip(batch.schema.names, columns)
    ]


def plain(column: ArrowColumn, field: pa.Field | None = None) -> ArrowColumn:
    """Durations and times of day become seconds, periods their first day, and decimals floats."""
    kind = column.type
    if kind in _USUAL_TYPES and not (field and field.metadata):
        return column
    if pa.types.is_dictionary(kind):
        return _as_dictionary(decoded(column))
    if extension := _extension(kind, field):
        return _from_extension(column, *extension)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _timestamps(column)
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        ticks = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
        return pc.divide(ticks.cast(pa.float64(), safe=False), _TICKS_IN_A_SECOND[kind.unit])
    if kind == pa.month_day_nano_interval():
        seconds = [_seconds(*parts) if parts else None for parts in column.to_pylist()]
        return pa.array(seconds, pa.float64())
    if pa.types.is_decimal(kind):
        return numbers_from_digits(column.cast(pa.string()), is_whole=not kind.scale)
    if pa.types.is_float16(kind):
        return column.cast(pa.float64())
    if pa.types.is_string_view(kind):
        return column.cast(pa.large_string())
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    return column.cast(pa.large_binary()) if pa.types.is_binary_view(kind) else column


def _timestamps(column: ArrowColumn) -> ArrowColumn:
    """Timestamps in microseconds, within the years that Python can write in their time zone."""
    kind = pa.timestamp("us", getattr(column.type, "tz", None))
    ticks = column.cast(kind, safe=False).cast(pa.int64())
    first = _FIRST_MICROSECOND
    last = _LAST_MICROSECOND
    # A database's "infinity" is the largest tick, and is no date.
    is_date = pc.and_(pc.greater(ticks, first - _DAY), pc.less(ticks, last + _DAY))
    if kind.tz:  # A row that never ends has 9999-12-31, which in Berlin may be in the year 10000.
        first += _DAY
        last -= _DAY
    clipped = pc.max_element_wise(pc.min_element_wise(ticks, last), first)
    return pc.if_else(is_date, clipped, None).cast(kind)


def numbers_from_digits(texts: ArrowColumn, is_whole: bool) -> ArrowColumn:
    """Exact decimals go through their digits, since a direct cast turns 19.99 into 19.9900001."""
    if not is_whole:
        return texts.cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.int64())
    return texts  # Floats would round such long ids.


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def combined(column: ArrowColumn) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def decoded(dictionary: ArrowColumn) -> pa.ChunkedArray:
    chunks = dictionary.chunks if isinstance(dictionary, pa.ChunkedArray) else [dictionary]
    parts = [plain(chunk.dictionary).take(chunk.indices) for chunk in chunks]
    return pa.chunked_array(parts or [pa.nulls(0)])


def _as_dictionary(column: ArrowColumn) -> ArrowColumn:
    """A dictionary marks a column of categories. Dates stay dates, however they were stored."""
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_nested(kind) or pa.types.is_null(kind):
        return column
    return column.dictionary_encode()


def _extension(kind: pa.DataType, field: pa.Field | None) -> tuple[str, bytes] | None:
    """An extension type's name and parameters. One that is not registered is only metadata."""
    if isinstance(kind, pa.ExtensionType):
        return kind.extension_name, kind.__arrow_ext_serialize__()
    if isinstance(kind, pa.BaseExtensionType):
        return kind.extension_name, b""
    metadata = field.metadata if field and field.metadata else {}
    if name := metadata.get(b"ARROW:extension:name"):
        return name.decode(), metadata.get(b"ARROW:extension:metadata", b"")
    return None


def _from_extension(column: ArrowColumn, name: str, parameters: bytes) -> ArrowColumn:
    whole = combined(column)
    stored = whole.storage if isinstance(whole, pa.ExtensionArray) else whole
    if name == "pandas.period":
        return _period_starts(stored, json.loads(parameters)["freq"])
    if name == "pandas.interval":
        return _interval_texts(stored, json.loads(parameters)["closed"])
    if name == "arrow.uuid":
        texts = [None if value is None else str(value) for value in whole.to_pylist()]
        return pa.array(texts, pa.string())
    return plain(stored)


def _period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    pd = import_extra("pandas")
    periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(0).to_numpy(), freq=frequency)
    # A year is written as a bare number in a text file, so it must be one here too.
    starts = periods.year if frequency[0] in "YA" else periods.to_timestamp()
    return plain(pa.array(starts.to_numpy(), mask=ordinals.is_null().to_numpy(False)))


def _interval_texts(ends: pa.Array, closed: str) -> pa.Array:
    """Spell intervals as pandas writes them to a text file, such as (0, 18]."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    texts = [
        f"{opening}{pair['left']}, {pair['right']}{closing}" if pair else None
        for pair in ends.to_pylist()
    ]
    return pa.array(texts, pa.string())


def _seconds(months: int, days: int, nanoseconds: int) -> float:
    return months * _SECONDS_IN_A_MONTH + days * 86_400 + nanoseconds / 1e9
