"""Formats that declare their columns: Parquet, JSON and ARFF."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.cells import Cells
from densefit.data.frames import table_from_records
from densefit.data.options import ReadOptions, Template
from densefit.data.table import Table, column_names
from densefit.data.tables.packing import Packed
from densefit.data.tables.text import open_text
from densefit.support import limits
from densefit.support.errors import DensefitError

if TYPE_CHECKING:
    from pyarrow.dataset import ParquetFileFragment

CELLS_PER_CHUNK = 400_000
PARQUET_SUFFIXES = (".parquet", ".pq")


def parquet_parts(folder: Path) -> list[Path]:
    """The parts that Spark, Dask or Arrow wrote into a folder, in the order of their numbers."""
    found = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in PARQUET_SUFFIXES
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))


def read_parquet(
    packed: Packed, _options: ReadOptions, _template: Template, whole: bool
) -> Iterator[Table]:
    import pyarrow.dataset

    path = packed.path
    if path.is_dir():
        parts = list(map(str, parquet_parts(path)))
        data = pyarrow.dataset.dataset(parts, partitioning="hive", partition_base_dir=str(path))
    elif packed.is_plain:
        data = pyarrow.dataset.dataset(path, format="parquet")
    else:
        parquet = pyarrow.dataset.ParquetFileFormat()
        part = parquet.make_fragment(pa.py_buffer(packed.read()))
        data = pyarrow.dataset.FileSystemDataset([part], part.physical_schema, parquet)
    index = (data.schema.pandas_metadata or {}).get("index_columns", ())
    names = [name for name in data.schema.names if name not in index]
    limits.COLUMNS.check(len(names), "the table")
    for unpacked in accumulate(chain.from_iterable(map(_unpacked_sizes, data.get_fragments()))):
        limits.UNPACKED.check(unpacked, "it")
    size = max(20, CELLS_PER_CHUNK // len(names))
    scan = data.scanner(names, batch_size=size, batch_readahead=1, fragment_readahead=1)
    batches = [scan.to_table()] if whole else scan.to_batches()
    yield from (Table.from_arrow(batch) for batch in batches if batch.num_rows)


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


def read_json(
    packed: Packed, options: ReadOptions, _template: Template, whole: bool
) -> Iterator[Table]:
    """JSON Lines, or one list of records."""

    def records() -> Iterator[dict[str, object]]:
        with open_text(packed, options) as file:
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

    # Writers drop empty fields, so a chunk alone does not show all the columns.
    keys = list(dict.fromkeys(key for record in records() for key in record))
    stream = records()
    while chunk := list(islice(stream, None if whole else max(20, CELLS_PER_CHUNK // len(keys)))):
        yield table_from_records(list(chunk), keys)


def read_arff(
    packed: Packed, options: ReadOptions, _template: Template, _whole: bool
) -> Iterator[Table]:
    import arff

    with open_text(packed, options) as file:
        # The library has no dates, and would cut the fractions off "integers".
        text = re.sub(
            r"(?im)^(@attribute\s+(?:'[^']*'|\"[^\"]*\"|\S+)\s+)date\b.*$", r"\1string", file.read()
        )
    content = arff.loads(re.sub(r"(?im)^(@attribute\s.*\s)integer\s*$", r"\1numeric", text))
    names, kinds = zip(*content["attributes"])
    columns = [
        replace(Cells.from_objects(cells), is_nominal=isinstance(kind, list))
        for kind, cells in zip(kinds, zip(*content["data"]))
    ]
    if columns:
        yield Table(dict(zip(column_names(names), columns)))
