"""Pictures that a table lists by file name, beside their labels.

A "part" is the training, validation or test set. The name of a picture's folder, or else of the
table's file, says which part the picture belongs to.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from densefit.data.headings import ROW_NAME_WORDS, words
from densefit.data.images.pictures import is_picture, picture_files, read_pictures
from densefit.data.labelled_table import dataset_from_table
from densefit.data.options import Names, ReadOptions, Template
from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.data.table import Table
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes

_CELLS_TO_TRY = 20
# A table with more columns than a picture's name, its label and an id has inputs of its own.
_MOST_COLUMNS_OF_A_LIST = 3
_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}
_PART_OF_WORD = {word: part for part, words in _WORDS.items() for word in words}
_FILLERS = re.compile(r"(?:data)?(?:sets?|data|images?|imgs?|split|labels?)$")


class PictureList(NamedTuple):
    """Picture files and their labels, before the files are decoded."""

    paths: list[Path]
    labels: np.ndarray
    source: RawDataset | None = None  # The table that listed them, with any weights and groups.


class PictureFinder:
    """Finds the file that a cell means: by its path, its name, or its name without a suffix."""

    def __init__(self, table_path: Path | None, pictures: Sequence[Path] | None = None) -> None:
        self.home = table_path.parent if table_path else Path()
        part = part_named(table_path.stem)[0] if table_path else None
        self.part = part or "train"
        self._pictures = pictures
        self.searches = table_path is not None

    def __call__(self, text: str) -> Path | None:
        text = text.replace("\\", "/")
        if is_picture(text):
            for path in (self.home / text, Path(text)):
                with suppress(OSError, ValueError):
                    if path.is_file():
                        return path
        if not self.searches:
            return None
        found = self._by_name.get(PurePosixPath(text).name, [])
        # Each of these tests breaks a tie among the pictures of that name, if it can.
        for fits in (
            lambda path: path.as_posix().endswith(text),
            lambda path: self.home in path.parents,
            lambda path: part_of(path, self.home) == self.part,
        ):
            found = list(filter(fits, found)) or found
        if len(found) > 1:
            raise DensefitError(f"{text!r} could be any of {listing(list(map(str, found)))}")
        return found[0] if found else None

    def is_near(self, stem: str) -> bool:
        """Whether a picture of this name is near the table. It avoids searching a whole disk."""
        if not self.searches or not re.fullmatch(r"[\w-][\w .-]*", stem):
            return False
        found = chain(self.home.glob(f"{stem}.*"), self.home.glob(f"*/{stem}.*"))
        return any(map(is_picture, found))

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in picture_files(self.home) if self._pictures is None else self._pictures:
            index[path.name].append(path)
            index[path.stem].append(path)
        return index


def dataset_of_listed_pictures(
    table: Table, path: Path | None, options: ReadOptions, template: Template
) -> RawDataset | None:
    """Read the pictures that a table lists, or return None if it is an ordinary table."""
    is_training = not (template.columns or template.convert_picture)
    may_be_list = len(_varied(table)) - len(options.targets[1:]) <= _MOST_COLUMNS_OF_A_LIST
    if not (template.convert_picture or (is_training and may_be_list)):
        return None
    find = PictureFinder(path)
    notes = Notes()
    if not (name := path_column(table, find, options)):
        return None
    parts = listed_in(table, name, find, options, template, notes)
    if is_training:
        _refuse_other_inputs(table, name, next(iter(parts.values())).source, options)
    return dataset_from_lists(parts, options, template, notes)


def _refuse_other_inputs(
    table: Table, pictures: str, raw: RawDataset | None, options: ReadOptions
) -> None:
    """A model learns from pictures or from columns, and only the user can say which."""
    assert raw and raw.train.table
    decided = [pictures, options.id_column, *table.resolve_all(options.ignore or ())]
    for name in raw.train.table.columns:
        texts = table.columns[name].texts
        is_id = len(texts) == table.shape[0] and not ROW_NAME_WORDS.isdisjoint(words(name))
        if name not in decided and len(texts) > 1 and not is_id:
            raise DensefitError(
                f"a model can learn from the pictures in {pictures!r} or from columns such as "
                f"{name!r}, but not from both; leave one of them out with --ignore"
            )


def path_column(
    table: Table, find: PictureFinder, options: ReadOptions, bare: bool = False
) -> str | None:
    """The column that names pictures which exist. With `bare`, a name needs no suffix."""
    passed_over = table.resolve_all([*(options.ignore or ()), *(options.numeric or ())])
    # An id in an ordinary table may match a picture by chance, but a list has nothing else.
    is_only_list = len(_varied(table)) <= 2
    for name, cells in table.columns.items():
        if name in passed_over:
            continue
        some = [cells.text_at(index) for index in range(min(len(cells.values), _CELLS_TO_TRY))]
        is_candidate = all(is_picture(text) or not text for text in some)
        if not is_candidate and len(cells.values) == len(cells):
            is_candidate = bare or (is_only_list and find.is_near(some[0]))
        if is_candidate and sum(bool(text and find(text)) for text in some) > len(some) / 2:
            return name
    return None


def _varied(table: Table) -> list[str]:
    """Columns of two values may each flag a class, so they do not count as inputs."""
    return [name for name, cells in table.columns.items() if cells.distinct_count > 2]


def listed_paths(table: Table, name: str, find: PictureFinder) -> list[Path]:
    """The path for each row. A file that is not found is later reported as unreadable."""
    return [find(text) or find.home / text for text in table.columns[name].row_texts()]


def listed_in(
    table: Table,
    name: str,
    find: PictureFinder,
    options: ReadOptions,
    template: Template,
    notes: Notes,
) -> dict[str, PictureList]:
    """Pair the paths in column `name` with their labels, for each part of the data."""
    others = [other for other in table.columns if other != name]
    flags: Names = tuple(other for other in others if set(table.columns[other].texts) <= {"0", "1"})
    if not (options.target or template.targets) and len(flags) == len(others) > 1:
        template = template._replace(targets=flags)  # A column for each class.
    ordered = replace(table, columns={column: table.columns[column] for column in (name, *others)})
    by_name = options.with_targets(tuple(table.resolve_all(options.targets)))
    source = dataset_from_table(ordered, by_name, template)
    notes.merge(source.notes)
    assert source.train.table
    ignored = [name, *table.resolve_all(options.ignore or ())]
    if unused := [other for other in source.train.table.columns if other not in ignored]:
        notes.warn(f"Left out (beside pictures): {listing(unused)}")
    paths = listed_paths(table, name, find)
    parts = np.array([part_of(path, find.home) or find.part for path in paths])
    # A folder that holds all of one class and nothing else is no part, even if it is called valid.
    labels = source.train.labels.astype(str)
    for part in set(parts.tolist()) - {find.part}:
        own = np.unique(labels[parts == part])
        if len(own) == 1 and own[0] not in labels[parts != part]:
            parts = np.where(parts == part, find.part, parts)
    return {
        part: PictureList(
            [path for path, own_part in zip(paths, parts) if own_part == part],
            source.train.labels[parts == part],
            replace(source, train=source.train[parts == part], columns=tuple(table.columns)),
        )
        for part in dict.fromkeys(parts.tolist())
    }


def dataset_from_lists(
    parts: dict[str, PictureList], options: ReadOptions, template: Template, notes: Notes
) -> RawDataset:
    """Decode the pictures of all parts together, so that they share one size and scale."""
    if "train" not in parts or (template.convert_picture and "test" in parts):
        # A trained model is scored on the test part, so the others need not be decoded.
        parts = {"train": parts.get("test") or next(iter(parts.values()))}
    parts = {"train": parts["train"]} | parts
    paths = [path for listed in parts.values() for path in listed.paths]
    pictures, kept = read_pictures(paths, options, template, notes)
    owners = np.repeat(list(parts), [len(listed.paths) for listed in parts.values()])

    def rows_of(part: str) -> RawRows | None:
        if not (listed := parts.get(part)):
            return None
        rows = kept[owners == part]
        inputs = pictures[owners[kept] == part]
        if listed.source:
            return replace(listed.source.train[rows], inputs=inputs)
        return RawRows(inputs, listed.labels[rows], positions=np.flatnonzero(rows), total=len(rows))

    train = rows_of("train")
    assert train
    raw = parts["train"].source or RawDataset(train)
    return replace(
        raw, train=train, validation=rows_of("validation"), test=rows_of("test"), notes=notes
    )


def part_named(name: str) -> tuple[str | None, str]:
    """Split a name into the part that it mentions and the rest: seg_train gives (train, seg)."""
    stems = [_FILLERS.sub("", word) for word in words(name) if word.isalpha()]
    parts = {_PART_OF_WORD[stem] for stem in stems if stem in _PART_OF_WORD}
    rest = "".join(stem for stem in stems if stem not in _PART_OF_WORD)
    return (parts.pop() if len(parts) == 1 else None), rest


def part_of(path: Path, home: Path) -> str | None:
    """The part of the data that one of the folders between `home` and this file is named for."""
    folders = path.relative_to(home).parts[:-1] if path.is_relative_to(home) else ()
    named = (part_named(name) for name in folders)
    return next((part for part, _ in named if part), None)
