"""The weighted mean of the scores of a model's networks, which are called its members.

The members are put into groups once. Each group then takes the rows a piece at a time, computes its
members' features together, and runs their networks. A large job goes to the kernels instead.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from densefit.engines.choice import can_compile, engine_type
from densefit.engines.engine import KernelScorer
from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.images.views import View
from densefit.features.standard import Standardised
from densefit.features.tables.columns import UNSEEN
from densefit.features.tables.expansion import Expansion, Lines
from densefit.model.member_network import MemberNetwork
from densefit.model.record import Member
from densefit.model.scorer import Scorer, add_kernel_scores, pieces
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError
from densefit.support.thread_pool import open_thread_pool
from densefit.tasks.task import Task

# A group with more features would leave too few rows in a piece for efficient matrix products.
_MOST_FEATURES_IN_GROUP = 4000
_MOST_MULTIPLICATIONS_WITHOUT_POOL = 2**18  # In one network. OpenBLAS uses threads above this.
# In multiplications. A smaller job takes NumPy less time than loading the kernels does.
_LEAST_WORK_FOR_KERNELS, _WORK_FOR_FEATURES = 5e9, 40_000


class Ensemble:
    """A model's members, prepared for prediction.

    Scoring changes nothing here and keeps no buffers, so any number of threads may score at once.
    """

    def __init__(self, members: Sequence[Member], views: tuple[View, ...], target: Task) -> None:
        self._views, self._target = views, target
        self.scorers = [Scorer(each.features, MemberNetwork(each.network)) for each in members]
        weights = np.array([each.weight for each in members])
        self.shares = weights / weights.sum()
        self._most_parameters = max(len(each.network.parameters) for each in members)
        self._outputs = members[0].network.architecture.sizes[-1]
        self._groups = _groups(members)
        self._work_per_row = sum(
            each.network.architecture.weights_per_row + _WORK_FOR_FEATURES for each in members
        )

    def scores(
        self,
        rows: Encoded,
        chosen: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """The mean scores, in float64, of the rows at the indices `chosen`, or of all rows.

        `views` limits how many versions of each image test-time augmentation averages over.
        """
        indices = np.arange(len(rows)) if chosen is None else chosen
        total, used_views = np.zeros((len(indices), self._outputs)), self.views(views)
        work = len(indices) * len(used_views) * self._work_per_row
        if work >= _LEAST_WORK_FOR_KERNELS and (kernels := self._kernel_scorers()):
            with open_thread_pool(threads) as pool:
                add_kernel_scores(
                    list(zip(kernels, self.shares)), rows, indices, used_views, total, pool
                )
            return self._completed(total, rows, indices)

        def add_scores(group: _Group, piece: slice) -> None:
            some = rows.with_cells(rows.cells(indices[piece]))
            shares = self.shares[group.places] / len(used_views)
            for view in used_views:
                inputs = group.features(view.of(some))
                scores = np.array(list(map(Scorer.forward, self.scorers[group.places], inputs)))
                total[piece] += np.einsum("m,mro->ro", shares, scores)

        with _mapping(len(indices) * self._most_parameters, threads) as map_pieces:
            # Groups take turns, so each row's sum is added up in the same order on every run.
            for group in self._groups:
                runs = pieces(len(indices), max(rows.width, group.widest))
                map_pieces(partial(add_scores, group), runs)
        return self._completed(total, rows, indices)

    def views(self, most: int | None) -> tuple[View, ...]:
        """The first so many test-time augmentations, or all of them."""
        if most is not None and most < 1:
            raise DensefitError("views must be at least 1")
        return self._views[:most]

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy whose networks have the present weights, and compute in another precision."""
        twin = copy.copy(self)
        twin.scorers = [Scorer(each.features, each.network.astype(dtype)) for each in self.scorers]
        return twin

    def _completed(self, scores: np.ndarray, rows: Encoded, indices: np.ndarray) -> np.ndarray:
        """Add to the networks' scores what the target reads from the rows themselves."""
        target = self._target
        scores = target.exposed(scores, rows, indices)
        if target.new_value_column is None:
            return scores
        is_new = rows.column(target.new_value_column, indices) == UNSEEN
        return target.for_new_values(scores, is_new)

    def _kernel_scorers(self) -> list[KernelScorer]:
        """A scorer for each member, with its present weights, or none if any member lacks one."""
        if not can_compile():
            return []
        engine = engine_type("fused", "cpu")
        found = [engine.kernel_scorer(each.features, each.network) for each in self.scorers]
        return list(filter(None, found)) if all(found) else []


@contextmanager
def _mapping(
    multiplications: int, threads: int | None
) -> Iterator[Callable[[Callable[[slice], None], list[slice]], object]]:
    """A function that does some work for each piece: in a thread pool, unless the job is tiny.

    Opening a pool costs more than a tiny job does. Its other task, of holding BLAS to one thread,
    is not needed either, since BLAS does not spread such small products over threads.
    """
    if multiplications <= _MOST_MULTIPLICATIONS_WITHOUT_POOL:
        yield lambda work, runs: list(map(work, runs))
    else:
        with open_thread_pool(threads) as pool:
            yield pool.map


class _SharedFeatures:
    """The features of several members of a table's model, computed as one `Expansion`.

    Members that trained on different folds have many features in common, such as the flag of each
    category, and these are computed only once. For a single row, whose cost lies in the number of
    NumPy calls, this also makes a dozen members' features about as cheap as one member's.
    """

    def __init__(self, parts: Sequence[Expansion]) -> None:
        # An input is a column with a centre and a scale. A line is an input with an origin and a
        # slope. `inputs[n]` says where member n finds each of its columns among the distinct ones.
        scalings = [each.standardised for each in parts]
        (self._columns, centres, scales), inputs = _distinct(
            [(np.arange(each.width), each.centres, each.scales) for each in scalings]
        )
        kinds = [(each.numbers, each.piecewise_linear, each.flags, each.waves) for each in parts]
        lines, places, self.width = [], [], 0
        for kind in zip(*kinds):
            fields, found = _distinct(
                [(own[each.columns], each.origins, each.slopes) for each, own in zip(kind, inputs)]
            )
            lines.append(Lines(*fields))
            places.append([self.width + each for each in found])
            self.width += len(fields[0])
        (gaps,), found = _distinct([(own[each.gaps],) for each, own in zip(parts, inputs)])
        places.append([self.width + each for each in found])
        self.width += len(gaps)

        numbers, piecewise_linear, flags, waves = lines
        self._expansion = Expansion(
            Standardised(centres, scales),
            parts[0].clips,
            numbers,
            piecewise_linear,
            flags,
            waves,
            gaps,
            np.ones((self.width, 1), np.float32),
        )
        self._places = [np.concatenate(each) for each in zip(*places)]
        self._gains = [each.gains for each in parts]

    def __call__(self, rows: Encoded) -> Iterator[Array]:
        """Each member's features in turn, exactly as its own `Expansion` would give them."""
        # Transposed, each column and each feature is contiguous, and so is quick to gather.
        shared = self._expansion.dense(rows.cells().T[self._columns].T).T
        for places, gains in zip(self._places, self._gains):
            features = shared.take(places, axis=0)
            features *= gains
            yield features.T


class _Group:
    """Members whose features are computed together. Most kinds of features make a group of one."""

    def __init__(self, members: Sequence[Member], places: slice) -> None:
        self.places = places  # Of its members in the ensemble.
        features = [each.features for each in members[places]]
        self._features = _SharedFeatures(_shareable(features)) if features[1:] else features[0]
        sizes = [each.network.architecture.sizes for each in members[places]]
        # The most numbers that one row needs: for the features, in a layer, or for all the scores.
        # Shared features count for less, since it pays to give their pieces more rows.
        self.widest = max(self._features.width // 3, *map(max, sizes), len(sizes) * sizes[0][-1])

    def features(self, rows: Encoded) -> Iterable[Array]:
        """Each member's features for these rows."""
        features = self._features
        return features(rows) if isinstance(features, _SharedFeatures) else [features(rows)]


def _groups(members: Sequence[Member]) -> list[_Group]:
    """Put neighbouring members together for as long as they can share their features."""
    features, starts = [each.features for each in members], [0]
    for place in range(1, len(members)):
        if not _shareable(features[starts[-1] : place + 1]):
            starts.append(place)
    return [_Group(members, slice(*ends)) for ends in pairwise([*starts, len(members)])]


def _shareable(features: Sequence[Features]) -> list[Expansion]:
    """These features if they can all be computed as one dense `Expansion`, and otherwise none."""
    parts = [each for each in features if isinstance(each, Expansion) and not each.embeddings]
    are_alike = len(parts) == len(features) and len({each.clips for each in parts}) == 1
    is_narrow = sum(each.width for each in parts) <= _MOST_FEATURES_IN_GROUP
    return parts if are_alike and is_narrow else []


def _distinct(
    tables: Sequence[tuple[np.ndarray, ...]],
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The distinct rows of several tables, and for each table where its rows are among those.

    A table is given, and returned, as one array for each of its fields.
    """
    fields = [np.concatenate(each) for each in zip(*tables)]
    _, firsts, places = np.unique(
        np.column_stack(fields), axis=0, return_index=True, return_inverse=True
    )
    ends = np.cumsum([len(table[0]) for table in tables])
    return [each[firsts] for each in fields], np.split(places.ravel(), ends[:-1])
