"""A folder of pictures: sorted into a sub-folder for each class, or listed with their labels."""

from pathlib import Path

import numpy as np

from densefit.data.images.levels import find_levels, part_named, subfolders, unwrapped
from densefit.data.images.lists import Listed, dataset_from_lists, lists_in
from densefit.data.images.pictures import picture_files
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import RawDataset
from densefit.data.spelling import as_text
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes


def read_picture_folder(folder: Path, options: ReadOptions, template: Template) -> RawDataset:
    everything, notes = picture_files(folder), Notes()
    parts = _by_class_folders(unwrapped(folder))
    # Class folders need no list, so a table beside them counts only if it is asked for.
    if options.target or len(set(parts["train"].labels if "train" in parts else ())) < 2:
        parts = lists_in(folder, everything, options, template, notes) or parts
    if "train" not in parts and not (template.convert_picture and parts):
        has_level = any(part_named(path.parent.name)[0] for path in everything)
        raise DensefitError(
            f"{folder} has pictures, but no labels: sort them into a folder for each class, or "
            "list them in a CSV beside them"
            + (". A folder called train or test is never a class" if has_level else "")
            if everything
            else f"{folder} holds no pictures, and no IDX, CIFAR, .npy or Parquet files"
        )
    used = {path for listed in parts.values() for path in listed.paths}
    if unused := [path for path in everything if path not in used]:
        notes.warn(f"Left out {counted(len(unused), 'picture')} with no label, such as {unused[0]}")
    return dataset_from_lists(parts, options, template, notes)


def _by_class_folders(folder: Path) -> dict[str, Listed]:
    levels = find_levels(folder)
    roots = {part: unwrapped(level) for part, level in levels.items()}
    parts = {}
    for part, root in ({"train": folder} | roots).items():
        inner = find_levels(root)
        classes = [child for child in subfolders(root) if child not in inner.values()]
        if part in roots and inner and classes:
            raise DensefitError(
                f"{next(iter(inner.values()))} cannot be a class, since such a folder is a part of "
                "the data; rename it, or list the pictures and their labels in a CSV"
            )
        labels = {path: as_text(child.name) for child in classes for path in picture_files(child)}
        if labels:
            parts[part] = Listed(list(labels), np.array(list(labels.values()), object))
    return parts
