"""A tutorial's images, scaled and divided as that tutorial did it."""

from typing import NamedTuple

import numpy as np

from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.data.sources import load_dataset
from densefit.runs.tutorials.experiments import MNIST, Tutorial
from densefit.support.errors import DensefitError

_FEWEST_IMAGES = 100


class Part(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray


class Images(NamedTuple):
    training: Part
    validation: Part
    test: Part | None
    shape: tuple[int, ...]  # The height, width and channels of one image.


def load_images(tutorial: Tutorial, data: str | None) -> Images:
    """`data` is where the images are, if they are not to be found or downloaded by name."""
    raw = _read(tutorial, data)
    training = _as_part(raw.train)
    test = _as_part(raw.test) if raw.test else None
    count, *shape = training.inputs.shape
    if count < _FEWEST_IMAGES:
        raise DensefitError(
            f"a tutorial needs {_FEWEST_IMAGES} training images or more, but there are {count}"
        )

    # MNIST validates on a random quarter of its images, and CIFAR-10 on its last fiftieth.
    if tutorial is MNIST:
        classes = np.unique(training.labels)
        training = _as_numbers(training, classes)
        test = _as_numbers(test, classes) if test else None
        order = np.random.default_rng(0).permutation(count)
        held_out = count // 4
    else:
        order = np.arange(count)
        held_out = count // 50
    trained_on, validated_on = np.split(order, [count - held_out])
    return Images(_rows(training, trained_on), _rows(training, validated_on), test, tuple(shape))


def _read(tutorial: Tutorial, data: str | None) -> RawDataset:
    try:
        return load_dataset(data or tutorial.name)
    except DensefitError as error:
        raise DensefitError(
            f"{error}. Give --data a folder with the files of {tutorial.name}, or try "
            "--data digits, which is small and needs no download"
        ) from None


def _as_part(rows: RawRows) -> Part:
    images = rows.inputs
    if not (isinstance(images, np.ndarray) and images.ndim == 4 and images.dtype == np.uint8):
        raise DensefitError(
            "a tutorial needs images in the files that MNIST or CIFAR-10 comes in; "
            "`densefit train` takes other data"
        )
    return Part(images, rows.labels)


def _as_numbers(part: Part, classes: np.ndarray) -> Part:
    """Each image as a row of pixels from 0 to 1, and each label as its class's number."""
    pixels = part.inputs.reshape(len(part.inputs), -1) / np.float32(255)
    return Part(pixels, np.searchsorted(classes, part.labels))


def _rows(part: Part, chosen: np.ndarray) -> Part:
    return Part(part.inputs[chosen], part.labels[chosen])
