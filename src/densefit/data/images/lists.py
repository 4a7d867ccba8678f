"""Pictures that a table lists by file name, beside their labels."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from densefit.data.bundle import is_litter
from densefit.data.images.levels import part_named
from densefit.data.images.pictures import is_picture, picture_files, read_pictures
from densefit.data.labelled_table import dataset_from_table
from densefit.data.options import Names, ReadOptions, Template
from densefit.data.raw_dataset import Examples, RawDataset
from densefit.data.table import Table
from densefit.data.tables.files import read_table
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes

_CELLS_TO_TRY = 20


class Listed(NamedTuple):
    paths: list[Path]
    labels: np.ndarray
    source: RawDataset | None = None  # The table that listed them, with any weights and groups.


class Finder:
    """Finds the file that a cell means: by its path, its name, or its name without a suffix."""

    def __init__(self, table_path: Path | None, pictures: Sequence[Path] | None = None) -> None:
        self.home = table_path.parent if table_path else Path()
        self.part = (table_path and part_named(table_path.stem)[0]) or "train"
        self._pictures = pictures
        self.searches = table_path is not None

    def __call__(self, text: str) -> Path | None:
        text = text.replace("\\", "/")
        for path in (self.home / text, Path(text)) if is_picture(text) else ():
            with suppress(OSError, ValueError):
                if path.is_file():
                    return path
        found = self._by_name.get(PurePosixPath(text).name, []) if self.searches else []
        for fits in (
            lambda path: path.as_posix().endswith(text),
            lambda path: self.home in path.parents,
            lambda path: _part_of(path, self.home) == self.part,
        ):
            found = list(filter(fits, found)) or found
        if len(found) > 1:
            raise DensefitError(f"{text!r} could be any of {listing(list(map(str, found)))}")
        return found[0] if found else None

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in picture_files(self.home) if self._pictures is None else self._pictures:
            index[path.name].append(path)
            index[path.stem].append(path)
        return index


def path_column(table: Table, find: Finder, options: ReadOptions, bare: bool = False) -> str | None:
    """The column that names pictures which exist. With `bare`, a name needs no suffix."""
    passed_over = table.resolve_all(options.ignore or ())
    for name, cells in table.columns.items():
        some = [cells.text_at(place) for place in range(min(len(cells.values), _CELLS_TO_TRY))]
        is_candidate = all(is_picture(text) or not text for text in some) or (
            bare and len(cells.values) == len(cells)
        )
        if (
            is_candidate
            and name not in passed_over
            and sum(bool(t and find(t)) for t in some) > len(some) / 2
        ):
            return name
    return None


def listed_paths(table: Table, name: str, find: Finder) -> list[Path]:
    """A file that is not found keeps its name, and is reported as unreadable."""
    return [find(text) or find.home / text for text in table.columns[name].row_texts()]


def listed_in(
    table: Table, name: str, find: Finder, options: ReadOptions, template: Template, notes: Notes
) -> dict[str, Listed]:
    others = [other for other in table.columns if other != name]
    flags: Names = tuple(o for o in others if set(table.columns[o].texts) <= {"0", "1"})
    if not (options.target or template.targets) and len(flags) == len(others) > 1:
        template = template._replace(targets=flags)  # A column for each class.
    ordered = replace(table, columns={each: table.columns[each] for each in (name, *others)})
    by_name = options.with_targets(tuple(table.resolve_all(options.targets)))
    source = dataset_from_table(ordered, by_name, template)
    notes.merge(source.notes)
    if unused := [other for other in source.train.inputs.columns if other != name]:
        notes.warn(f"Left out (beside pictures): {listing(unused)}")
    paths = listed_paths(table, name, find)
    parts = np.array([_part_of(path, find.home) or find.part for path in paths])
    return {
        part: Listed(
            [path for path, its in zip(paths, parts) if its == part],
            source.train.labels[parts == part],
            replace(source, train=source.train[parts == part], columns=tuple(table.columns)),
        )
        for part in dict.fromkeys(parts.tolist())
    }


def lists_in(
    folder: Path, pictures: list[Path], options: ReadOptions, template: Template, notes: Notes
) -> dict[str, Listed]:
    """Read the tables that lie beside a folder's pictures."""
    parts: dict[str, Listed] = {}
    tables = [
        path
        for pattern in ("*.[ct]sv", "*/*.[ct]sv", "*/*/*.[ct]sv")
        for path in sorted(folder.glob(pattern))
    ]
    for path in sorted(tables, key=lambda path: "test" in str(path.relative_to(folder)).lower()):
        if (
            not pictures
            or "submission" in path.stem.lower()
            or any(map(is_litter, path.relative_to(folder).parts))
        ):
            continue
        table, find = read_table(path, options, Template()), Finder(path, pictures)
        find.part = _part_of(path, folder) or find.part
        name = path_column(table, find, options) or path_column(table, find, options, bare=True)
        if not name or table.shape[1] < 2 or not all(map(table.find, template.targets)):
            continue
        for part, listed in listed_in(table, name, find, options, template, notes).items():
            if parts.setdefault(part, listed) is not listed:
                raise DensefitError(
                    f"{folder} has several lists of labels; give one, such as {path}"
                )
            assert listed.source
            template = template._replace(targets=listed.source.targets)
    return parts


def dataset_from_lists(
    parts: dict[str, Listed], options: ReadOptions, template: Template, notes: Notes
) -> RawDataset:
    if "train" not in parts or (template.convert_picture and "test" in parts):
        # A trained model is scored on the test level.
        parts = {"train": parts.get("test") or next(iter(parts.values()))}
    parts = {"train": parts["train"]} | parts
    paths = [path for listed in parts.values() for path in listed.paths]
    pictures, kept = read_pictures(paths, options, template, notes)
    owners = np.repeat(list(parts), [len(listed.paths) for listed in parts.values()])

    def examples(part: str) -> Examples | None:
        if not (listed := parts.get(part)):
            return None
        rows, own = kept[owners == part], pictures[owners[kept] == part]
        if listed.source:
            return replace(listed.source.train[rows], inputs=own)
        return Examples(own, listed.labels[rows])

    train = examples("train")
    assert train
    raw = parts["train"].source or RawDataset(train)
    return replace(
        raw, train=train, validation=examples("validation"), test=examples("test"), notes=notes
    )


def _part_of(path: Path, home: Path) -> str | None:
    folders = path.relative_to(home).parts[:-1] if path.is_relative_to(home) else ()
    named = (part_named(name) for name in folders)
    return next((part for part, _ in named if part), None)
