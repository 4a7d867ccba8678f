"""The experiments of the two tutorials that densefit grew from, with their settings.

They are "CIFAR 10 Classification Using Softmax And Neural Networks", and Chaobin Tang's "Understand
and Build a Neural Network on Digit Recognition". The published figures are theirs.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from densefit.data.raw_dataset import Inputs, RawRows
from densefit.data.sources import load_dataset
from densefit.model.settings.keywords import Settings
from densefit.net import LayerShape
from densefit.runs.train import train
from densefit.support.errors import DensefitError, DivergedError
from densefit.training.trained_model import TrainedModel

LabelledImages = tuple[Inputs, np.ndarray]


class Experiment(NamedTuple):
    hidden: tuple[int, ...]
    learning_rate: float
    published: float  # The tutorial's accuracy on its validation images.
    extras: Settings = {}  # noqa: RUF012

    @property
    def description(self) -> str:
        layers = "-".join(map(str, self.hidden)) or "softmax"
        extras = (f"{name} {value}" for name, value in self.extras.items())
        return ", ".join([layers, f"rate {self.learning_rate:g}", *extras])


class Result(NamedTuple):
    number: int
    experiment: Experiment
    model: TrainedModel | None  # None if training diverged.


MNIST = (Experiment((50,), 4.0, 0.951, {"activation": "sigmoid"}),)
CIFAR10 = (
    Experiment((), 3e-6, 0.403),
    Experiment((50,), 0.001, 0.483),
    Experiment((500,), 0.002, 0.503),
    Experiment((50, 50), 0.015, 0.516),
    Experiment((500, 500), 0.015, 0.548),
    Experiment((500,) * 3, 0.06, 0.549),
    Experiment((500,) * 4, 0.12, 0.509),
    Experiment((500, 500), 0.015, 0.573, {"dropout": 0.5}),
    Experiment((500,) * 3, 0.06, 0.574, {"dropout": 0.5}),
    Experiment((500,) * 4, 0.1, 0.533, {"dropout": 0.5}),
    Experiment((500, 500), 0.015, 0.564, {"dropout": 0.5, "l2": 0.02}),
    Experiment((500, 500), 0.015, 0.578, {"dropout": 0.5, "l2": 0.06}),
    Experiment((500, 500), 0.015, 0.513, {"dropout": 0.5, "l2": 0.2}),
    Experiment((500,) * 3, 0.06, 0.582, {"shift": 3, "rotation": 7}),
)
TUTORIALS = {"mnist": MNIST, "cifar10": CIFAR10}


def run_tutorial(
    name: str, numbers: Sequence[int] = (), data: str | None = None
) -> Iterator[Result]:
    """Yield the results of the experiments with these numbers, counted from 1, or of all of them.

    `data` is where the images are, if they are not to be found or downloaded by name.
    """
    if name not in TUTORIALS:
        raise DensefitError(f"there is no tutorial {name!r}; choose mnist or cifar10")
    count = len(TUTORIALS[name])
    if not all(1 <= number <= count for number in numbers):
        raise DensefitError(f"the experiments of {name} are numbered from 1 to {count}")
    training, validation, test = _split_images(name, data or name)
    for number in numbers or range(1, count + 1):
        experiment = TUTORIALS[name][number - 1]
        settings = _mnist_settings() if name == "mnist" else _cifar10_settings(experiment)
        settings |= experiment.extras
        settings |= {"hidden": experiment.hidden, "learning_rate": experiment.learning_rate}
        try:
            model = train(*training, validation_data=validation, test=test, **settings)
        except DivergedError:
            model = None
        yield Result(number, experiment, model)


def _split_images(
    name: str, data: str
) -> tuple[LabelledImages, LabelledImages, LabelledImages | None]:
    """MNIST validates on a random quarter of its images, and CIFAR-10 on its last fiftieth."""
    raw = load_dataset(data)
    count = len(raw.train.labels)
    if name == "mnist":
        order = np.random.default_rng(0).permutation(count)
        held_out = count // 4
    else:
        order = np.arange(count)
        held_out = count // 50

    def prepared(raw_rows: RawRows) -> LabelledImages:
        if name == "mnist":
            pixels = np.asarray(raw_rows.inputs).reshape(len(raw_rows.labels), -1)
            return pixels / np.float32(255), raw_rows.labels
        return raw_rows.inputs, raw_rows.labels

    trained_on, validated_on = np.split(order, [count - held_out])
    test = prepared(raw.test) if raw.test else None
    return prepared(raw.train[trained_on]), prepared(raw.train[validated_on]), test


def _mnist_settings() -> Settings:
    return Settings(
        recipe="plain",
        optimiser="sgd",
        features="raw",
        output="sigmoid",
        initialiser=_unit_normal,
        batch_size=100,
        epochs=30,
        shuffle=False,
    )


def _cifar10_settings(experiment: Experiment) -> Settings:
    length = 2 if experiment.extras else 1  # The regularised networks get twice the steps.
    return Settings(
        recipe="plain",
        optimiser="sgd",
        features="centred",
        initialiser=_small_normal if experiment.hidden else "zero",
        batch_size=200,
        decay=0.95,
        steps=10_000 * length,
        check_every=100,
        patience=5 * length,
    )


def _small_normal(layer: LayerShape, random: np.random.Generator) -> np.ndarray:
    """The tutorial takes He's variance for the deviation, and its learning rates rely on that."""
    deviation = (1 if layer.is_output else 2) / layer.fan_in
    return random.normal(0, deviation, (layer.units, layer.fan_in))


def _unit_normal(layer: LayerShape, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return random.normal(size=(layer.units, layer.fan_in)), random.normal(size=layer.units)
