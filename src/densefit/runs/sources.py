"""Everything that a run reads: its data, and any validation and test data given apart."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from densefit.data.cells import Cells
from densefit.data.labelled_table import group_numbers
from densefit.data.options import ReadOptions
from densefit.data.raw_dataset import RawDataset
from densefit.data.sources import load_dataset
from densefit.preparation.prepare import HeldOut
from densefit.support.errors import DensefitError


class Sources(NamedTuple):
    data: object
    labels: object = None
    validation: object = None
    test: object = None
    sample_weight: object = None
    groups: object = None

    @property
    def apart(self) -> HeldOut:
        return HeldOut(self.validation, self.test)

    @property
    def paths(self) -> list[Path]:
        return [Path(source) for source in self if isinstance(source, str | os.PathLike)]

    def read(self, options: ReadOptions) -> RawDataset:
        if self.data is None:
            raise DensefitError("give the data to train on")
        raw = load_dataset(self.data, self.labels, options)
        train = raw.train
        if self.sample_weight is not None:
            train = replace(train, weights=np.array(self.sample_weight, np.float64, ndmin=1))
        if self.groups is not None:
            train = replace(train, groups=group_numbers(Cells.from_numpy(np.ravel(self.groups))))  # type: ignore[call-overload]
        return replace(raw, train=train)

    def locations(self) -> dict[str, str]:
        """Names and absolute paths to read the same data again; none if it came from memory."""
        given = [name for name, source in self._asdict().items() if source is not None]
        if len(given) > len(self.paths):
            return {}
        paths = (path.expanduser() for path in self.paths)
        return {
            name: str(path.absolute() if path.exists() else path)
            for name, path in zip(given, paths)
        }
