"""What a model's file says about its training: the settings, the scores and the importances.

Prediction needs none of it. The file is meant to be shared, so this holds nothing that tells where
the data is, and no text from the verdict or the notices, which may quote a row.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from densefit.model.migrations.settings import upgraded_settings
from densefit.model.settings.config import Config, as_dict
from densefit.support.archive import Content

# These say where the data or an encoder is, and may hold a path, a password or a person's name.
PRIVATE_SETTINGS = ("query", "sheet", "encoder")
SCORED_PARTS = ("train", "validation", "test")
_BYTES = 3000
_BYTES_PER_COLUMN = 8


class TrainingSummary(msgspec.Struct, frozen=True, omit_defaults=True):
    """Files of formats 1 and 2 have an empty one."""

    settings: Content | None = None
    scores: dict[str, Content | None] = {}
    importances: np.ndarray | None = None  # One for each of the schema's columns.

    @classmethod
    def of(
        cls,
        config: Config | None,
        metrics: Content,
        importances: Mapping[str, float] | None,
        columns: Sequence[str],
    ) -> Self:
        settings = None
        if config:
            settings = as_dict(config)
            for name in PRIVATE_SETTINGS:
                settings.pop(name, None)
        scores = {part: metrics[part] for part in SCORED_PARTS if part in metrics}
        return cls(
            settings,
            json.loads(json.dumps(scores)),  # This turns NumPy's floats into Python's.
            np.array([importances[name] for name in columns]) if importances else None,
        )

    def config(self, private: Mapping[str, object]) -> Config | None:
        """The stored settings, with those of `PRIVATE_SETTINGS` that are known from elsewhere."""
        if self.settings is None:
            return None
        known = {name: private.get(name) for name in PRIVATE_SETTINGS}
        return msgspec.convert(upgraded_settings(self.settings) | known, Config)

    def shorter_versions(self) -> Iterator[Self]:
        """The whole summary, then one without the scores of each class, and then an empty one."""
        yield self
        overall = {part: _overall(scores) for part, scores in self.scores.items()}
        yield replace(self, scores=overall)
        yield type(self)()


def _overall(scores: Content | None) -> Content | None:
    if scores is None:
        return None
    return {name: value for name, value in scores.items() if not isinstance(value, dict)}


def room_for_summary(columns: int) -> int:
    """The bytes to keep free under `max_size`, since a model is scored after it has been sized."""
    return _BYTES + _BYTES_PER_COLUMN * columns
