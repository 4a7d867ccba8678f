import numpy as np
import pytest

from densefit.net import SGD, AdamW, Network


@pytest.mark.parametrize("name", ["sgd", "momentum", "adamw"])
def test_matches_pytorch(torch, name):
    network, random = Network.create((3, 4, 2)), np.random.default_rng(0)
    count = network.architecture.weight_count
    weights, biases = (torch.tensor(part) for part in np.split(network.parameters, [count]))
    if name == "adamw":
        ours = AdamW(0.8, 0.95, weight_decay=0.3)
        groups = [
            {"params": [weights], "weight_decay": 0.3},
            {"params": [biases], "weight_decay": 0},
        ]
        theirs = torch.optim.AdamW(groups, lr=0.1, betas=(0.8, 0.95))
    else:
        ours = SGD(0.9 * (name == "momentum"))
        theirs = torch.optim.SGD([weights, biases], lr=0.1, momentum=ours.momentum)
    state = ours.start(network)
    for step in range(1, 6):
        network.gradient[:] = random.normal(size=network.gradient.size)
        weights.grad, biases.grad = (
            torch.tensor(part) for part in np.split(network.gradient, [count])
        )
        ours.update(network, state, 0.1, step)
        theirs.step()
    np.testing.assert_allclose(network.parameters, torch.cat([weights, biases]), atol=1e-12)
