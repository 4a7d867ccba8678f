"""Sources of picture files: a list of paths, one file, or a folder.

A folder's labels are the names of its sub-folders, or are in a table that lists its pictures.
"""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from densefit.data.adapter import FileSource, Source
from densefit.data.archives import is_system_file
from densefit.data.images.picture_lists import (
    PictureFinder,
    PictureList,
    dataset_from_lists,
    listed_in,
    part_named,
    part_of,
    path_column,
)
from densefit.data.images.pictures import Pictures, is_picture, picture_files, read_pictures
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.data.spelling import as_text
from densefit.data.tables.text import DelimitedText
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes

_PICTURES_PER_BATCH = 2000


class PicturePaths(Source):
    """Paths of picture files, in a list, an array or a series."""

    def recognises(self) -> bool:
        return bool(self.picture_files)

    @cached_property
    def picture_files(self) -> list[Path]:
        return picture_paths(self.data)

    def batches(self) -> Iterator[Pictures]:
        if not (paths := self.picture_files):
            raise _no_pictures(self.data)
        for rows in slices(len(paths), _PICTURES_PER_BATCH):
            yield self._decoded(paths[rows])

    def read(self) -> Pictures:
        return self._decoded(self.picture_files)

    def with_labels(self, labels: np.ndarray) -> RawDataset:
        paths = self.picture_files
        RawRows(np.empty(len(paths)), labels)  # This refuses unequal lengths before a long read.
        parts = {"train": PictureList(paths, labels)}
        return dataset_from_lists(parts, self.options, self.template, self.notes)

    def dataset(self) -> RawDataset:
        raise DensefitError("pictures need labels: give them as the second argument")

    def _decoded(self, paths: list[Path]) -> Pictures:
        if not paths:
            raise _no_pictures(self.data)
        if self.template.convert_picture is None:
            raise DensefitError(f"{paths[0]} is a picture, but the model was not trained on images")
        return read_pictures(paths, self.options, self.template, self.notes)[0]


class PictureFile(PicturePaths):
    """One picture to predict. A missing file counts as damaged, so `--skip-damaged` covers it."""

    def recognises(self) -> bool:
        is_named_so = isinstance(self.data, str | os.PathLike) and is_picture(self.data)
        return is_named_so and not self.picture_files[0].is_dir()

    @cached_property
    def picture_files(self) -> list[Path]:
        return [self.path or Path(str(self.data))]

    def dataset(self) -> RawDataset:
        raise DensefitError(f"{self.data} is only part of a data set; give its folder")


class PictureFolder(FileSource, PicturePaths):
    """A folder of pictures. Prediction takes every one of them, with a label or without."""

    def recognises_path(self) -> bool:
        return self.path.is_dir()

    @cached_property
    def picture_files(self) -> list[Path]:
        return picture_files(self.path)

    def dataset(self) -> RawDataset:
        folder = self.path
        options = self.options
        template = self.template
        notes = self.notes
        if not (everything := self.picture_files):
            raise _no_pictures(folder)
        parts = _by_class_folders(_unwrapped(folder))
        # Class folders need no list, so a table beside them counts only if it is asked for.
        has_classes = "train" in parts and len(set(parts["train"].labels)) > 1
        if options.target or not has_classes:
            parts = _lists_in(folder, everything, options, template, notes) or parts
        if "train" not in parts and not (template.convert_picture and parts):
            is_in_part = any(part_named(path.parent.name)[0] for path in everything)
            raise DensefitError(
                f"{folder} has pictures, but no labels: sort them into a folder for each class, or "
                "list them in a CSV beside them"
                + (". A folder called train or test is never a class" if is_in_part else "")
            )
        used = {path for listed in parts.values() for path in listed.paths}
        if unused := [path for path in everything if path not in used]:
            _refuse_lost_class(unused, parts)
            count = counted(len(unused), "picture")
            notes.warn(f"Left out {count} with no label, such as {unused[0]}")
        return dataset_from_lists(parts, options, template, notes)


def picture_paths(data: object) -> list[Path]:
    """The paths, if these are paths in a list, an array or a series. Otherwise an empty list."""
    is_list = isinstance(data, Sequence) and not isinstance(data, str)
    if not (is_list or len(getattr(data, "shape", ())) == 1) or not len(data):  # type: ignore[arg-type]
        return []
    first = next(iter(data))  # type: ignore[call-overload]
    is_path = isinstance(first, os.PathLike) or (isinstance(first, str) and is_picture(first))
    return [Path(path) for path in data] if is_path else []  # type: ignore[attr-defined]


def _no_pictures(folder: object) -> DensefitError:
    return DensefitError(f"{folder} holds no pictures, and no IDX, CIFAR, .npy or Parquet files")


def _refuse_lost_class(unused: list[Path], parts: dict[str, PictureList]) -> None:
    """A folder called train or valid, beside the folders of classes, may well be a class."""
    if "train" not in parts or parts["train"].source:
        return
    roots = {path.parent.parent for path in parts["train"].paths}
    for folder in sorted({path.parent for path in unused}):
        if folder.parent in roots and part_named(folder.name)[0] in ("train", "validation"):
            raise _no_class(folder)


def _no_class(folder: Path) -> DensefitError:
    return DensefitError(
        f"{folder} cannot be a class, since such a folder is a part of the data; rename it, or "
        "list the pictures and their labels in a CSV"
    )


def _by_class_folders(folder: Path) -> dict[str, PictureList]:
    """Label each picture with the name of its sub-folder, for each part of the data."""
    found = _part_folders(folder)
    roots = {part: _unwrapped(child) for part, child in found.items()}
    parts = {}
    for part, root in ({"train": folder} | roots).items():
        inner = _part_folders(root)
        classes = [child for child in _subfolders(root) if child not in inner.values()]
        if part in roots and inner and classes:
            raise _no_class(next(iter(inner.values())))
        labels = {path: as_text(child.name) for child in classes for path in picture_files(child)}
        if labels:
            parts[part] = PictureList(list(labels), np.array(list(labels.values()), object))
    return parts


def _lists_in(
    folder: Path, pictures: list[Path], options: ReadOptions, template: Template, notes: Notes
) -> dict[str, PictureList]:
    """Read the tables that lie beside a folder's pictures."""
    parts: dict[str, PictureList] = {}
    tables = [
        path
        for pattern in ("*.[ct]sv", "*/*.[ct]sv", "*/*/*.[ct]sv")
        for path in sorted(folder.glob(pattern))
    ]
    for path in sorted(tables, key=lambda path: "test" in str(path.relative_to(folder)).lower()):
        is_hidden = any(map(is_system_file, path.relative_to(folder).parts))
        if is_hidden or "submission" in path.stem.lower():
            continue
        table = DelimitedText(path, options, Template()).table()
        find = PictureFinder(path, pictures)
        find.part = part_of(path, folder) or find.part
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


def _part_folders(folder: Path) -> dict[str, Path]:
    """The sub-folders that hold the training, validation and test sets.

    A name such as freight_train may be a class. It counts as a part only if the folder has classes
    of its own, or if there is also a freight_test.
    """
    named = {child: part_named(child.name) for child in _subfolders(folder)}
    found: dict[str, Path] = {}
    for child, (part, rest) in sorted(named.items(), key=lambda pair: len(pair[1][1])):
        has_twin = any(other not in (None, part) and rest == same for other, same in named.values())
        is_alone = [other for other, _ in named.values()].count(part) == 1
        if part and (not rest or has_twin or (is_alone and len(_subfolders(child)) > 1)):
            found.setdefault(part, child)
    return found


def _unwrapped(folder: Path) -> Path:
    """Descend through folders that hold only one other, as unpacked archives often do."""
    while len(children := _subfolders(folder)) == 1 and _subfolders(children[0]):
        folder = children[0]
    return folder


def _subfolders(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.is_dir() and not is_system_file(path.name)
    )
