"""Table files that name their columns and keep their types: Parquet, JSON and ARFF."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.adapter import TableFile
from densefit.data.frames import batch_of_records
from densefit.data.images.pictures import picture_files
from densefit.data.table import TableBatch
from densefit.data.tables.text import open_text
from densefit.support import limits
from densefit.support.errors import DensefitError

if TYPE_CHECKING:
    from pyarrow.dataset import ParquetFileFragment

CELLS_PER_BATCH = 400_000


class Parquet(TableFile):
    """A Parquet file, or a folder of parts, whose sub-folders may be named `column=value`."""

    suffixes = (".parquet", ".pq")

    def recognises_path(self) -> bool:
        if self.path.is_dir():
            return bool(_parquet_parts(self.path)) and not picture_files(self.path)
        return super().recognises_path()

    def batches(self) -> Iterator[TableBatch]:
        import pyarrow.dataset

        path = self.path
        if path.is_dir():
            parts = list(map(str, _parquet_parts(path)))
            data = pyarrow.dataset.dataset(parts, partitioning="hive", partition_base_dir=str(path))
        elif self.file.is_plain:
            data = pyarrow.dataset.dataset(path, format="parquet")
        else:
            parquet = pyarrow.dataset.ParquetFileFormat()
            part = parquet.make_fragment(pa.py_buffer(self.file.read()))
            data = pyarrow.dataset.FileSystemDataset([part], part.physical_schema, parquet)
        index = (data.schema.pandas_metadata or {}).get("index_columns", ())
        names = [name for name in data.schema.names if name not in index]
        limits.COLUMNS.check(len(names), "the table")
        for unpacked in accumulate(chain.from_iterable(map(_unpacked_sizes, data.get_fragments()))):
            limits.UNPACKED.check(unpacked, "it")
        size = _rows_per_batch(names)
        scan = data.scanner(names, batch_size=size, batch_readahead=1, fragment_readahead=1)
        yield from (batch for batch in scan.to_batches() if batch.num_rows)


class Json(TableFile):
    """JSON Lines, or one list of records."""

    suffixes = (".jsonl", ".ndjson", ".json")

    def batches(self) -> Iterator[TableBatch]:
        # Writers drop empty fields, so one batch alone may not show all the columns.
        keys = list(dict.fromkeys(key for record in self._records() for key in record))
        records = self._records()
        while keys and (batch := list(islice(records, _rows_per_batch(keys)))):
            yield batch_of_records(batch, keys)

    def _records(self) -> Iterator[Mapping[str, object]]:
        with open_text(self.file, self.options) as file:
            for number, line in enumerate(file, start=1):
                if line.lstrip().startswith("[") and number == 1:
                    yield from json.loads(line + file.read())
                elif line.strip():
                    try:
                        yield json.loads(line)
                    except json.JSONDecodeError as error:
                        raise DensefitError(
                            f"line {number} is no JSON record: {error.msg}"
                        ) from None


class Arff(TableFile):
    """Weka's format, which OpenML also uses. Its nominal attributes are declared categories."""

    suffixes = (".arff",)

    def batches(self) -> Iterator[TableBatch]:
        import arff

        with open_text(self.file, self.options) as file:
            text = file.read()
        # The library has no dates, and would cut the fractions off "integers".
        text = re.sub(
            r"(?im)^(@attribute\s+(?:'[^']*'|\"[^\"]*\"|\S+)\s+)date\b.*$", r"\1string", text
        )
        content = arff.loads(re.sub(r"(?im)^(@attribute\s.*\s)integer\s*$", r"\1numeric", text))
        if content["data"]:
            yield {
                name: pa.array(cells, pa.string()).dictionary_encode()
                if isinstance(kind, list)
                else list(cells)
                for (name, kind), cells in zip(content["attributes"], zip(*content["data"]))
            }


def _rows_per_batch(columns: list[str]) -> int:
    return max(20, CELLS_PER_BATCH // len(columns))


def _parquet_parts(folder: Path) -> list[Path]:
    """The parts that Spark, Dask or Arrow wrote into a folder, in the order of their numbers."""
    found = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in Parquet.suffixes
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))


def _unpacked_sizes(part: "ParquetFileFragment") -> Iterator[int]:
    """Byte counts that add up to about the size of a Parquet file's cells, once they are read."""
    from pyarrow.parquet import ParquetFile

    metadata, repeated_texts = part.metadata, set()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            yield max(8 * column.num_values, column.total_uncompressed_size)
            if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
                repeated_texts.add(column.path_in_schema)
    # A dictionary stores a text once however many rows have it, so the metadata understates those.
    if names := [name for name in part.physical_schema.names if name in repeated_texts]:
        for batch in ParquetFile(part.open(), read_dictionary=names).iter_batches(columns=names):
            for cells in batch.columns:
                if pa.types.is_dictionary(cells.type):
                    yield (
                        pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
                    )
