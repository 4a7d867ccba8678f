"""The networks that a model hands out, which refuse inputs that were not meant for them."""

import numpy as np

from densefit.features.encoded import Encoded, EncodedArray
from densefit.net import Mode, Network
from densefit.net.embeddings import Mixed
from densefit.net.layers import Backward
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError


class MemberNetwork(Network):
    """A network of a trained model. Its inputs are its own features, such as scaled numbers."""

    def scores(self, inputs: Array) -> Array:
        return super().scores(self._checked(inputs))

    def _forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        return super()._forward(self._checked(inputs), mode)

    def _checked(self, inputs: Array) -> Array:
        """Encoded rows can have the right width by chance, and would then give wrong scores."""
        dense = inputs.dense if isinstance(inputs, Mixed) else inputs
        width = self.architecture.sizes[0]
        if isinstance(dense, Encoded | EncodedArray) or np.shape(dense)[1:] != (width,):
            raise DensefitError(
                f"this network takes its own {width:,} features, which model.network_inputs(X) "
                "gives; rows from model.encode(X) go to model.scores"
            )
        return inputs
