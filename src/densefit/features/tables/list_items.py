"""Reading a column of lists as several ordinary columns.

A vector gives a column of numbers for each of its places. A set of labels gives a yes/no column for
each of its common labels.
"""

import hashlib
from collections import Counter
from functools import lru_cache

import msgspec
import numpy as np
import pyarrow as pa

from densefit.data.cells import Cells
from densefit.data.spelling import is_missing
from densefit.features.tables import privacy
from densefit.support.errors import DensefitError

_MOST_LABELS = 256
_LEAST_COVERAGE = 0.8  # If the common labels make up less of all labels, the rest matter too.


class ListItem(msgspec.Struct, frozen=True):
    """Which item of which column of lists a column stands for."""

    column: str
    key: int | str  # A place in a vector, or a label.
    length: int | None = None  # Of the vectors, if training's all had the same.
    is_hashed: bool = False  # Whether `key` is the label's hash, since the label may name a person.

    @property
    def name(self) -> str:
        return f"{self.column}[{self.key}]"

    def of(self, lists: Cells) -> Cells:
        """This item's cells. They are missing where a cell is blank, or is no list."""
        if isinstance(self.key, str):
            has_label = [self._is_among(items) for items in _labels(lists)]
            return Cells(pa.array(has_label, pa.bool_()), lists.codes)
        matrix, lengths = lists.vectors
        if self.length:
            wrong = lengths[(lengths > 0) & (lengths != self.length)]
            if len(wrong):
                raise DensefitError(
                    f"column {self.column!r} has a list of {wrong[0]:,} numbers, where training's "
                    f"had {self.length:,}"
                )
        if self.key >= matrix.shape[1]:
            return Cells.blank(len(lists))
        return Cells(pa.array(matrix[:, self.key]), lists.codes)

    def _is_among(self, labels: list[str] | None) -> bool | None:
        if labels is None:
            return None
        if self.is_hashed:
            labels = [_hashed(label) for label in labels]
        return self.key in labels


@lru_cache(maxsize=2**16)  # Each of a column's items looks at all of its labels.
def _hashed(label: str) -> str:
    return "#" + hashlib.sha256(label.encode()).hexdigest()[:8]


def vector_items(name: str, cells: Cells) -> list[ListItem]:
    vectors = cells.vectors
    longest = vectors.matrix.shape[1]
    return [ListItem(name, place, vectors.common_length) for place in range(longest)]


def label_items(name: str, cells: Cells, groups: np.ndarray) -> list[ListItem]:
    """The labels that a model may store. None, if they would leave out too much."""
    lists = [list(dict.fromkeys(items or ())) for items in _labels(cells)]
    counts: Counter[str] = Counter()
    for items, rows in zip(lists, cells.counts.tolist()):
        counts.update(dict.fromkeys(items, rows))
    ranked = sorted(counts, key=lambda label: (-counts[label], label))
    commonest = ranked[:_MOST_LABELS]
    if privacy.may_name_people(commonest):
        return []
    least = privacy.least_sources(groups)

    def is_shareable(label: str) -> bool:
        has_label = np.array([label in items for items in lists])[cells.codes]
        return len(np.unique(groups[has_label])) >= least and not privacy.has_identifier(label)

    kept = [label for label in commonest if is_shareable(label)]
    if sum(counts[label] for label in kept) < _LEAST_COVERAGE * counts.total():
        return []
    if privacy.is_personal_header(name):
        return [ListItem(name, _hashed(label), is_hashed=True) for label in kept]
    return [ListItem(name, label) for label in kept]


def _labels(cells: Cells) -> list[list[str] | None]:
    """A label that is written without brackets is a set of one."""
    labels = []
    for items, text in zip(cells.lists, cells.texts):
        if items is None and not is_missing(text):
            items = [text]
        labels.append(items)
    return labels
