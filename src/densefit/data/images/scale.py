"""Scaling pixels to bytes, by a range that is learnt from the training images and stored."""

import math
from collections import Counter
from typing import Self

import msgspec
import numpy as np

from densefit.support.arrays import scans
from densefit.support.errors import DensefitError, counted

_OVERSHOOT = 1.05  # Resizing overshoots the range a little.
_TOP_OF_FRACTIONS = 1.5  # Pixels that all lie below this are taken to be on a scale of 0 to 1.


class PixelScale(msgspec.Struct, frozen=True):
    """The pixel values that stand for black and white."""

    white: float | None = 255.0  # Format 1 has None, and each array's type and values decide.
    black: float = 0.0
    dimmest: float = 0.0  # The brightest pixel of the darkest training image that was not blank.
    is_whole: bool = True  # Whether training had only whole numbers.

    @classmethod
    def fit(cls, images: np.ndarray) -> Self:
        peaks = images.max(axis=(1, 2, 3)).astype(np.float64)
        lowest = float(images.min())
        highest = float(peaks.max())
        _refuse_unless_finite(highest - lowest)
        if lowest < -(_OVERSHOOT - 1) * highest:
            raise _out_of_range(lowest, highest, "give images in 0-1 or 0-255, or with more bits")
        is_whole = images.dtype.kind != "f" or not any(
            _has_fractions(images[rows]).any() for rows in scans(images)
        )
        black = 0.0
        white = 1.0 if highest < _TOP_OF_FRACTIONS else 255.0
        if highest > _OVERSHOOT * 255:
            white = 2.0 ** math.ceil(math.log2(highest + 1)) - 1
        # Rounding to 256 levels would crush a narrow range, such as a thermal camera's.
        if (white > 255 or not is_whole) and 0 < (spread := highest - lowest) < white / 4:
            black = max(0.0, lowest - spread / 10)
            white = highest + spread / 10
        return cls(white, black, float(peaks[peaks > 0].min(initial=white)), is_whole)

    def apply(self, images: np.ndarray, surprises: Counter[str]) -> np.ndarray:
        """Return uint8 images, and count in `surprises` those that are too bright or too dark.

        How an image is scaled depends on that image alone, never on the others in its batch.
        Images that need scaling are copied, so only a memory map of ready bytes stays on disk.
        """
        is_ready = self.white is None or (self.white == 255 and self.dimmest < 128)
        if images.dtype == np.uint8 and not self.black and (is_ready or self._are_ready(images)):
            return images
        result = np.empty(images.shape, np.uint8)
        for rows in scans(images):
            part = images[rows].astype(np.float32)
            lows, peaks = _extremes(part)
            factors = self._factors(part, peaks, images.dtype)
            part *= factors[:, None, None, None]
            white = self.white or 255
            if (lows * factors < -white / 4).any() or (peaks * factors > 4 * white).any():
                advice = f"the model was trained on pixels from {self.black:g} to {white:g}"
                raise _out_of_range(lows.min(), peaks.max(), advice)
            is_clipped = (peaks * factors > _OVERSHOOT * white) | (
                lows * factors < self.black - white / 20
            )
            surprises["clipped"] += int(is_clipped.sum())
            surprises["dark"] += int(((peaks > 0) & (peaks * factors < self.dimmest / 8)).sum())
            result[rows] = self.to_bytes(part)
        return result

    def to_bytes(self, levels: np.ndarray) -> np.ndarray:
        shares = (levels - self.black) * np.float32(255 / ((self.white or 255) - self.black))
        return np.clip(shares, 0, 255).round().astype(np.uint8)

    def notices(self, surprises: Counter[str]) -> list[str]:
        trained = f"training's pixels ran from {self.black:g} to {self.white or 255:g}"
        causes = {
            "clipped": "pixels outside that",
            "dark": "far darker pixels than any in training",
        }
        return [
            f"Found {counted(surprises[trait], 'image')} with {cause}; {trained}"
            for trait, cause in causes.items()
            if surprises[trait]
        ]

    def _are_ready(self, images: np.ndarray) -> bool:
        """Whether these uint8 images need no scaling, because none could be a binary mask."""
        return self.white == 255 and not (_extremes(images)[1] == 1).any()

    def _factors(self, images: np.ndarray, peaks: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """For each image, the factor from 0-1 to 0-255 or back, if training used the other."""
        is_small = peaks < _TOP_OF_FRACTIONS
        if self.white is None:
            factors = (
                np.where(is_small, 255, 1) if dtype != np.uint16 else np.full(len(peaks), 1 / 257)
            )
        elif self.white == 1:
            factors = np.where(is_small | (peaks > _OVERSHOOT * 255), 1, 1 / 255)
        elif self.white >= 255 and not self.black:
            # An image of zeros and ones is a binary mask, unless training had very dark images.
            is_mask = dtype.kind == "b" or self.dimmest > self.white / 2
            has_shares = _has_fractions(images) & (self.is_whole or self.dimmest > 8)
            factors = np.where(is_small & (is_mask | has_shares), self.white, 1)
        else:
            factors = np.ones(len(peaks))
        return factors.astype(np.float32)


def _extremes(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest pixel of each image."""
    lows, peaks = (end(images, axis=(1, 2, 3)).astype(np.float64) for end in (np.min, np.max))
    _refuse_unless_finite(peaks - lows)
    return lows, peaks


def _refuse_unless_finite(ranges: np.ndarray | float) -> None:
    if not np.isfinite(ranges).all():
        raise DensefitError("the images hold NaN or infinity")


def _has_fractions(images: np.ndarray) -> np.ndarray:
    return (images != images.round()).any(axis=(1, 2, 3))


def _out_of_range(lowest: float, highest: float, advice: str) -> DensefitError:
    return DensefitError(f"the pixels run from {lowest:g} to {highest:g}; {advice}")
