"""A table in several files: a folder of parts, or a pattern such as sales/2024-*.csv."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from densefit.data.adapter import Source, TableFile, open_table_file
from densefit.data.archives import is_system_file
from densefit.data.batches import ROW_NUMBERS, Columns, TableBatch, as_columns, row_count
from densefit.data.images.lists import part_named
from densefit.data.images.pictures import is_picture
from densefit.data.options import ReadOptions, Template
from densefit.support.errors import DensefitError, counted, listing

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These formats keep the files of deleted and replaced rows, and only their log knows which.
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class Parts(Source):
    """The parts' columns are matched by name. Folders named `column=value` add a column."""

    is_table = True

    def recognises(self) -> bool:
        return bool(self.parts)

    @property
    def name(self) -> str:
        return self._home.resolve().name.split(".")[0]

    def batches(self) -> Iterator[TableBatch]:
        names = self._names
        for part in self.parts:
            for columns in self._batches_of(part):
                blank = pa.nulls(row_count(columns))
                yield {name: columns.get(name, blank) for name in names}
            self.notes.warn(*(f"{part.path.name}: {note.text}" for note in part.notes))

    @cached_property
    def _home(self) -> Path:
        """The folder itself, or the part of a pattern before its first wildcard."""
        pattern = Path(str(self.data)).expanduser()
        return self.path or next(each for each in pattern.parents if not is_pattern(str(each)))

    @cached_property
    def parts(self) -> list[TableFile]:
        """The files of the format that takes the most room, since a folder may have a README."""
        files = _files_in(self.data)
        if not files or any(map(is_picture, files)):
            return []
        parts = [part for path in files if (part := open_table_file(path, self))]
        sizes: Counter[str] = Counter()
        for part in parts:
            sizes[_format_of(part)] += part.path.stat().st_size
        usual = max(sizes, key=sizes.__getitem__, default=None)
        if others := [part.path.name for part in parts if _format_of(part) != usual]:
            self.notes.warn(f"Left out files of other formats: {listing(others)}")
        return [part for part in parts if _format_of(part) == usual and part.path.stat().st_size]

    @cached_property
    def _names(self) -> list[str]:
        """All of the parts' columns, once it is clear that the parts are one table."""
        self._refuse_logged_table()
        self._refuse_several_sets()
        firsts = (next(self._batches_of(part), None) for part in self.parts)
        by_part = [list(columns) for columns in firsts if columns]
        counts = Counter(name for names in by_part for name in names)
        if lacking := [name for name, count in counts.items() if count < len(by_part)]:
            if 2 * len(lacking) > len(counts):
                files = listing([part.path.name for part in self.parts])
                raise DensefitError(
                    f"{self.location}: the files {files} have different columns, so they are not "
                    "parts of one table; give one file, or a pattern such as 'folder/sales*'"
                )
            self.notes.warn(
                f"Some of the {counted(len(by_part), 'part')} lack the columns {listing(lacking)}, "
                "whose cells are missing there"
            )
        # The fullest part gives the order, since the last column may be taken for the target.
        return list(dict.fromkeys([*max(by_part, key=len, default=[]), *counts]))

    def _batches_of(self, part: TableFile) -> Iterator[Columns]:
        folders = part.path.relative_to(self._home).parts[:-1]
        pairs = (each.split("=", 1) for each in folders if "=" in each)
        keys = {unquote(name): unquote(value) for name, value in pairs}
        with part.naming_errors():
            for batch in part.batches():
                self.delimiter = part.delimiter
                for name, value in keys.items():
                    batch = _with_key(batch, name, None if value == _HIVE_NULL else value)
                yield {n: cells for n, cells in as_columns(batch).items() if n != ROW_NUMBERS}

    def _refuse_logged_table(self) -> None:
        home = self._home.resolve()
        for folder in (home, *home.parents[: 1 + str(home).count("=")]):
            for pattern, kind in _LOGS.items():
                if any(folder.glob(pattern)):
                    raise DensefitError(
                        f"{folder} is a {kind} table, whose files include deleted rows; export it "
                        "to Parquet, or in Python pass it as an Arrow dataset"
                    )

    def _refuse_several_sets(self) -> None:
        """Joining a test set to the training rows would silently spoil it."""
        paths = (part.path.relative_to(self._home) for part in self.parts)
        steps = (step for path in paths for step in path.parts if "=" not in step)
        if len({part_named(step)[0] for step in steps} - {None}) > 1:
            raise DensefitError(
                f"{self.location} holds both training and held-out files; give each set on its "
                f"own, as in '{self._home / 'train*'}' --test '{self._home / 'test*'}'"
            )


def is_pattern(text: str) -> bool:
    return glob.escape(text) != text


def input_files(data: str | os.PathLike[str]) -> list[Path]:
    """The file that `data` names, or the parts of its table. A URL has none."""
    if "://" in str(data):
        return []
    with suppress(DensefitError):  # Reading the data will report the damage.
        return [Path(data), *(part.path for part in Parts(data, ReadOptions(), Template()).parts)]
    return [Path(data)]


def _files_in(data: object) -> list[Path]:
    """The files in a folder or matching a pattern, in the order of the numbers in their names."""
    if not isinstance(data, str | os.PathLike) or "://" in str(data):
        return []
    given = Path(data).expanduser()
    if os.path.exists(given) or not is_pattern(str(given)):  # noqa: PTH110
        found = _in_folder(given)
    else:
        matches = map(Path, glob.glob(str(given), recursive=True))  # noqa: PTH207
        found = [
            file for each in matches for file in ([each] if each.is_file() else _in_folder(each))
        ]
    return sorted(set(found), key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))


def _in_folder(folder: Path) -> list[Path]:
    """Writers start the names of their own files, such as _SUCCESS, with an underscore."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if "=" in name or _is_listed(name)]
        files += [Path(parent, name) for name in names if _is_listed(name)]
    return files


def _is_listed(name: str) -> bool:
    return not (name.startswith("_") or is_system_file(name))


def _format_of(part: TableFile) -> str:
    return part.file.suffix if part.file.suffix in part.suffixes else part.suffixes[0]


def _with_key(batch: TableBatch, name: str, value: str | None) -> TableBatch:
    """Add a column from a folder's name, as text, so that a code keeps its leading zeros."""
    if isinstance(batch, dict):
        return {name: [value] * row_count(batch)} | batch
    if name in batch.schema.names:
        return batch
    return batch.add_column(0, name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
