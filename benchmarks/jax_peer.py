"""JAX as its users would write it for speed: a whole epoch in one jitted scan."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def plain_epoch(
    inputs: np.ndarray, labels: np.ndarray, sizes: Sequence[int], batch_size: int
) -> Callable[[], object]:
    random = np.random.default_rng(0)
    layers = [
        (jnp.array(random.normal(0, (2 / fan_in) ** 0.5, (fan_in, units))), jnp.zeros(units))
        for fan_in, units in pairwise(sizes)
    ]
    state = (
        layers,
        jax.tree.map(jnp.zeros_like, layers),
        jax.tree.map(jnp.zeros_like, layers),
        jnp.zeros(()),
    )
    data = jnp.array(inputs), jnp.array(labels)

    def epoch() -> None:
        nonlocal state
        order = random.permutation(len(labels)).reshape(-1, batch_size)
        state = jax.block_until_ready(_epoch(state, *data, order))

    return epoch


def _loss(layers: Any, values: jax.Array, labels: jax.Array) -> jax.Array:
    for weights, biases in layers[:-1]:
        values = jax.nn.relu(values @ weights + biases)
    logs = jax.nn.log_softmax(values @ layers[-1][0] + layers[-1][1])
    return -jnp.take_along_axis(logs, labels[:, None], axis=1).mean()


@partial(jax.jit, donate_argnums=0)
def _epoch(state: Any, inputs: jax.Array, labels: jax.Array, order: jax.Array) -> Any:
    def adam_step(state: Any, rows: jax.Array) -> tuple[Any, None]:
        layers, means, squares, step = state
        gradient, step = jax.grad(_loss)(layers, inputs[rows], labels[rows]), step + 1
        means = jax.tree.map(lambda mean, g: 0.9 * mean + 0.1 * g, means, gradient)
        squares = jax.tree.map(lambda square, g: 0.999 * square + 0.001 * g * g, squares, gradient)
        rate = 0.001 * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        layers = jax.tree.map(
            lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-8), layers, means, squares
        )
        return (layers, means, squares, step), None

    return jax.lax.scan(adam_step, state, order)[0]
