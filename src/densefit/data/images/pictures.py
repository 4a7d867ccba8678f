"""Decoding picture files with Pillow, and resizing them to one small array of images."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

import msgspec
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from densefit.data.archives import files_under
from densefit.data.images.scale import PixelScale
from densefit.data.options import ReadOptions, Template
from densefit.support import limits
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.support.progress import progress_bar
from densefit.support.thread_pool import open_thread_pool

# An opaque RGB image. If the file has more than 8 bits a channel, which Pillow would lose, it is an
# array of the original values instead, of shape (height, width, channels).
Decoded = Image.Image | np.ndarray

_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
_SUFFIXES |= {".pgm", ".ppm", ".heic", ".heif"}  # HEIC is listed so that it gets an error.
FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM"]
# JPEG can decode straight to a fraction of its size. No step needs more detail than this.
_DECODED_SIDE = 256
_LARGEST_KEPT_SIDE = 64
_REDUCED_SIDE = 32


@dataclass(frozen=True)
class Pictures:
    """Images that came from picture files, and so are already upright and scaled to bytes."""

    images: np.ndarray
    paths: np.ndarray
    scale: PixelScale
    were_large: bool = False  # Whether the files had more detail than the images keep.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, images=self.images[rows], paths=self.paths[rows])


def is_picture(path: str | os.PathLike[str]) -> bool:
    return os.path.splitext(path)[1].lower() in _SUFFIXES  # noqa: PTH122


def picture_files(folder: Path) -> list[Path]:
    return sorted(filter(is_picture, files_under(folder)))


def open_picture(path: Path | IO[bytes], side: int = _DECODED_SIDE) -> Decoded:
    with Image.open(path, formats=FORMATS) as picture:
        limits.PIXELS.check(picture.width * picture.height, "it")
        picture.draft(None, (side, side))
        if not any(re.search(r"RGB;16[BLN]", str(tile.args)) for tile in picture.tile):
            return decode(picture)
        # Pillow keeps only the high byte of 16-bit colour. Decoding the file again with the other
        # byte order gives the low byte.
        with Image.open(path, formats=FORMATS) as low:
            low.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in low.tile]
            return np.asarray(decode(picture), np.float32) * 256 + np.asarray(decode(low))


def decode(picture: Image.Image) -> Decoded:
    """Turn a picture upright by its EXIF orientation, and remove any transparency."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):  # Pillow would clip these, not scale them.
        return np.asarray(picture, np.float32)[..., None]
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    picture = picture.convert("RGBA")
    # Transparent pixels become white, unless the drawing is itself so light that it would vanish.
    on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if np.asarray(on_white.convert("L")).min() < 224:
        return on_white.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture).convert("RGB")


def as_rgb(picture: Decoded, scale: PixelScale) -> Image.Image:
    """Reduce a picture of more than 8 bits to RGB, by the scale that training learnt."""
    if isinstance(picture, Image.Image):
        return picture
    if scale.white in (None, 255):  # Training had no such pictures to learn a scale from.
        has_fractions = (picture != picture.round()).any()
        white = 65535
        if has_fractions:
            white = 1 if picture.max() <= 1 else 255
        scale = PixelScale(white)
    levels = scale.to_bytes(picture)
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels).convert("RGB")


def resized(picture: Decoded, height: int, width: int) -> np.ndarray:
    if isinstance(picture, Image.Image):
        return np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))
    planes = [
        resized(Image.fromarray(plane), height, width) for plane in picture.transpose(2, 0, 1)
    ]
    levels = np.dstack(planes * (3 // len(planes))).clip(picture.min(), picture.max())
    return levels.round() if (picture == picture.round()).all() else levels


def read_pictures(
    paths: Sequence[Path], options: ReadOptions, template: Template, notes: Notes
) -> tuple[Pictures, np.ndarray]:
    """Return the pictures, and a mask of the paths that could be read.

    They get the size of the model's images, or in training one that suits a sample of them.
    """
    side = max(options.image_size or 0, _DECODED_SIDE)
    usual = np.ones(2) if template.convert_picture else _usual_size(paths)
    convert = template.convert_picture or _to_common_size(usual, options.image_size, len(paths))
    results = _convert_all(paths, lambda path: open_picture(path, side), convert)
    damaged = [result for result in results if isinstance(result, str)]
    if damaged and (not options.skip_damaged or len(damaged) == len(paths)):
        raise DensefitError(
            f"{len(damaged)} of {len(paths)} pictures cannot be read (--skip-damaged leaves "
            f"them out): {'; '.join(damaged)}"
        )
    notes.warn(*(f"Left out {line}" for line in damaged))
    kept = np.array([not isinstance(result, str) for result in results])
    arrays = [result for result in results if isinstance(result, np.ndarray)]
    deep = [array for array in arrays if array.dtype != np.uint8]
    scale = PixelScale.fit(np.stack(deep)) if deep else PixelScale()
    images = np.stack(
        [array if array.dtype == np.uint8 else scale.to_bytes(array) for array in arrays]
    )
    if not template.convert_picture and (images == images[..., :1]).all():
        images = images[..., :1].copy()
    scale = scale if deep else msgspec.structs.replace(PixelScale.fit(images), white=255.0)
    names = np.array(list(map(str, paths)), object)[kept]
    return Pictures(images, names, scale, bool(usual.max() > _LARGEST_KEPT_SIDE)), kept


def _convert_all(
    paths: Sequence[Path],
    open_: Callable[[Path], Decoded],
    convert: Callable[[Decoded], np.ndarray],
) -> list[np.ndarray | str]:
    """Decode the files in parallel. A damaged one gives a message in place of its array."""
    lock = threading.Lock()
    done = 0

    def read(path: Path) -> np.ndarray | str:
        nonlocal done
        with lock:
            done += 1
            show(done / len(paths), "")
        try:
            picture = open_(path)
        except MemoryError:
            raise
        except Exception as error:  # Decoders answer damage with all sorts of exceptions.
            unknown = isinstance(error, UnidentifiedImageError)
            return f"{path} ({'not a picture that densefit reads' if unknown else error})"
        return convert(picture)

    with progress_bar("Reading pictures") as show, open_thread_pool() as pool, _quiet_decoders():
        return pool.map(read, paths)


def _usual_size(paths: Sequence[Path]) -> np.ndarray:
    """The median height and width of a sample of the pictures."""
    sizes = []
    for path in paths[:: max(1, len(paths) // 16)]:
        with suppress(Exception), _quiet_decoders():  # Damaged files are reported with the rest.
            sizes.append(np.asarray(open_picture(path)).shape[:2])
    return np.median(sizes, axis=0) if sizes else np.ones(2)


def _to_common_size(
    usual: np.ndarray, side: int | None, count: int
) -> Callable[[Decoded], np.ndarray]:
    """A function that resizes a picture to the usual size, reduced if that is large."""
    if side is None:
        side = int(usual.max()) if usual.max() <= _LARGEST_KEPT_SIDE else _REDUCED_SIDE
    height, width = map(int, np.maximum(1, (usual * side / usual.max()).round()))
    limits.check_memory(6 * count * height * width, "reading", "lower --image-size")
    return lambda picture: resized(picture, height, width)


def _other_byte_order(arguments: object) -> str | tuple[object, ...]:
    if isinstance(arguments, tuple):
        return (_other_byte_order(arguments[0]), *arguments[1:])
    return "RGB;16L" if arguments == "RGB;16B" else "RGB;16B"


def _quiet_decoders() -> warnings.catch_warnings:
    """Silence Pillow's warning about large pictures, since densefit has its own limit."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
