"""The gated first block for tables, which learns which of its inputs matter.

Decision trees ignore useless columns and find sharp thresholds. A plain network does neither well.
This block gives each input a gate that starts shut, and reads each number through many narrow bins.
It exists only during training: `Gated.fold` then turns it into an ordinary `Dense` block.

A binned column has a *knot* at each bin edge. It arrives as two sparse inputs, which interpolate
between the embeddings of the knots on either side of its value. A knot's embedding is not learnt
directly, but is the cumulative sum of an increment for each knot up to it. That is the same as a
piecewise-linear encoding (Gorishniy et al. 2022), but costs two lookups for any number of bins.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.net import layers
from densefit.net.activations import ActivationFunction
from densefit.net.blocks import Block, Dense, Owned, Shape
from densefit.net.embeddings import Embeddings
from densefit.net.folding import Trained
from densefit.net.layers import Backward, Layer, Mode, Parameter
from densefit.support.arrays import Array, namespace

_WEIGHT_DEVIATION = 0.1
# AdamW moves all parameters at about one pace, whatever their size. Gates and factors should move
# faster than weights, so each is stored smaller than the value it stands for, by its own pace.
_FACTOR_PACE = 5.0


@dataclass(frozen=True, eq=False)
class Gated(Block):
    """A fully connected layer whose weights are products: V = gate * factor * W.

    Each dense input and each knot has one gate, which an L1 penalty pulls towards zero. Each weight
    may also have a factor of its own, whose decay leaves every unit reading only a few inputs.
    """

    units: int
    activation: ActivationFunction | None = None
    dropout: float = 0.0
    # The sparse inputs are first these ordinary ones, which have no gates, and then the knots.
    embeddings: int = 0
    knots: tuple[int, ...] = ()  # How many each binned column has.
    gate_penalty: float = 0.0
    factor_decay: float = 0.0  # At 0 there are no factors.
    gate_pace: float = 2.0

    @property
    def pace(self) -> float:
        """The constant that turns the product of the stored parameters into V."""
        return self.gate_pace * (_FACTOR_PACE if self.factor_decay else 1)

    def shape(self, inputs: int) -> Shape:
        """W has a row for each input, as an embedding table does. Gains are gates, then factors."""
        rows = inputs + sum(self.knots)
        factors = rows * self.units if self.factor_decay else 0
        return Shape(
            outputs=self.units,
            weights=(rows, self.units),
            biases=self.units,
            gains=rows + factors,
            embeddings=self.embeddings,
        )

    def initialise(self, owned: Owned, random: np.random.Generator) -> None:
        gates, factors = self.gates_and_factors(owned.gains.value, len(owned.weights.value))
        gates[...] = 0
        if factors is not None:
            factors[...] = 1 / _FACTOR_PACE
        owned.weights.value[...] = random.normal(0, _WEIGHT_DEVIATION, owned.weights.value.shape)
        if self.activation:  # With every gate shut, a ReLU unit without a bias would never wake.
            owned.biases.value[...] = random.uniform(-0.1, 0.3, self.units)

    def layers(self, owned: Owned) -> list[Layer]:
        stack: list[Layer] = [_GatedSums(self, owned), layers.Bias(owned.biases)]
        if self.activation:
            stack.append(layers.Activation(self.activation))
        if self.dropout:
            stack.append(layers.Dropout(self.dropout))
        return stack

    def shrink(self, owned: Owned, rate: float) -> None:
        gates, factors = self.gates_and_factors(owned.gains.value, len(owned.weights.value))
        gates -= gates.clip(-rate * self.gate_penalty, rate * self.gate_penalty)
        if factors is not None:
            factors *= 1 - rate * self.factor_decay

    def bound(self, lows: Owned, highs: Owned, no_less: np.ndarray, no_more: np.ndarray) -> None:
        dense_inputs = no_less.shape[1]
        lows.weights.value[:dense_inputs][no_less.T] = 0
        highs.weights.value[:dense_inputs][no_more.T] = 0
        bounded = np.flatnonzero((no_less | no_more).any(axis=0))
        gates, factors = self.gates_and_factors(lows.gains.value, len(lows.weights.value))
        gates[bounded] = 0
        if factors is not None:
            factors[bounded] = 0

    def fold(self, trained: Trained, following: list[Trained]) -> list[Trained]:
        weights, knots = self.products(trained.weights, trained.gains)
        table = np.concatenate([trained.table, knots])
        block = Dense(self.units, self.activation, dropout=self.dropout, embeddings=len(table))
        folded = trained._replace(
            block=block, weights=weights, gains=trained.gains[:0], table=table
        )
        return [folded, *following]

    def weight_matrix(self, owned: Owned) -> np.ndarray:
        weights, knots = self.products(owned.weights.value, owned.gains.value)
        return np.hstack([weights, owned.table.value.T, knots.T])

    def gates_and_factors(self, gains: Array, rows: int) -> tuple[Array, Array | None]:
        """Views into the gains or their gradient, shaped so that they broadcast against W."""
        gates = gains[:rows, None]
        if not self.factor_decay:
            return gates, None
        return gates, gains[rows:].reshape(rows, self.units)

    def products(self, weights: Array, gains: Array) -> tuple[Array, Array]:
        """The dense inputs' weights, with a row for each unit, and the knots' embeddings."""
        gates, factors = self.gates_and_factors(gains, len(weights))
        products = _times(self.pace * gates, factors) * weights
        dense_inputs = len(weights) - sum(self.knots)
        cumulative = namespace(weights).cumulative_sum(products[dense_inputs:], axis=0)
        return products[:dense_inputs].T, self.centred(cumulative)

    def centred(self, by_knot: Array) -> Array:
        """Subtract each column's mean over its knots.

        A change to one bin then leaves the mean of the sums alone, and need not be undone by the
        bias. It also cancels what a cumulative sum carries over from the columns before.
        """
        xp = namespace(by_knot)
        members = xp.asarray(self._membership, dtype=by_knot.dtype, device=by_knot.device)
        means = members.T @ by_knot / xp.sum(members, axis=0)[:, None]
        return by_knot - members @ means

    @cached_property
    def _membership(self) -> np.ndarray:
        """A row for each knot, with a 1 under the column that it belongs to."""
        columns = np.eye(len(self.knots), dtype=np.float32)
        return np.repeat(columns, np.array(self.knots, np.intp), axis=0)


@dataclass
class _GatedSums:
    """The weighted sums of a dense layer, whose weights and embeddings are worked out from V.

    V  = g * F * W
    dW = dV * g * F
    dF = dV * g * W
    dg = sum(dV * F * W), over the units
    """

    block: Gated
    owned: Owned

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        block, weights, gains = self.block, self.owned.weights, self.owned.gains
        categories = self.owned.table
        xp = namespace(weights.value)
        rows = len(weights.value)
        matrix, knots = block.products(weights.value, gains.value)
        embeddings = xp.concat([categories.value, knots])
        dense = Parameter.of(matrix)
        table = Parameter.of(embeddings)
        sums: Layer = layers.Linear(dense)
        if len(embeddings):
            sums = Embeddings(sums, table)
        outputs, sums_backward = sums.forward(inputs, mode)

        def backward(gradient: Array) -> Array:
            input_gradient = sums_backward(gradient)
            categories.gradient[...] = table.gradient[: block.embeddings]
            # An increment reaches its own knot and all later ones, so this sum runs backwards.
            by_knot = xp.flip(block.centred(table.gradient[block.embeddings :]), axis=0)
            increments = xp.flip(xp.cumulative_sum(by_knot, axis=0), axis=0)
            products = block.pace * xp.concat([dense.gradient.T, increments])

            gates, factors = block.gates_and_factors(gains.value, rows)
            gate_gradient, factor_gradient = block.gates_and_factors(gains.gradient, rows)
            weights.gradient[...] = _times(products * gates, factors)
            by_weight = _times(products, factors) * weights.value
            gate_gradient[...] = xp.sum(by_weight, axis=1, keepdims=True)
            if factor_gradient is not None:
                factor_gradient[...] = products * gates * weights.value
            return input_gradient

        return outputs, backward


def _times(values: Array, factors: Array | None) -> Array:
    return values if factors is None else values * factors
