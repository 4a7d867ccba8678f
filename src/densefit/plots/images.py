"""Plots that show images, many to one pair of axes."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from densefit.data.arrays import as_images
from densefit.data.images.pictures import Pictures
from densefit.data.images.scale import PixelScale
from densefit.features.augmentation import Augmentation
from densefit.model.importance import input_gradients, pixel_weights
from densefit.model.model import Model
from densefit.plots.predictions import scored_classes
from densefit.plots.style import LABEL_SIZE, axes_for, distinct_labels
from densefit.tasks.evaluation import Evaluation

_LARGEST_SIDE = 128  # Larger pictures are thinned to this many pixels.


def samples(
    images: np.ndarray,
    labels: Sequence[object] = (),
    *,
    count: int = 24,
    columns: int = 6,
    ax: Axes | None = None,
) -> Axes:
    """The first `count` images, with their labels beneath."""
    captions = distinct_labels(labels[:count], 11, lines=2)
    return _mosaic(ax, _as_bytes(images[:count]) / 255, captions, columns)


def augmented_samples(
    images: np.ndarray, augmentation: Augmentation, *, count: int = 5, ax: Axes | None = None
) -> Axes:
    """A row for each image: the original, then random changes to it."""
    originals = _as_bytes(images[:count])
    changed = [augmentation.apply(originals, seed) for seed in range(6)]
    return _mosaic(ax, _interleaved([originals, *changed]) / 255, columns=7)


def mistakes(
    images: np.ndarray,
    evaluation: Evaluation,
    classes: Sequence[object],
    *,
    count: int = 18,
    ax: Axes | None = None,
) -> Axes:
    """The most confident mistakes, with the true class above the predicted one."""
    scored = scored_classes(evaluation)
    wrong = np.flatnonzero(~scored.is_right & scored.is_known)
    confidence = scored.log_probabilities[wrong].max(axis=1)
    worst = wrong[np.argsort(-confidence)[:count]]
    if not len(worst):
        ax = axes_for(ax, framed=False)
        ax.text(0.5, 0.5, "No mistakes", ha="center", transform=ax.transAxes)
        return ax
    pairs = zip(scored.labels[worst], scored.predictions[worst])
    names = distinct_labels(classes, 10)
    captions = [f"{names[true]}\n→ {names[predicted]}" for true, predicted in pairs]
    return _mosaic(ax, _as_bytes([images[row] for row in worst]) / 255, captions)


def weights(model: Model, *, count: int = 24, columns: int = 6, ax: Axes | None = None) -> Axes:
    """The weights of some first-layer units, drawn as images in which grey is zero."""
    pictures = pixel_weights(model, count)
    task = model.predictor.task
    is_linear = (
        len(model.predictor.members[0].network.architecture.blocks) == 1
        and len(pictures) == task.width
    )
    captions = distinct_labels(task.output_names, 11) if is_linear else []
    return weight_pictures(pictures, captions, columns=columns, ax=ax)


def weight_pictures(
    pictures: np.ndarray, captions: Sequence[str] = (), *, columns: int = 6, ax: Axes | None = None
) -> Axes:
    """Weights in the shape (units, height, width, channels), as images in which grey is zero."""
    return _mosaic(ax, 0.5 + 0.5 * _peak_of_one(pictures), captions, columns)


def saliency(
    model: Model, images: np.ndarray | Pictures, *, count: int = 12, ax: Axes | None = None
) -> Axes:
    """Each image beside a map of how much each pixel affects the predicted class's score."""
    seen = np.asarray(model.encode(images[:count]))
    heat = _peak_of_one(np.abs(input_gradients(model, seen)).max(axis=3, keepdims=True))
    maps = colormaps["inferno"](heat[..., 0])[..., :3]
    return _mosaic(ax, _interleaved([_rgb(seen / 255), maps]))


def _as_bytes(images: ArrayLike) -> np.ndarray:
    arranged = as_images(np.asarray(images))
    return PixelScale.fit(arranged).apply(arranged, Counter())


def _interleaved(stacks: Sequence[np.ndarray]) -> np.ndarray:
    """The first picture of each stack, then the second of each, and so on."""
    return np.stack(stacks, axis=1).reshape(-1, *stacks[0].shape[1:])


def _peak_of_one(pictures: np.ndarray) -> np.ndarray:
    """Scale each picture so that its largest absolute value is 1."""
    return pictures / (np.abs(pictures).max(axis=(1, 2, 3), keepdims=True) + 1e-30)


def _rgb(pictures: np.ndarray) -> np.ndarray:
    return pictures[..., :3] if pictures.shape[3] >= 3 else pictures[..., :1].repeat(3, axis=3)


def _mosaic(
    ax: Axes | None, pictures: np.ndarray, captions: Sequence[str] = (), columns: int = 6
) -> Axes:
    """Draw pictures with values from 0 to 1 in a grid, as one image with captions."""
    ax = axes_for(ax, framed=False)
    stride = math.ceil(max(pictures.shape[1:3]) / _LARGEST_SIDE)
    pictures = _rgb(pictures[:, ::stride, ::stride])
    count, height, width, _ = pictures.shape
    lines = max((caption.count("\n") + 1 for caption in captions), default=0)
    cell_height = height + max(1, round(width * (0.1 + 0.25 * lines)))
    cell_width = width + max(1, width // 10)
    rows = math.ceil(count / columns)
    # The gaps are transparent, so that the captions in them suit any background.
    sheet = np.zeros((rows * cell_height, min(count, columns) * cell_width, 4))
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        top = row * cell_height
        left = column * cell_width
        sheet[top : top + height, left : left + width, :3] = picture
        sheet[top : top + height, left : left + width, 3] = 1
        if len(captions):
            x = left + (width - 1) / 2
            y = top + height * 1.04 - 0.5
            ax.text(x, y, captions[index], ha="center", va="top", size=LABEL_SIZE, parse_math=False)
    ax.imshow(np.clip(sheet, 0, 1), interpolation="none")
    return ax
