"""The two tutorials and their experiments. The settings and the published figures are theirs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from densefit.model.settings.keywords import Settings
from densefit.net import LayerShape
from densefit.support.errors import DensefitError


class Experiment(NamedTuple):
    """One network to train, and the question that its result answers."""

    question: str
    hidden: tuple[int, ...]
    learning_rate: float
    published: float  # The tutorial's accuracy on its validation images.
    compared_with: int | None = None  # An earlier experiment's number, or None for guessing.
    extras: Settings = {}  # noqa: RUF012

    @property
    def description(self) -> str:
        sizes = "-".join(map(str, self.hidden))
        layers = f"hidden {sizes}" if sizes else "softmax"
        extras = (f"{name} {value}" for name, value in self.extras.items())
        return ", ".join([layers, f"rate {self.learning_rate:g}", *extras])


class Tutorial(NamedTuple):
    """A tutorial's experiments, which are numbered from 1. A learning curve follows them."""

    name: str  # It is also the name of the data set.
    source: str
    experiments: tuple[Experiment, ...]
    usual_settings: Callable[[Experiment], Settings]
    checks_per_line: int  # How many evaluations pass between two lines of progress.

    @property
    def curve_number(self) -> int:
        return len(self.experiments) + 1

    def settings(self, experiment: Experiment) -> Settings:
        settings = self.usual_settings(experiment) | experiment.extras
        return settings | {"hidden": experiment.hidden, "learning_rate": experiment.learning_rate}

    def in_order(self, numbers: Sequence[int]) -> list[int]:
        """These numbers, or else all of them. Each experiment follows any that it refers to."""
        every_number = range(1, self.curve_number + 1)
        if not set(numbers) <= set(every_number):
            raise DensefitError(
                f"the experiments of {self.name} are numbered from 1 to {self.curve_number}"
            )
        return sorted(set(numbers or every_number))


def _mnist_settings(_: Experiment) -> Settings:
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


_MNIST_EXPERIMENTS = (
    Experiment(
        "Can gradient descent teach random weights to read digits?",
        hidden=(50,),
        learning_rate=4.0,
        published=0.951,
        extras={"activation": "sigmoid"},
    ),
)

_CIFAR10_EXPERIMENTS = (
    Experiment(
        "Softmax regression has one template for each class. Does that beat guessing?",
        hidden=(),
        learning_rate=3e-6,
        published=0.403,
    ),
    Experiment(
        "A hidden layer combines many templates. Does it beat softmax regression?",
        hidden=(50,),
        learning_rate=0.001,
        published=0.483,
        compared_with=1,
    ),
    Experiment(
        "Does it help to make the hidden layer ten times as wide?",
        hidden=(500,),
        learning_rate=0.002,
        published=0.503,
        compared_with=2,
    ),
    Experiment(
        "Do two narrow layers beat one?",
        hidden=(50, 50),
        learning_rate=0.015,
        published=0.516,
        compared_with=2,
    ),
    Experiment(
        "Do two wide layers beat one?",
        hidden=(500, 500),
        learning_rate=0.015,
        published=0.548,
        compared_with=3,
    ),
    Experiment(
        "Does a third layer help?",
        hidden=(500, 500, 500),
        learning_rate=0.06,
        published=0.549,
        compared_with=5,
    ),
    Experiment(
        "Does a fourth layer help?",
        hidden=(500, 500, 500, 500),
        learning_rate=0.12,
        published=0.509,
        compared_with=6,
    ),
    Experiment(
        "Dropout silences random units at each step. With longer training, does it help?",
        hidden=(500, 500),
        learning_rate=0.015,
        published=0.573,
        compared_with=5,
        extras={"dropout": 0.5},
    ),
    Experiment(
        "Do dropout and longer training help three layers?",
        hidden=(500, 500, 500),
        learning_rate=0.06,
        published=0.574,
        compared_with=6,
        extras={"dropout": 0.5},
    ),
    Experiment(
        "Do dropout and longer training help four layers?",
        hidden=(500, 500, 500, 500),
        learning_rate=0.1,
        published=0.533,
        compared_with=7,
        extras={"dropout": 0.5},
    ),
    Experiment(
        "An L2 penalty pulls every weight towards zero. Does a weak one add to dropout?",
        hidden=(500, 500),
        learning_rate=0.015,
        published=0.564,
        compared_with=8,
        extras={"dropout": 0.5, "l2": 0.02},
    ),
    Experiment(
        "Does a moderate L2 penalty add to dropout?",
        hidden=(500, 500),
        learning_rate=0.015,
        published=0.578,
        compared_with=8,
        extras={"dropout": 0.5, "l2": 0.06},
    ),
    Experiment(
        "Does a strong L2 penalty add to dropout?",
        hidden=(500, 500),
        learning_rate=0.015,
        published=0.513,
        compared_with=8,
        extras={"dropout": 0.5, "l2": 0.2},
    ),
    Experiment(
        "Shifts and rotations make new images from old. With longer training, do they help?",
        hidden=(500, 500, 500),
        learning_rate=0.06,
        published=0.582,
        compared_with=6,
        extras={"shift": 3, "rotation": 7},
    ),
)

MNIST = Tutorial(
    name="mnist",
    source='Chaobin Tang\'s "Understand and Build a Neural Network on Digit Recognition"',
    experiments=_MNIST_EXPERIMENTS,
    usual_settings=_mnist_settings,
    checks_per_line=5,
)
CIFAR10 = Tutorial(
    name="cifar10",
    source='"CIFAR 10 Classification Using Softmax And Neural Networks"',
    experiments=_CIFAR10_EXPERIMENTS,
    usual_settings=_cifar10_settings,
    checks_per_line=10,
)


def find_tutorial(name: str) -> Tutorial:
    for tutorial in (MNIST, CIFAR10):
        if tutorial.name == name.lower().replace("-", ""):
            return tutorial
    raise DensefitError(f"there is no tutorial {name!r}; choose mnist or cifar10")
