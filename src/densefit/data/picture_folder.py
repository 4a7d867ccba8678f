"""A folder with a sub-folder of pictures for each class, with or without split levels."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from densefit.data.bundle import is_litter
from densefit.data.cells import as_text
from densefit.data.dataset import Dataset, Examples
from densefit.data.options import ReadOptions, Template
from densefit.data.pictures import (
    is_picture,
    open_picture,
    picture_files,
    quiet_decoders,
    read_pictures,
    resized,
)
from densefit.support import limits
from densefit.support.errors import DensefitError

_PARTS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_LARGEST_KEPT_SIDE = 64
_REDUCED_SIDE = 32


def read_picture_folder(folder: Path, options: ReadOptions, template: Template) -> Dataset:
    labelled, notes = _list_parts(folder)
    if template.convert_picture and "test" in labelled:
        labelled = {"train": labelled["test"]}  # A trained model is scored on the test level.
    paths = [path for labels in labelled.values() for path in labels]
    convert = template.convert_picture
    if convert is None:
        height, width = _common_size(list(labelled["train"]), options.image_size)
        limits.check_memory(6 * len(paths) * height * width, "reading", "lower --image-size")
        convert = lambda picture: resized(picture, height, width)  # noqa: E731
    pictures, damaged = read_pictures(
        paths, convert, bool(options.skip_damaged), options.image_size or 0
    )
    notes += [f"Left out {line}" for line in damaged]
    if not template.convert_picture and all((p == p[..., :1]).all() for p in pictures.values()):
        pictures = {path: picture[..., :1] for path, picture in pictures.items()}

    def examples(labels: dict[Path, str]) -> Examples:
        read = [path for path in labels if path in pictures]
        return Examples(np.array([pictures[p] for p in read]), np.array([labels[p] for p in read]))

    parts = {part: examples(labels) for part, labels in labelled.items()}
    return Dataset(parts["train"], parts.get("validation"), parts.get("test"), notes=notes)


def _list_parts(folder: Path) -> tuple[dict[str, dict[Path, str]], list[str]]:
    levels = {
        part: child
        for child in _subfolders(folder)
        for part, names in _PARTS.items()
        if child.name.lower() in names
    }
    if "train" not in levels or not _subfolders(levels["train"]):  # "train" may be a class.
        levels = {"train": folder}
    labelled, notes = {}, []
    for part, level in levels.items():
        labels = {
            path: as_text(child.name)
            for child in _subfolders(level)
            for path in picture_files(child)
        }
        if labels:
            labelled[part] = labels
        if loose := sum(is_picture(p) and not is_litter(p.name) for p in level.iterdir()):
            notes.append(f"Left out {loose:,} pictures in {level} that are in no class's folder")
    if "train" not in labelled:
        raise DensefitError(
            f"{folder} holds no IDX, CIFAR or .npy files, and no sub-folders of pictures by class"
        )
    return labelled, notes


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_litter(path.name))


def _common_size(paths: list[Path], side: int | None) -> tuple[int, int]:
    """Small pictures of one size stay as they are. Others shrink, to their usual proportions."""
    sizes = []
    for path in paths[:: max(1, len(paths) // 16)]:
        with suppress(Exception), quiet_decoders():  # Damaged files are reported with the rest.
            picture: Image.Image = open_picture(path)
            sizes.append((picture.height, picture.width))
    usual = np.median(sizes, axis=0) if sizes else np.ones(2)
    if side is None:
        side = int(usual.max()) if usual.max() <= _LARGEST_KEPT_SIDE else _REDUCED_SIDE
    height, width = np.maximum(1, (usual * side / usual.max()).round())
    return int(height), int(width)
