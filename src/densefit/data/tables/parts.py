"""A table in several files: a folder of parts, or a pattern such as sales/2024-*.csv."""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from densefit.data.adapter import FileSource, Source, TableFile, open_table_file
from densefit.data.archives import files_under, is_system_file
from densefit.data.batches import ROW_NUMBERS, Columns, TableBatch, as_columns, row_count
from densefit.data.images.picture_lists import part_named
from densefit.data.images.pictures import is_picture
from densefit.data.options import ReadOptions, Template
from densefit.data.pandas_index import is_index
from densefit.data.tables.text import DelimitedText
from densefit.support.errors import DensefitError, counted, listing, reading

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These formats keep the files of deleted and replaced rows, and only their log knows which.
_LOGS = {
    "_delta_log": "Delta",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json": "Iceberg",
    "_spark_metadata": "Spark streaming",
}
_RUN_FILES = {"config.toml", "history.csv", "model.safetensors", "study.json", "curve.csv"}
_RUN_FILES |= {"checkpoint.safetensors"}
_OTHER_FILES_TO_TRY = 20


class RefusedRunFolder(FileSource):
    """What a run wrote, whose `history.csv` would otherwise pass for the user's table."""

    def recognises_path(self) -> bool:
        return _is_run_folder(self.path)

    def batches(self) -> Iterator[TableBatch]:
        raise DensefitError(
            f"{self.path} is a run folder, which holds a model and no data; give the data's own "
            "path, or rename the folder if it hides a data set of the same name"
        )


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
    def parts(self) -> list[TableFile]:
        """The files of the format that takes the most room, since a folder may have a README."""
        tables = [part for path in self._files if (part := open_table_file(path, self))]
        sizes: Counter[str] = Counter()
        for part in tables:
            sizes[_format_of(part)] += part.path.stat().st_size
        usual = max(sizes, key=sizes.__getitem__, default=None)
        return [part for part in tables if _format_of(part) == usual]

    @cached_property
    def _home(self) -> Path:
        """The folder itself, or the part of a pattern before its first wildcard."""
        pattern = Path(str(self.data)).expanduser()
        return self.path or next(path for path in pattern.parents if not is_pattern(str(path)))

    @cached_property
    def _files(self) -> list[Path]:
        """The files that are not empty, in the order of the numbers in their names."""
        if not isinstance(self.data, str | os.PathLike) or "://" in str(self.data):
            return []
        if self.path and self.path.is_dir():
            paths = files_under(self.path, _is_no_data)
        elif not self.path and is_pattern(str(self.data)):
            paths = _matches(Path(self.data).expanduser(), self._home)
        else:
            return []
        found = set()
        for path in paths:
            if is_picture(path):
                return []
            if path.stat().st_size:
                found.add(path)
        return sorted(found, key=_natural_order)

    @cached_property
    def _names(self) -> list[str]:
        """All of the parts' columns, once it is clear that the parts are one table."""
        self._refuse_dead_files()
        self._refuse_several_sets()
        by_part = [names for part in self.parts if (names := self._names_in(part))]
        counts = Counter(name for names in by_part for name in names)
        ordinary = [name for name in counts if not is_index(name)]
        if lacking := [name for name in ordinary if counts[name] < len(by_part)]:
            if 2 * len(lacking) > len(ordinary):
                files = listing([part.path.name for part in self.parts])
                raise DensefitError(
                    f"{self.location}: the files {files} have different columns, so they are not "
                    "parts of one table; give one file, or a pattern such as 'folder/sales*'"
                )
            self.notes.warn(
                f"Some of the {counted(len(by_part), 'part')} lack the columns {listing(lacking)}, "
                "whose cells are missing there"
            )
        self._refuse_other_formats(set(ordinary))
        # The fullest part gives the order, since the last column may be taken for the target.
        return list(dict.fromkeys([*max(by_part, key=len, default=[]), *counts]))

    def _names_in(self, part: TableFile) -> list[str]:
        return list(next(self._batches_of(part), {}))

    def _batches_of(self, part: TableFile) -> Iterator[Columns]:
        folders = part.path.relative_to(self._home).parts[:-1]
        pairs = (name.split("=", 1) for name in folders if "=" in name)
        keys = {unquote(name): unquote(value) for name, value in pairs}
        with part.naming_errors():
            for batch in part.batches():
                self.delimiter = part.delimiter
                for name, value in keys.items():
                    batch = _with_key(batch, name, None if value == _HIVE_NULL else value)
                columns = as_columns(batch)
                columns.pop(ROW_NUMBERS, None)
                yield columns

    def _refuse_other_formats(self, names: set[str]) -> None:
        """A file of another format with the table's columns may hold more rows, or the same."""
        others = sorted(set(self._files) - {part.path for part in self.parts})
        delimiter = self.delimiter
        for path in others[:_OTHER_FILES_TO_TRY]:
            other = open_table_file(path, self) or DelimitedText(path, self.options, self.template)
            shared: set[str] = set()
            with suppress(DensefitError):
                shared = names.intersection(self._names_in(other))
            if 2 * len(shared) > len(names):
                raise DensefitError(
                    f"{path} has the columns of {self.parts[0].path}, in another format; save all "
                    "parts in one format, or choose some with a pattern such as 'folder/*.csv'"
                )
        self.delimiter = delimiter
        if others:
            self.notes.tell(f"Left out other files: {listing([path.name for path in others])}")

    def _refuse_dead_files(self) -> None:
        home = self._home.resolve()
        folders = {home, *home.parents[: 1 + str(home).count("=")]}
        for part in self.parts:
            folders.update(home / path for path in part.path.relative_to(self._home).parents)
        for folder in sorted(folders):
            for pattern, kind in _LOGS.items():
                if any(folder.glob(pattern)):
                    raise DensefitError(
                        f"{folder} is a {kind} table, whose files include deleted rows; export it "
                        "to Parquet, or in Python pass it as an Arrow dataset"
                    )
            if dead := _uncommitted_in(folder):
                raise DensefitError(
                    f"{folder} has files of a failed or replaced Databricks job, such as "
                    f"{dead[0].name}; VACUUM removes them"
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
    with suppress(DensefitError, OSError):  # Reading the data will report the damage.
        return [Path(data), *(part.path for part in Parts(data, ReadOptions(), Template()).parts)]
    return [Path(data)]


def _matches(pattern: Path, home: Path) -> Iterator[Path]:
    """The files that match a pattern, or that lie in a folder that does."""
    for parent in pattern.relative_to(home).parents:
        for folder in glob.glob(f"{home / parent}/", recursive=True):  # noqa: PTH207
            os.scandir(folder).close()  # `glob` itself would pass over one that it cannot read.
    is_asked_for = any(step.startswith(("_", ".")) for step in pattern.relative_to(home).parts)
    for path in map(Path, glob.glob(str(pattern), recursive=True)):  # noqa: PTH207
        steps = [step for step in (path, *path.parents) if home in step.parents]
        if is_asked_for or not any(map(_is_no_data, steps)):
            yield from files_under(path, _is_no_data) if path.is_dir() else [path]


def _natural_order(path: Path) -> str:
    """A key by which part-2 comes before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _is_no_data(path: Path) -> bool:
    """Writers start the names of their own files, such as _SUCCESS, with an underscore."""
    is_hidden = path.name.startswith("_") and "=" not in path.name
    return is_hidden or is_system_file(path.name) or _is_run_folder(path)


def _is_run_folder(path: Path) -> bool:
    return path.is_dir() and len(_RUN_FILES.intersection(os.listdir(path))) >= 2  # noqa: PTH208


def _uncommitted_in(folder: Path) -> list[Path]:
    """Databricks marks the start and the end of each job, and names its files after the job."""
    dead: list[Path] = []
    for mark in folder.glob("_started_*"):
        job = mark.name.removeprefix("_started_")
        if not (folder / f"_committed_{job}").exists():
            dead.extend(folder.glob(f"*-tid-{job}-*"))
    for mark in folder.glob("_committed_*"):
        with reading(mark, "a Databricks log"):
            dead.extend(folder / name for name in json.loads(mark.read_bytes()).get("removed", ()))
    return [path for path in dead if path.exists()]


def _format_of(part: TableFile) -> str:
    return part.file.suffix if part.file.suffix in part.suffixes else part.suffixes[0]


def _with_key(batch: TableBatch, name: str, value: str | None) -> TableBatch:
    """Add a column from a folder's name, as text, so that a code keeps its leading zeros."""
    if isinstance(batch, dict):
        return {name: [value] * row_count(batch)} | batch
    if name in batch.schema.names:
        return batch
    return batch.add_column(0, name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
