"""Formats that declare their columns: Parquet, JSON and ARFF."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pyarrow as pa

from densefit.data.cells import Cells
from densefit.data.frames import table_from_records
from densefit.data.options import ReadOptions, Template
from densefit.data.table import Table, column_names
from densefit.data.tables.packing import Packed
from densefit.data.tables.text import open_text
from densefit.support import limits
from densefit.support.errors import DensefitError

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
    import pyarrow.parquet

    path = packed.path
    if path.is_dir():
        parts = list(map(str, parquet_parts(path)))
        data = pyarrow.dataset.dataset(parts, partitioning="hive", partition_base_dir=str(path))
    elif packed.is_plain:
        data = pyarrow.dataset.dataset(path, format="parquet")
    else:
        data = pyarrow.dataset.dataset(pyarrow.parquet.read_table(pa.BufferReader(packed.read())))
    index = (data.schema.pandas_metadata or {}).get("index_columns", ())
    names = [name for name in data.schema.names if name not in index]
    limits.COLUMNS.check(len(names), "the table")
    limits.UNPACKED.check(8 * data.count_rows() * len(names), "it")
    size = max(20, CELLS_PER_CHUNK // len(names))
    scan = data.scanner(names, batch_size=size, batch_readahead=1, fragment_readahead=1)
    batches = [scan.to_table()] if whole else scan.to_batches()
    yield from (Table.from_arrow(batch) for batch in batches if batch.num_rows)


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
