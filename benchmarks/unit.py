"""E, the unit of time: one epoch of scikit-learn's MLP over CIFAR-10."""

import time
from typing import NamedTuple

import numpy as np
from sklearn.neural_network import MLPClassifier

from densefit.data.sources import load_dataset


class Baseline(NamedTuple):
    unit: float  # The median epoch's seconds.
    curve: list[tuple[float, float]]  # Seconds so far and test accuracy, after each epoch.


def scikit_learn_epochs(epochs: int = 3) -> Baseline:
    data = load_dataset("cifar10")
    train, test = (
        (part.inputs.reshape(-1, 3072) - np.float32(120)) / np.float32(64)
        for part in (data.train, data.test)
    )
    classifier = MLPClassifier((500, 500, 500), batch_size=200, random_state=0)
    seconds, accuracies, classes = [], [], np.unique(data.train.labels)
    for _ in range(epochs):
        start = time.perf_counter()
        classifier.partial_fit(train, data.train.labels, classes=classes)
        seconds.append(time.perf_counter() - start)
        accuracies.append(classifier.score(test, data.test.labels))
    return Baseline(float(np.median(seconds)), list(zip(np.cumsum(seconds).tolist(), accuracies)))
