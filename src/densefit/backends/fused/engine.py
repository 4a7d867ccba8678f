"""Hands runs of batches to the kernels."""

from typing import Any

import numpy as np

from densefit.backends.engine import Batches, Engine, StepRule
from densefit.backends.fused.gathering import gather_standardised
from densefit.backends.fused.resampling import resample_images
from densefit.backends.fused.step import run_steps
from densefit.backends.fused.workspace import aligned_zeros, allocate
from densefit.features.augmentation import Moves
from densefit.features.standard import Standardised
from densefit.model.scorer import Features
from densefit.net.network import NetworkState
from densefit.support.team import Team

# Weight uses in a step below which another thread costs more than it saves.
_WORK_PER_THREAD = 280_000
_GATHERED_TYPES = (np.uint8, np.float32, np.float64)


class FusedEngine(Engine):
    def __init__(self, state: NetworkState, rule: StepRule, team: Team) -> None:
        parameters = aligned_zeros(len(state.parameters))
        parameters[:] = state.parameters
        super().__init__(NetworkState(state.architecture, parameters, state.statistics), rule, team)
        work = state.architecture.weight_count * rule.batch_size
        members = int(np.clip(work // _WORK_PER_THREAD, 1, min(team.size, rule.batch_size)))
        self.space = allocate(self.network, self.optimiser_state, rule, members)

    def empty(self, count: int) -> np.ndarray:
        return aligned_zeros(count)

    def resample(self, images: np.ndarray, moves: Moves) -> np.ndarray:
        count, height, width, channels = images.shape
        planes = np.empty((channels, count, height, width), np.float32)
        resample_images(_exactly(images, np.uint8), *moves, planes)
        return planes.transpose(1, 2, 3, 0)

    def fill_features(
        self, out: np.ndarray, features: Features, rows: Any, chosen: np.ndarray
    ) -> None:
        is_plain = isinstance(rows, np.ndarray) and rows.flags.c_contiguous
        if isinstance(features, Standardised) and is_plain and rows.dtype in _GATHERED_TYPES:
            flat = np.asarray(rows).reshape(len(rows), -1)
            gather_standardised(flat, chosen, features.centres, features.scales, out)
        else:
            super().fill_features(out, features, rows, chosen)

    def train(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> np.ndarray:
        space, by_feature = self.space, batches.inputs.flags.f_contiguous
        # Any other type or layout would be compiled afresh.
        inputs = _exactly(batches.inputs.T if by_feature else batches.inputs, np.float32)
        targets = _exactly(batches.labels, np.int64), _exactly(batches.weights, np.float32)
        arguments = (inputs, by_feature, *targets, _exactly(rates, np.float32), steps_done, seed)
        records = np.zeros((space.members, len(rates), 1 + len(space.layers)), np.float32)
        self.team.together(
            lambda member: run_steps(space, member, *arguments, records[member]), space.members
        )
        return records.sum(axis=0)


def _exactly(array: np.ndarray, dtype: type) -> np.ndarray:
    return np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])
