"""Folding: simplifying a trained network's blocks, so that they predict the same with less work."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from densefit.net.blocks import Block, Dense, Owned
from densefit.net.layers import NORM_EPSILON


class Trained(NamedTuple):
    """A block with the values of its parameters, as prediction and export use it."""

    block: Block
    weights: np.ndarray
    biases: np.ndarray
    gains: np.ndarray
    table: np.ndarray
    statistics: np.ndarray


@runtime_checkable
class Foldable(Protocol):
    """A block other than `Dense` is folded only if it has this method."""

    def fold(self, trained: Trained, following: list[Trained]) -> list[Trained]:
        """Return blocks that predict the same as this one and those after it, with less work.

        The `following` blocks are already folded. A block may simplify itself, or multiply itself
        into the next one and drop out of the list. It must not change any array in place. If it
        changes its own values, it must return a new block object with them, because
        `Network.folded` takes a list of the same objects to mean that nothing changed.
        """


def fold_blocks(blocks: Sequence[Block], parameters: Sequence[Owned]) -> list[Trained]:
    """Fold a network's blocks, from the last to the first."""
    folded: list[Trained] = []
    for block, owned in zip(blocks[::-1], parameters[::-1]):
        trained = Trained(
            block,
            owned.weights.value,
            owned.biases.value,
            owned.gains.value,
            owned.table.value,
            owned.statistics,
        )
        # A subclass of `Dense` may use its gains for something else.
        if type(block) is Dense:
            folded = [_without_batch_norm(block, trained), *folded]
        elif isinstance(block, Foldable):
            folded = block.fold(trained, folded)
        else:
            folded = [trained, *folded]
    return folded


def _without_batch_norm(block: Dense, trained: Trained) -> Trained:
    """In prediction, batch normalisation is a fixed scale and shift, which W and b absorb."""
    if not block.batch_norm:
        return trained
    mean, variance = trained.statistics
    scale = trained.gains / (variance + NORM_EPSILON) ** 0.5
    return trained._replace(
        block=replace(block, batch_norm=False),
        weights=trained.weights * scale[:, None],
        biases=trained.biases - scale * mean,
        gains=trained.gains[:0],
        table=trained.table * scale,
    )
