"""Backpropagation against two oracles: central differences and PyTorch's autograd."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize

from densefit.net import ACTIVATIONS, CrossEntropy, Network, activations, check_gradients
from densefit.net.tiles import grid_positions, wire_tiles

CASES = list(itertools.product(ACTIVATIONS, ["softmax", "sigmoid"], [False, True], [False, True]))
L2, SMOOTHING, DROPOUT = 0.03, 0.1, (0.2, 0.4)


def example(activation, batch_norm, tiled):
    random = np.random.default_rng(0)
    sources = wire_tiles(grid_positions(3, 3), (12, 8), (2, 2), (5, 7)) if tiled else ()
    network = Network.create(
        (9, 12, 8, 3),
        activation=activation,
        batch_norm=batch_norm,
        dropout=DROPOUT,
        sources=sources,
    )
    network.parameters += random.normal(0, 0.2, network.parameters.size)
    return (
        network,
        random.normal(size=(7, 9)),
        random.integers(3, size=7),
        random.uniform(0.5, 1.5, 7),
    )


@pytest.mark.parametrize(("activation", "output", "batch_norm", "tiled"), CASES)
def test_matches_central_differences(activation, output, batch_norm, tiled):
    network, inputs, labels, weights = example(activation, batch_norm, tiled)
    errors = check_gradients(
        network,
        inputs,
        labels,
        CrossEntropy(output, SMOOTHING),
        weights=weights,
        l2=L2,
        samples=300,
    )
    assert max(errors) < 1e-7


@pytest.mark.parametrize(("activation", "output", "batch_norm", "tiled"), CASES)
def test_matches_autograd(torch, activation, output, batch_norm, tiled):
    network, inputs, labels, weights = example(activation, batch_norm, tiled)
    functional, architecture = torch.nn.functional, network.architecture
    flat, start = (torch.tensor(each, requires_grad=True) for each in (network.parameters, inputs))
    values, masks = start, np.random.default_rng(0)
    for index, (place, shape) in enumerate(zip(architecture.placements, architecture.shapes)):
        is_output = index == 2
        matrix = flat[place.weights].reshape(shape.outputs, -1)
        if tiled and not is_output:
            columns = torch.tensor(architecture.blocks[index].sources).repeat_interleave(
                shape.outputs // 4, 0
            )
            matrix = flat.new_zeros(shape.outputs, architecture.sizes[index]).scatter(
                1, columns, matrix
            )
        values = values @ matrix.T
        if batch_norm and not is_output:
            values = functional.batch_norm(values, None, None, flat[place.gains], training=True)
        values = values + flat[place.biases]
        if not is_output:
            options = {"approximate": "tanh"} if activation == "gelu" else {}
            kept = torch.tensor(masks.random(values.shape) >= DROPOUT[index])
            values = (
                getattr(torch if activation == "abs" else functional, activation)(values, **options)
                * kept
                / (1 - DROPOUT[index])
            )
    if output == "softmax":
        losses = functional.cross_entropy(
            values, torch.tensor(labels), reduction="none", label_smoothing=SMOOTHING
        )
    else:
        targets = torch.tensor(np.eye(3)[labels] * (1 - SMOOTHING) + SMOOTHING / 3)
        losses = functional.binary_cross_entropy_with_logits(values, targets, reduction="none").sum(
            1
        )
    cost = (losses * torch.tensor(weights)).mean() + L2 / 2 * (
        flat[: architecture.weight_count] ** 2
    ).sum()
    cost.backward()

    loss = CrossEntropy(output, SMOOTHING)
    value, gradient = network.objective(inputs, labels, loss, weights=weights, l2=L2)(
        network.parameters
    )
    scores, backward = network.forward(inputs, training=True, random=np.random.default_rng(0))
    assert value == pytest.approx(cost.item(), rel=1e-12)
    np.testing.assert_allclose(gradient, flat.grad, atol=1e-12)
    np.testing.assert_allclose(backward(loss(scores, labels, weights)[1]), start.grad, atol=1e-12)


def test_the_check_catches_a_wrong_derivative():
    class Mistaken(activations.Tanh):
        slope = activations.Sigmoid.slope

    network, inputs, labels, _ = example(Mistaken(), False, False)
    assert min(check_gradients(network, inputs, labels)) > 1e-2


def test_scipy_drives_the_flat_vector():
    inputs, labels = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), np.array([0, 1, 1, 0])
    network = Network.create((2, 6, 2), activation="tanh")
    result = minimize(network.objective(inputs, labels), network.parameters.copy(), jac=True)
    network.parameters[:] = result.x
    assert network.scores(inputs).argmax(axis=1).tolist() == [0, 1, 1, 0]


def test_a_tiled_network_is_a_dense_one_with_zeros():
    tiled, inputs, _, _ = example("relu", False, True)
    dense = Network.create(tiled.architecture.sizes)
    for index, weights in enumerate(dense.weights):
        weights.value[:] = tiled.weight_matrix(index)
    dense.parameters[dense.architecture.weight_count :] = tiled.parameters[
        tiled.architecture.weight_count :
    ]
    np.testing.assert_allclose(dense.scores(inputs), tiled.scores(inputs))
