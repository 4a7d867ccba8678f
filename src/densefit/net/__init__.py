"""The network and its backpropagation, written once for NumPy arrays and PyTorch tensors.

This is the specification that every engine is tested against. Read `layers.py`, `blocks.py` and
`network.py` in that order.

```python
from densefit.net import AdamW, Network

network, optimiser = Network.create([4, 16, 3]), AdamW()
state = optimiser.start(network)
for step in range(1, 201):
    loss = network.backpropagate(X, y)
    optimiser.update(network, state, rate=0.01, step=step)
print(network.scores(X).argmax(axis=1))
```
"""

from densefit.net.activations import ACTIVATIONS, ActivationFunction
from densefit.net.architecture import Architecture
from densefit.net.blocks import Block, Dense, Owned, Shape
from densefit.net.gates import Gated
from densefit.net.gradient_check import GradientErrors, check_gradients
from densefit.net.initialisers import LayerShape
from densefit.net.layers import Mode
from densefit.net.losses import (
    AbsoluteError,
    BinaryCrossEntropy,
    CrossEntropy,
    Loss,
    Poisson,
    Quantile,
    SquaredError,
)
from densefit.net.network import Network
from densefit.net.optimisers import SGD, AdamW, Muon

# The manual has always called it this, so programs may use either name.
Curve = ActivationFunction

__all__ = [
    "ACTIVATIONS",
    "SGD",
    "AbsoluteError",
    "ActivationFunction",
    "AdamW",
    "Architecture",
    "BinaryCrossEntropy",
    "Block",
    "CrossEntropy",
    "Curve",
    "Dense",
    "Gated",
    "GradientErrors",
    "LayerShape",
    "Loss",
    "Mode",
    "Muon",
    "Network",
    "Owned",
    "Poisson",
    "Quantile",
    "Shape",
    "SquaredError",
    "check_gradients",
]
