"""Everything that a run reads: its data, and any validation and test data that the user gave."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from densefit.data.cells import Cells
from densefit.data.labelled_table import group_numbers
from densefit.data.options import Template
from densefit.data.passwords import without_password
from densefit.data.raw_dataset import Arguments, RawDataset
from densefit.data.sources import NO_TEMPLATE, load_dataset
from densefit.data.tables.parts import input_files, is_pattern
from densefit.model.settings.config import Config
from densefit.support.errors import DensefitError

_SETTINGS_FOR_COLUMNS = {
    "labels": "target",
    "sample_weight": "weight_column",
    "groups": "group_column",
}


class UserData(NamedTuple):
    data: object
    labels: object = None
    validation: object = None
    test: object = None
    sample_weight: object = None
    groups: object = None
    cv: object = None

    @property
    def paths(self) -> list[Path]:
        """The files that are read, which no output may replace."""
        paths: list[Path] = []
        for source in self:
            if isinstance(source, str | os.PathLike):
                paths.extend(input_files(source))
        return paths

    def read(
        self, request: Config, may_sample: bool = False, template: Template = NO_TEMPLATE
    ) -> RawDataset:
        """Read the training data, as a trained model would if its `template` is given.

        With `may_sample`, a large table stays on disk, unless L-BFGS needs all rows at once, or
        the user's own folds must score them all.
        """
        if self.data is None:
            raise DensefitError("give the data to train on, such as a CSV file")
        for argument, setting in _SETTINGS_FOR_COLUMNS.items():
            if isinstance(name := getattr(self, argument), str):
                raise DensefitError(
                    f"{argument} takes a value for each row; for the column {name!r}, give it as "
                    f"{setting}="
                )
        for name, source in (("test set", self.test), ("validation set", self.validation)):
            if _is_share(source):
                raise DensefitError(
                    f"the {name} cannot be {source}: give it rows of its own, such as a file. "
                    "Without that, densefit holds rows out by itself, and --validation 0.2 sets "
                    "their share"
                )
        if request.optimiser == "lbfgs" or request.has_user_folds:
            may_sample = False
        raw = load_dataset(self.data, self.labels, request, template, may_sample)
        if self.sample_weight is not None:
            raw = raw.with_column("weights", np.array(self.sample_weight, np.float64, ndmin=1))
        if self.groups is not None:
            groups = Cells.from_numpy(np.ravel(self.groups))  # type: ignore[call-overload]
            raw = raw.with_column("groups", group_numbers(groups))
        inputs = self.data[0] if isinstance(self.data, tuple) else self.data
        return replace(raw, arguments=Arguments(inputs, self.groups, self.cv))

    def given(self) -> dict[str, object]:
        return {name: source for name, source in self._asdict().items() if source is not None}

    def locations(self) -> dict[str, str]:
        """Names and absolute paths to read the same data again; none if any came from memory."""
        locations = {}
        for name, source in self._replace(cv=None).given().items():
            if not isinstance(source, str | os.PathLike):
                return {}
            locations[name] = _location(os.fspath(source))
        return locations


def _is_share(source: object) -> bool:
    """Whether it is a number, such as 0.2 or "20%", where a set of rows belongs."""
    if isinstance(source, str):
        return bool(re.fullmatch(r"[\d.]+%?", source)) and not Path(source).exists()
    return isinstance(source, int | float)


def _location(source: str) -> str:
    if "://" in source:
        return without_password(source)
    path = Path(source).expanduser()
    if path.exists() or is_pattern(source):
        return str(path.absolute())
    return str(path)  # The name of a built-in data set.
