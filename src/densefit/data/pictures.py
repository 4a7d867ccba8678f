"""Decoding picture files to small arrays."""

import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from densefit.data.bundle import is_litter
from densefit.support import limits
from densefit.support.errors import DensefitError
from densefit.support.progress import progress_bar
from densefit.support.team import assemble_team

Convert = Callable[[Image.Image], np.ndarray]

_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
_SUFFIXES |= {".pgm", ".ppm", ".heic", ".heif"}  # HEIC is named as unreadable, not passed over.
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM"]
# JPEG can decode straight to a fraction of its size. No step needs more detail than this.
_DECODED_SIDE = 256


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def picture_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if is_picture(path)
        and not any(map(is_litter, path.relative_to(folder).parts))
        and not path.is_dir()
    )


def open_picture(path: Path, side: int = _DECODED_SIDE) -> Image.Image:
    """Decode a file to upright, opaque RGB."""
    with Image.open(path, formats=_FORMATS) as picture:
        limits.PIXELS.check(picture.width * picture.height, "it")
        picture.draft(None, (side, side))
        return as_rgb(picture)


def as_rgb(picture: Image.Image) -> Image.Image:
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):  # Pillow would clip these, not scale them.
        levels = np.asarray(picture, np.float32)
        top = 65535 if picture.mode != "F" else 1 if levels.max() <= 1 else 255
        picture = Image.fromarray(np.clip(levels * (255 / top), 0, 255).round().astype(np.uint8))
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    picture = picture.convert("RGBA")
    # Paper is white, unless the ink is.
    on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if np.asarray(on_white.convert("L")).min() < 224:
        return on_white.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture).convert("RGB")


def resized(picture: Image.Image, height: int, width: int) -> np.ndarray:
    return np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))


def read_pictures(
    paths: Sequence[Path], convert: Convert, skip_damaged: bool, side: int = 0
) -> tuple[dict[Path, np.ndarray], list[str]]:
    """Decode and convert in parallel. Return the arrays, and a line for each damaged file."""
    lock, done = threading.Lock(), 0

    def read(path: Path) -> np.ndarray | str:
        nonlocal done
        with lock:
            done += 1
            show(done / len(paths), "")
        try:
            picture = open_picture(path, max(side, _DECODED_SIDE))
        except Exception as error:  # Decoders answer damage with all sorts of exceptions.
            unknown = isinstance(error, Image.UnidentifiedImageError)
            return f"{path} ({'not a picture that densefit reads' if unknown else error})"
        return convert(picture)

    with progress_bar("Reading pictures") as show, assemble_team() as team, quiet_decoders():
        results = team.map(read, paths)
    damaged = [result for result in results if isinstance(result, str)]
    if damaged and (not skip_damaged or len(damaged) == len(paths)):
        raise DensefitError(
            f"{len(damaged)} of {len(paths)} pictures cannot be read (--skip-damaged leaves "
            f"them out): {'; '.join(damaged)}"
        )
    return {p: each for p, each in zip(paths, results) if isinstance(each, np.ndarray)}, damaged


def quiet_decoders() -> warnings.catch_warnings:
    """densefit has its own limit on pixels."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
