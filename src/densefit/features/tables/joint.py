"""Several members' expansions, worked out at once. For one row, the cost is in the calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.features.base import Features
from densefit.features.standard import Standardised
from densefit.features.tables.expansion import Expansion, Lines


@dataclass(frozen=True)
class Joint:
    expansion: Expansion  # Of a row that is repeated for each member.
    places: list[np.ndarray]  # Of each member's features.

    @classmethod
    def of(cls, features: Sequence[Features]) -> Self | None:
        """None unless all are dense expansions of one style."""
        parts = [
            each for each in features if isinstance(each, Expansion) and not each.sparse_features
        ]
        if len(parts) < len(features) or len({each.clips for each in parts}) > 1:
            return None
        starts = parts[0].standardised.width * np.arange(len(parts))
        kinds = zip(
            *((each.numbers, each.piecewise_linear, each.flags, each.waves) for each in parts)
        )
        numbers, piecewise_linear, flags, waves = (_joined(kind, starts) for kind in kinds)
        gaps = np.concatenate([each.gaps + start for each, start in zip(parts, starts)])
        columns = [numbers.columns, piecewise_linear.columns, flags.columns, waves.columns, gaps]
        owners = np.concatenate(columns) // parts[0].standardised.width
        places = [np.flatnonzero(owners == member) for member in range(len(parts))]
        gains = np.empty((len(owners), 1), np.float32)
        for each, own in zip(parts, places):
            gains[own] = each.gains
        standardised = Standardised(
            np.concatenate([each.standardised.centres for each in parts]),
            np.concatenate([each.standardised.scales for each in parts]),
        )
        lines = numbers, piecewise_linear, flags, waves
        return cls(Expansion(standardised, parts[0].clips, *lines, gaps, gains), places)

    def __call__(self, rows: np.ndarray) -> list[np.ndarray]:
        features = self.expansion.dense(np.concatenate([rows] * len(self.places), axis=1))
        return [features.take(own, axis=1) for own in self.places]


def _joined(lines: Sequence[Lines], starts: np.ndarray) -> Lines:
    return Lines(
        np.concatenate([each.columns + start for each, start in zip(lines, starts)]),
        np.concatenate([each.origins for each in lines]),
        np.concatenate([each.slopes for each in lines]),
    )
