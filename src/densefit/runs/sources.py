"""Everything that a run reads: its data, and any validation and test data given apart."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from densefit.data.dataset import Dataset, Examples
from densefit.data.options import ReadOptions, Template
from densefit.data.sources import load_dataset
from densefit.features.forms import ImageForm
from densefit.support.errors import DensefitError


class Sources(NamedTuple):
    data: Any
    labels: Any = None
    validation: Any = None
    test: Any = None
    sample_weight: Any = None
    groups: Any = None

    def read(self, options: ReadOptions) -> Dataset:
        if self.data is None:
            raise DensefitError("give the data to train on")
        dataset = load_dataset(self.data, self.labels, options)
        train = dataset.train
        if self.sample_weight is not None:
            train = replace(train, weights=np.array(self.sample_weight, np.float64, ndmin=1))
        if self.groups is not None:
            train = replace(train, groups=np.asarray(self.groups))
        validation = _read_like(dataset, self.validation, options) or dataset.validation
        test = _read_like(dataset, self.test, options) or dataset.test
        return replace(dataset, train=train, validation=validation, test=test)

    def locations(self) -> dict[str, str]:
        """Names and absolute paths to read the same data again; none if it came from memory."""
        given = {name: source for name, source in self._asdict().items() if source is not None}
        if not all(isinstance(source, str | os.PathLike) for source in given.values()):
            return {}
        paths = {name: Path(source).expanduser() for name, source in given.items()}
        return {
            name: str(path.absolute() if path.exists() else path) for name, path in paths.items()
        }


def _read_like(dataset: Dataset, source: Any, options: ReadOptions) -> Examples | None:
    """Read held-out data with the training data's columns, or at its size of image."""
    if source is None:
        return None
    shape = dataset.train.inputs.shape[1:]
    convert = ImageForm(shape).convert_picture if len(shape) == 3 else None
    options = msgspec.structs.replace(options, target=None, weight_column=None, group_column=None)
    return load_dataset(
        source, None, options, Template(dataset.columns, dataset.target, convert)
    ).held_out
