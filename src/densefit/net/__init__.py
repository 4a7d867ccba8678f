"""A network and its backpropagation, written to be read.

Read its files in this order:

1. `layers.py` has the layers, each with its forward rule above its derivative.
2. `activations.py` has the nonlinear functions and their slopes.
3. `losses.py` measures how wrong the outputs are, which gives the first gradient.
4. `network.py` runs the layers forwards, and then the backward loop.
5. `gradient_check.py` tests that gradient against finite differences.
6. `optimisers.py` moves the parameters against it.

The symbols are the same throughout. x is a layer's inputs, y its outputs, t the targets and L the
loss. A d before a name is the gradient of L with respect to it, so dW is dL/dW.

This is a whole training loop, for 4 inputs and 3 classes:

```python
from densefit.net import AdamW, Network

network = Network.create([4, 16, 3])
optimiser = AdamW()
state = optimiser.start(network)
for step in range(1, 201):
    loss = network.backpropagate(inputs, labels)
    optimiser.update(network, state, rate=0.01, step=step)
print(network.scores(inputs).argmax(axis=1))
```

To see how `Network.create` builds the layers, go on to `blocks.py` and `initialisers.py`. The other
files serve the rest of densefit, whose engines are all tested against this code.
"""

from densefit.net.activations import ACTIVATIONS, ActivationFunction, Relu, Sigmoid, Tanh
from densefit.net.architecture import Architecture
from densefit.net.blocks import Block, Dense, Owned, Shape
from densefit.net.gates import Gated
from densefit.net.gradient_check import GradientErrors, check_gradients
from densefit.net.initialisers import LayerShape
from densefit.net.layers import Activation, BatchNorm, Bias, Dropout, Layer, Linear, Mode, Parameter
from densefit.net.losses import (
    AbsoluteError,
    BinaryCrossEntropy,
    CrossEntropy,
    Loss,
    Poisson,
    Quantile,
    SquaredError,
)
from densefit.net.muon import Muon
from densefit.net.network import Network
from densefit.net.optimisers import SGD, AdamW

# The manual has always called it this, so programs may use either name.
Curve = ActivationFunction

__all__ = [
    "ACTIVATIONS",
    "SGD",
    "AbsoluteError",
    "Activation",
    "ActivationFunction",
    "AdamW",
    "Architecture",
    "BatchNorm",
    "Bias",
    "BinaryCrossEntropy",
    "Block",
    "CrossEntropy",
    "Curve",
    "Dense",
    "Dropout",
    "Gated",
    "GradientErrors",
    "Layer",
    "LayerShape",
    "Linear",
    "Loss",
    "Mode",
    "Muon",
    "Network",
    "Owned",
    "Parameter",
    "Poisson",
    "Quantile",
    "Relu",
    "Shape",
    "Sigmoid",
    "SquaredError",
    "Tanh",
    "check_gradients",
]
