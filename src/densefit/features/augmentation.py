"""Data augmentation for images: random shifts, rotations, scalings, flips and elastic distortions.

All of them are combined into one mapping of coordinates, so that each image is resampled only once.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from densefit.support.arrays import Array, namespace

# So many images in a row of a batch share their move, though not their flip. The kernels can then
# move them all at once, with one image in each lane of a register.
BLOCK = 16
SHARPNESS = 0.75  # Of bicubic interpolation. PyTorch and OpenCV use this value too.
_FIELD_BANK_PIXELS = 1_000_000
_FIELD_SMOOTHNESS = 0.18  # The blur of the elastic fields, as a share of the image's side.


class Moves(NamedTuple):
    """The transforms drawn for some images. Each maps a pixel of the result to its source."""

    matrices: Array  # An affine 2x3 matrix for each image, which multiplies (y, x, 1).
    fields: Array  # A bank of elastic displacements, of shape (fields, 2, height, width).
    field_choices: Array  # The index of the field that each image gets.
    flips: Array  # Whether each image is mirrored after it has moved.
    whole_pixels: bool  # Whether there are only shifts and flips, which need no interpolation.

    @classmethod
    def none(cls, count: int) -> Self:
        """Moves that leave so many images as they are."""
        matrices = np.tile(np.eye(2, 3, dtype=np.float32), (count, 1, 1))
        fields = np.zeros((1, 2, 1, 1), np.float32)
        field_choices = np.zeros(count, np.int64)
        flips = np.zeros(count, bool)
        return cls(matrices, fields, field_choices, flips, whole_pixels=True)

    def of(self, images: slice) -> Self:
        """The moves of only some of the images."""
        return self._replace(
            matrices=self.matrices[images],
            field_choices=self.field_choices[images],
            flips=self.flips[images],
        )


@dataclass(frozen=True)
class Augmentation:
    """The largest size of each random change. It is false if it changes nothing."""

    shift: int = 0  # In pixels, in each direction.
    rotation: float = 0.0  # In degrees, in each direction.
    scale: float = 0.0  # As a fraction of the size. Height and width are drawn separately.
    mirror: bool = False
    elastic: float = 0.0  # The root mean square displacement, in pixels.

    def __bool__(self) -> bool:
        return any((self.shift, self.rotation, self.scale, self.mirror, self.elastic))

    def field_bank(self, height: int, width: int, random: np.random.Generator) -> np.ndarray:
        """Smooth random displacement fields to choose from. A new one per image is too slow."""
        if not self.elastic:
            return np.zeros((1, 2, height, width), np.float32)
        count = max(16, _FIELD_BANK_PIXELS // (height * width))
        fields = random.standard_normal((count, 2, 8, 8), np.float32)
        fields = _blur_matrix(height) @ fields @ _blur_matrix(width).T
        return fields * self.elastic

    def draw(self, flips: np.ndarray, fields: Array, random: np.random.Generator) -> Moves:
        """Draw the moves for some batches of images.

        `flips` has a row for each batch, and says which images to mirror if mirroring is on.
        """
        batches, batch_size = flips.shape
        blocks_in_batch = math.ceil(batch_size / BLOCK)
        count = batches * blocks_in_batch
        first_blocks = blocks_in_batch * np.arange(batches)
        block_of_image = (first_blocks[:, None] + np.arange(batch_size) // BLOCK).ravel()

        angles = np.radians(random.uniform(-self.rotation, self.rotation, count))
        cos = np.cos(angles)
        sin = np.sin(angles)
        linear = np.stack([cos, -sin, sin, cos], axis=1).reshape(count, 2, 2)
        linear *= 1 + random.uniform(-self.scale, self.scale, (count, 1, 2))
        centre = (np.array(fields.shape[2:]) - 1) / 2
        shifts = random.integers(-self.shift, self.shift, (count, 2), endpoint=True)
        offsets = centre - linear @ centre + shifts
        matrices = np.concatenate([linear, offsets[:, :, None]], axis=2, dtype=np.float32)
        field_choices = random.integers(len(fields), size=count)
        return Moves(
            matrices=matrices[block_of_image],
            fields=fields,
            field_choices=field_choices[block_of_image],
            flips=flips.ravel() & self.mirror,
            whole_pixels=not (self.rotation or self.scale or self.elastic),
        )

    def apply(self, images: np.ndarray, seed: int = 0) -> np.ndarray:
        """Augment images of shape (count, height, width, channels), each with a move of its own."""
        random = np.random.default_rng(seed)
        fields = self.field_bank(images.shape[1], images.shape[2], random)
        moves = self.draw(random.random((len(images), 1)) < 0.5, fields, random)
        return resample(images, moves).round().clip(0, 255).astype(np.uint8)


def resample(images: Array, moves: Moves) -> Array:
    """Transform images by bicubic interpolation. Beyond the border, edge pixels repeat.

    Bilinear interpolation would blur them, and the network would then meet sharper images in
    prediction than it did in training.
    """
    xp = namespace(images)
    device = images.device
    count, height, width, _ = images.shape
    ys = xp.arange(height, dtype=xp.float32, device=device)[:, None]
    xs = xp.arange(width, dtype=xp.float32, device=device)
    matrices = moves.matrices[..., None, None]
    places = matrices[:, :, 0] * ys + matrices[:, :, 1] * xs + matrices[:, :, 2]
    places = places + moves.fields[moves.field_choices]
    places = xp.where(moves.flips[:, None, None, None], xp.flip(places, axis=3), places)
    down = places[:, 0]
    across = places[:, 1]
    numbers = xp.arange(count, device=device)[:, None, None]

    def pixels(rows: Array, columns: Array) -> Array:
        return xp.astype(images[numbers, rows, columns], xp.float32)

    if moves.whole_pixels:
        return pixels(_within(down, height), _within(across, width))
    column_taps = _cubic_taps(across, width)
    result = xp.zeros(images.shape, dtype=xp.float32, device=device)
    for rows, row_weights in _cubic_taps(down, height):
        for columns, column_weights in column_taps:
            result += (row_weights * column_weights)[..., None] * pixels(rows, columns)
    return result


def _cubic_taps(places: Array, size: int) -> list[tuple[Array, Array]]:
    """The four pixels around each place along one axis, with their weights (Keys 1981)."""
    xp = namespace(places)
    taps = []
    for step in (-1, 0, 1, 2):
        neighbours = xp.floor(places) + step
        distance = abs(places - neighbours)
        if step in (0, 1):
            weights = (distance - 1) * ((2 - SHARPNESS) * distance**2 - distance - 1)
        else:
            weights = SHARPNESS * (1 - distance) * (distance - 2) ** 2
        taps.append((_within(neighbours, size), weights))
    return taps


def _within(pixels: Array, size: int) -> Array:
    xp = namespace(pixels)
    return xp.astype(pixels.clip(0, size - 1), xp.int64)


def _blur_matrix(side: int) -> np.ndarray:
    """A matrix that interpolates 8 independent numbers along a side, keeping their variance."""
    distances = np.linspace(0, 1, side)[:, None] - np.linspace(-0.2, 1.2, 8)
    blur = np.exp(-0.5 * (distances / _FIELD_SMOOTHNESS) ** 2)
    return (blur / np.linalg.norm(blur, axis=1, keepdims=True)).astype(np.float32)
