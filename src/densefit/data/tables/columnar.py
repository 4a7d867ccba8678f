"""Parquet and Feather, the two file formats that hold Arrow's types."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from densefit.data.adapter import TableFile
from densefit.data.batches import TableBatch, rows_per_batch

_ROWS_TO_MEASURE = 20
_READ_BUFFER = 2**16  # Without a buffer, Arrow reads a whole row group, which may be the file.


@contextmanager
def _seekable(source: TableFile) -> Iterator[IO[bytes] | pa.NativeFile]:
    """These formats compress themselves, so a name such as t.parquet.gz may be no gzip file."""
    with pa.OSFile(str(source.path)) as file:
        is_packed = not (source.file.is_plain or file.read(8).startswith(source.signatures))
        file.seek(0)
        yield pa.BufferReader(source.file.read()) if is_packed else file


class Parquet(TableFile):
    suffixes = (".parquet", ".pq", ".parq")
    signatures = (b"PAR1",)

    def batches(self) -> Iterator[TableBatch]:
        from pyarrow.parquet import ParquetFile

        with _seekable(self) as source:
            # Spark's INT96 timestamps overflow in nanoseconds, for dates such as 9999-12-31.
            file = ParquetFile(
                source, coerce_int96_timestamp_unit="us", buffer_size=_READ_BUFFER, pre_buffer=False
            )
            # The metadata understates long texts that repeat, so some rows are measured.
            if some := next(file.iter_batches(_ROWS_TO_MEASURE), None):
                cells = max(some.num_columns, some.nbytes / len(some) / 8)
                yield from file.iter_batches(rows_per_batch(cells), use_threads=False)


class Feather(TableFile):
    """Arrow's own file format, or its streaming format, in which Hugging Face stores data sets."""

    suffixes = (".feather", ".arrow", ".arrows", ".ipc")
    signatures = (b"ARROW1", b"\xff\xff\xff\xff")

    def batches(self) -> Iterator[TableBatch]:
        with _seekable(self) as source:
            is_stream = source.read(4) == self.signatures[1]
            source.seek(0)
            if is_stream:
                batches = iter(pa.ipc.open_stream(source))
            else:
                file = pa.ipc.open_file(source)
                batches = map(file.get_batch, range(file.num_record_batches))
            yield from filter(len, batches)
