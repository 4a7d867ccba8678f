"""Making a photo of handwriting look like the training images, for datasets such as MNIST.

Such datasets show a centred figure of a standard size on a plain background. A photo is converted
to the same polarity (light on dark or the reverse), stroke width, size and position.
"""

from typing import Self

import msgspec
import numpy as np
from PIL import Image

_WORKING_SIDE = 200
_INK_THRESHOLD = 0.35  # As a share of the strongest ink.


class Framing(msgspec.Struct, frozen=True):
    """How the training images show their figure. Lengths are fractions of the image's side."""

    ground: float  # The grey level of the background.
    ink: float  # The grey level of the strokes.
    extent: float  # The usual longer side of the box around the figure.
    least_extent: float
    centre: tuple[float, float]  # The usual centre of mass.
    wander: float  # The furthest that the centre of mass usually lies from `centre`.
    fill: float  # The usual area of ink, as a share of the extent squared.

    @classmethod
    def fit(cls, images: np.ndarray) -> Self | None:
        """None unless the images are grey strokes on a plain background."""
        if images.shape[3] != 1:
            return None
        levels = images[:300, ..., 0].astype(np.float32)
        ground = float(np.median(levels))
        contrast = np.abs(levels - ground)
        if (contrast < 16).mean() < 0.65 or (_border(contrast) < 16).mean() < 0.95:
            return None
        marked = contrast[contrast.max(axis=(1, 2)) > 48]
        if not len(marked):
            return None
        extents, rows, columns, fills = np.array([_measure(image) for image in marked]).T
        centre = float(np.median(rows)), float(np.median(columns))
        is_light_on_dark = levels.mean() > ground
        return cls(
            ground,
            ink=float(np.quantile(levels, 0.995 if is_light_on_dark else 0.005)),
            extent=float(np.median(extents)),
            least_extent=float(np.quantile(extents, 0.01)),
            centre=centre,
            wander=float(np.quantile(np.hypot(rows - centre[0], columns - centre[1]), 0.99)),
            fill=float(np.median(fills)),
        )

    def has_ground(self, levels: np.ndarray) -> bool:
        return bool(np.median(np.abs(_border(levels) - self.ground)) < 16)

    def fits(self, levels: np.ndarray) -> bool:
        """Whether an image already looks like the training data."""
        contrast = np.abs(levels.astype(np.float32) - self.ground)
        if not self.has_ground(levels) or contrast.max() < 0.6 * abs(self.ink - self.ground):
            return False
        extent, row, column, _ = _measure(contrast)
        strays = np.hypot(row - self.centre[0], column - self.centre[1])
        return bool(extent > 0.8 * self.least_extent and strays < self.wander + 0.04)

    def reframe(self, picture: Image.Image, height: int, width: int) -> np.ndarray:
        from scipy import ndimage

        picture = picture.convert("L")
        picture.thumbnail((_WORKING_SIDE, _WORKING_SIDE), Image.Resampling.BOX)
        ink = _without_specks(_ink(np.asarray(picture, np.float32)))
        if not ink.any():
            return np.full((height, width), round(self.ground), np.uint8)
        # Real pen strokes are far thinner than those in the datasets, so they are thickened.
        ink = np.pad(ink, _WORKING_SIDE // 8)
        for _ in range(_WORKING_SIDE // 8):
            *_, fill = _measure(ink)
            if fill > 0.4 * self.fill:
                break
            ink = ndimage.grey_dilation(ink, size=3)

        extent, row, column, _ = _measure(ink)
        zoom = extent * max(ink.shape) / (self.extent * max(height, width))
        top = row * ink.shape[0] - self.centre[0] * height * zoom
        left = column * ink.shape[1] - self.centre[1] * width * zoom
        margin = int(max(height, width) * zoom) + 1
        box = np.array([left, top, left + width * zoom, top + height * zoom]) + margin
        page = Image.fromarray(np.pad(ink, margin))
        small = np.asarray(page.resize((width, height), Image.Resampling.BICUBIC, tuple(box)))
        levels = self.ground + (self.ink - self.ground) * np.clip(small / small.max(), 0, 1)
        return levels.round().astype(np.uint8)


def _border(levels: np.ndarray) -> np.ndarray:
    sides = levels[..., 0, :], levels[..., -1, :], levels[..., 0], levels[..., -1]
    return np.concatenate(sides, axis=-1)


def _measure(ink: np.ndarray) -> tuple[float, float, float, float]:
    """Return the figure's extent, the row and column of its centre, and its fill."""
    marked = ink > _INK_THRESHOLD * ink.max()
    longer = max(np.ptp(places) + 1 for places in np.nonzero(marked))
    row = _centre_of_mass(ink.sum(axis=1))
    column = _centre_of_mass(ink.sum(axis=0))
    return longer / max(ink.shape), row, column, marked.sum() / longer**2


def _centre_of_mass(masses: np.ndarray) -> float:
    """Where the centre lies along one side, as a fraction of it."""
    return np.average(np.arange(len(masses)) + 0.5, weights=masses) / len(masses)


def _ink(levels: np.ndarray) -> np.ndarray:
    """How strong the ink is at each pixel, from 0 to 1, whatever the light and the polarity."""
    from scipy import ndimage

    levels = ndimage.gaussian_filter(levels, 0.5)
    window = max(3, max(levels.shape) // 4)
    # Strokes differ strongly from their surroundings, so the skew says if they are light or dark.
    departures = levels - ndimage.uniform_filter(levels, 2 * window)
    if (departures**3).sum() > 0:
        ink = levels - ndimage.grey_opening(levels, window)
    else:
        paper = ndimage.grey_closing(levels, window)
        ink = 255 * (paper - levels) / (paper + 8)
    ink = ink - np.median(ink)
    if ink.max() <= 12:  # The page is blank.
        return np.zeros_like(ink)
    return np.clip(1.25 * ink / ink.max() - 0.15, 0, 1)


def _without_specks(ink: np.ndarray) -> np.ndarray:
    """Keep the main strokes. Marks that touch the edge are shadows, unless there are no others."""
    from scipy import ndimage

    marks, _ = ndimage.label(ink > _INK_THRESHOLD, np.ones((3, 3)))
    masses = np.bincount(marks.ravel(), ink.ravel())
    masses[0] = 0
    touches_edge = np.isin(np.arange(len(masses)), _border(marks))
    inside = np.where(touches_edge, 0, masses)
    if inside.max() > 0.2 * masses.max():
        masses = inside
    is_stroke = masses > 0.1 * masses.max()
    return ink * ndimage.binary_dilation(is_stroke[marks], iterations=3)
