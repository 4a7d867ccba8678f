"""Histograms of the training data, which a model stores so that it can recognise drift.

A histogram is compared with new data through its *events*, such as "above 90" or "is Monthly". Each
event is a set of bins, and so has a share of the rows in training and a share of the new ones.
"""

from collections.abc import Callable
from itertools import compress, pairwise

import msgspec
import numpy as np

from densefit.features.encoded import Encoded
from densefit.features.schema import Schema
from densefit.support.arrays import DenseOrSparse, scans

Speller = Callable[[np.ndarray], list[str]]  # Formats encoded values as a file would have them.


class Histogram(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    counts: tuple[int, ...] = ()  # The rows in each bin. The last bin is for missing values.
    # How many times more its shares vary than they would if the rows were independent.
    design_effect: float = 1.0
    # The same, for rows of other times or groups than training's; see `DriftReference.keys`.
    effect_elsewhere: float = 1.0

    @property
    def events(self) -> np.ndarray:
        """A row for each event, with a 1 for each bin that belongs to it."""
        raise NotImplementedError

    def bins(self, values: np.ndarray) -> np.ndarray:
        """The bin of each value."""
        raise NotImplementedError

    def count(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.bins(values), minlength=self.events.shape[1])

    def expected(self, found: np.ndarray) -> np.ndarray:
        """The share that training predicts for each event, given the shares in new data."""
        return self.events @ self.counts / sum(self.counts)

    def bin_names(self, spell: Speller, is_used: np.ndarray) -> list[str]:
        """The names of the bins that `is_used` marks."""
        raise NotImplementedError

    def event_names(self, spell: Speller) -> list[str]:
        raise NotImplementedError


class NumberHistogram(Histogram, frozen=True, tag="numbers"):
    """A value on an edge belongs to the bin below. The events are being above each edge."""

    edges: tuple[float, ...]

    @property
    def events(self) -> np.ndarray:
        events = np.triu(np.ones((len(self.edges) + 1, len(self.edges) + 2)), 1)
        events[:-1, -1] = 0
        return events

    def bins(self, values: np.ndarray) -> np.ndarray:
        # In float32, 0.3 is slightly more than 0.3, and must still count as lying on that edge.
        slack = 1e-3 * np.diff(self.edges).min() if len(self.edges) > 1 else 0
        places = _count_below(np.add(self.edges, slack), values)
        places[np.isnan(values)] = len(self.edges) + 1
        return places

    def bin_names(self, spell: Speller, is_used: np.ndarray) -> list[str]:
        # An edge below every row may be an impossible value, such as a negative price.
        first = min(int(is_used.argmax()), len(self.edges[1:]))
        edges = spell(np.array(self.edges[first:]))
        if edges:
            between = [f"{low} to {high}" for low, high in pairwise(edges)]
            names = [f"up to {edges[0]}", *between, f"above {edges[-1]}", "missing"]
        else:
            names = ["any value", "missing"]
        return list(compress(names, is_used[first:]))

    def event_names(self, spell: Speller) -> list[str]:
        return [*(f"above {edge}" for edge in spell(np.array(self.edges))), "missing"]


class CategoryHistogram(Histogram, frozen=True, tag="categories"):
    """A bin for each of the commonest categories, then for other common ones and for rare ones.

    The bin of other categories is no event. What it holds was decided by the training rows' luck.
    """

    codes: tuple[int, ...]  # Sorted.
    first_rare_code: int
    # New data has more rare categories than training had, since some that looked common were only
    # lucky. This share allows for that.
    allowance: float = 0.0
    # The rows of all known categories, by code. The codes are folded onto one another until
    # they take little room, and until no count rests on too few sources to be shared.
    by_code: tuple[int, ...] = ()
    # The share of those rows whose categories are known only because they were lucky to recur.
    lucky_share: float = 0.0

    @property
    def events(self) -> np.ndarray:
        return np.delete(np.eye(len(self.codes) + 3), len(self.codes), axis=0)

    def bins(self, values: np.ndarray) -> np.ndarray:
        places = _count_below(np.array(self.codes), values)
        is_listed = np.append(self.codes, np.nan)[places] == values
        is_rare = (values < 0) | (values >= self.first_rare_code)
        other_bin = len(self.codes)
        bins = np.where(is_rare, other_bin + 1, other_bin)
        bins[np.isnan(values)] = other_bin + 2
        return np.where(is_listed, places, bins)

    def count_by_code(self, values: np.ndarray) -> np.ndarray:
        codes = values[values >= 0].astype(int)
        return np.bincount(codes % len(self.by_code), minlength=len(self.by_code))

    def expected(self, found: np.ndarray) -> np.ndarray:
        shares = super().expected(found)
        # Fewer rare rows raise no alarm here. If they matter, the other categories will show it.
        shares[-2] = min(found[-2], shares[-2] + self.allowance)
        return shares

    def bin_names(self, spell: Speller, is_used: np.ndarray) -> list[str]:
        return list(compress([*self._names(spell), "other", "rare or new", "missing"], is_used))

    def event_names(self, spell: Speller) -> list[str]:
        return [*self._names(spell), "rare or new", "missing"]

    def _names(self, spell: Speller) -> list[str]:
        return [name if name else "blank" for name in spell(np.array(self.codes, float))]


AnyHistogram = NumberHistogram | CategoryHistogram


def _count_below(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of these few edges lie below each value. This is far quicker than a search."""
    is_below = edges[:, None] < np.ascontiguousarray(values)
    return is_below.sum(axis=0, dtype=np.uint8).astype(np.intp)


def watched_values(schema: Schema, rows: Encoded) -> dict[str, np.ndarray]:
    """What is watched for drift, by name, with a value for each row.

    These are the columns, in which a text is measured by its length. Images and very wide matrices
    have too many columns to be read one by one, and are watched through a few summaries.
    """
    if schema.is_explainable:
        cells = rows.cells()
        watched = {}
        for place, name in enumerate(schema.column_names):
            is_text = place in rows.bags
            watched[name] = np.diff(rows.terms(place).indptr) if is_text else cells[:, place]
        return watched
    if rows.sparse is not None:
        return _row_summaries(rows.sparse)
    summarise = _row_summaries if rows.images is None else _image_summaries
    pieces = [summarise(rows.cells(piece)) for piece in scans(rows.array)]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _row_summaries(cells: DenseOrSparse) -> dict[str, np.ndarray]:
    return {
        "mean of all columns": cells.mean(axis=1),
        "mean size of all columns": abs(cells).mean(axis=1),
        "columns that are not zero": (cells != 0).sum(axis=1),
    }


def _image_summaries(images: np.ndarray) -> dict[str, np.ndarray]:
    levels = images[:, ::2].astype(np.float32)  # Every other line tells as much, in half the time.
    flat = levels.reshape(len(levels), -1)
    steps = np.diff(levels, axis=2, append=levels[:, :, -1:])
    found = {
        "brightness": flat.mean(axis=1),
        "contrast": flat.std(axis=1),
        "sharpness": np.abs(steps).reshape(len(levels), -1).mean(axis=1),
    }
    if images.shape[3] == 3:
        found["red less blue"] = (levels[..., 0] - levels[..., 2]).mean(axis=(1, 2))
    return found
