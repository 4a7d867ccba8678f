"""The network and its backpropagation, written once for NumPy and PyTorch arrays."""

from densefit.net.activations import ACTIVATIONS
from densefit.net.architecture import Architecture, LayerShape
from densefit.net.gradient_check import GradientErrors, check_gradients
from densefit.net.layers import Mode
from densefit.net.losses import CrossEntropy
from densefit.net.network import Network
from densefit.net.optimisers import SGD, AdamW

__all__ = [
    "ACTIVATIONS",
    "SGD",
    "AdamW",
    "Architecture",
    "CrossEntropy",
    "GradientErrors",
    "LayerShape",
    "Mode",
    "Network",
    "check_gradients",
]
