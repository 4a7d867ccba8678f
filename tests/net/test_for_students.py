"""`densefit.net` as a student uses it: its layers, its printed shape, and mistaken labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from densefit import DensefitError
from densefit.net import (
    Activation,
    Architecture,
    Bias,
    BinaryCrossEntropy,
    Block,
    CrossEntropy,
    Dense,
    Linear,
    Loss,
    Mode,
    Network,
    Parameter,
    Poisson,
    Quantile,
    Relu,
    SquaredError,
    Tanh,
    check_gradients,
)

INPUTS = np.random.default_rng(0).normal(size=(4, 2))
CLASSES = np.array([0, 2, 1, 1])


def test_layers_by_hand_give_the_gradient_of_a_network():
    network = Network.create([2, 5, 3], activation="tanh")
    first, last = (Parameter.of(network.weight_matrix(index).copy()) for index in range(2))
    layers = [Linear(first), Bias(Parameter.of(np.zeros(5))), Activation(Tanh()), Linear(last)]
    values, steps = INPUTS, []
    for layer in layers:
        values, step = layer.forward(values, Mode())
        steps.append(step)
    network.backward(steps, CrossEntropy()(values, CLASSES)[1])

    network.backpropagate(INPUTS, CLASSES)
    np.testing.assert_allclose(first.gradient, network.weights[0].gradient)
    np.testing.assert_allclose(last.gradient, network.weights[1].gradient)


def test_a_network_prints_as_its_shape():
    class Mine(Block):
        pass

    assert (
        repr(Network.create([784, 50, 10])) == "Network(784 -> 50 (relu) -> 10, 39,760 parameters)"
    )
    network = Network.create([2, 4, 3], activation="tanh", batch_norm=True, dropout=[0.5])
    assert repr(network.architecture) == "2 -> 4 (batch norm, tanh, dropout 0.5) -> 3"
    assert repr(network.layers[0]) == "Linear(weights=Parameter(shape=(4, 2)))"
    assert repr(Architecture(2, [Mine(), Dense(3)])) == "2 -> 2 (Mine) -> 3"


@pytest.mark.parametrize(
    "labels",
    [CLASSES, CLASSES.tolist(), CLASSES * 1.0, CLASSES.astype(object), pd.Series(CLASSES)],
    ids=["array", "list", "floats", "objects", "series"],
)
def test_class_numbers_may_come_in_any_form(labels):
    network = Network.create([2, 3])
    odds = np.exp(network.scores(INPUTS))
    expected = log_loss(CLASSES, odds / odds.sum(axis=1, keepdims=True))
    assert network.backpropagate(INPUTS, labels) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "outputs", "labels", "message"),
    [
        (CrossEntropy(), 3, np.array(["a", "b", "c", "a"]), "must be numbers"),
        (CrossEntropy(), 3, pd.Series(["0", "1", "2", "0"]), "must be numbers"),
        (CrossEntropy(), 3, [0, 1, None, 0], "must be numbers"),
        (CrossEntropy(), 3, [1, 2, 3, 1], "from 0 to 2, but one is 3"),
        (CrossEntropy("sigmoid"), 3, [0, 1, -1, 1], "but one is -1"),
        (CrossEntropy(), 3, [0, 1, 0.5, 1], "but one is 0.5"),
        (CrossEntropy(), 3, [0, 1, np.nan, 1], "NaN"),
        (CrossEntropy(), 3, [0], "there are 4 rows"),
        (CrossEntropy(), 3, 0, "there are 4 rows"),
        (CrossEntropy(), 3, CLASSES[:, None], "ravel"),
        (CrossEntropy(), 3, np.eye(3)[CLASSES], "argmax"),
        (CrossEntropy(), 1, [0, 1, 1, 0], "an output for each class"),
        (SquaredError(), 1, [0.1, 0.2, 0.3, 0.4], "makes a column"),
        (SquaredError(), 1, [[0], [1], [np.inf], [1]], "finite"),
        (SquaredError(), 1, np.full((4, 1), np.nan), "NaN"),
        (SquaredError(), 2, [[0, 1], [1], [0, 1], [1, 1]], "same number"),
        (Quantile(0.9), 3, CLASSES[:, None], r"shape \(4, 3\)"),
        (BinaryCrossEntropy(), 1, CLASSES[:, None], "from 0 to 1, but one is 2"),
        (Poisson(), 1, CLASSES[:, None] - 1, "but one is -1"),
        (Loss(), 3, ["a", "b", "c", "a"], "must be numbers"),
    ],
)
def test_labels_that_cannot_be_used_are_refused(loss, outputs, labels, message):
    network = Network.create([2, outputs])
    with pytest.raises(DensefitError, match=message):
        loss(network.scores(INPUTS), labels)
    with pytest.raises(DensefitError, match=message):
        network.backpropagate(INPUTS, labels, loss)
    with pytest.raises(DensefitError, match=message):
        check_gradients(network, INPUTS, labels, loss)


def test_tensors_are_checked_too(torch):
    outputs = torch.zeros((4, 3))
    value, _ = CrossEntropy()(outputs, torch.tensor(CLASSES))
    assert float(value) == pytest.approx(np.log(3))
    with pytest.raises(DensefitError, match="but one is 3"):
        CrossEntropy()(outputs, torch.tensor(CLASSES + 1))


def test_right_gradients_pass_the_check_in_a_new_network_whose_relus_lie_on_their_corner():
    network = Network.create([2, 4, 4, 2])
    points = np.random.default_rng(0).normal(size=(200, 2))
    assert max(check_gradients(network, points, (points[:, 0] > 0).astype(int))) < 1e-6


def test_a_layer_cannot_be_swapped_behind_the_back_of_the_gradient_check():
    network = Network.create([2, 4, 2])
    with pytest.raises(TypeError):
        network.layers[2] = network.layers[0]


def test_one_dropout_rate_holds_for_every_hidden_layer():
    assert str(Network.create([2, 4, 4, 2], dropout=0.2)).count("dropout 0.2") == 2


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        (lambda: Network.create([2, 4, 2], activation="leaky_relu"), "choose from .*tanh"),
        (lambda: Network.create([2, 4, 2], activation=Relu), r"such as Relu\(\)"),
        (lambda: Dense(4, "relu"), r"such as Relu\(\)"),
    ],
)
def test_natural_mistakes_get_a_hint(mistake, hint):
    with pytest.raises(DensefitError, match=hint):
        mistake()
