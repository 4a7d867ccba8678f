"""Seeded, stratified splits that keep copies and groups together."""

import numpy as np


def inseparable_units(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the sets of rows that are linked by being copies, or by sharing a group."""
    copies = np.unique(copies, return_inverse=True)[1]
    if groups is None:
        return copies
    from scipy.sparse import coo_array, csgraph

    count = len(copies)
    members = count + np.unique(groups, return_inverse=True)[1]
    links = coo_array((np.ones(count), (copies, members)), shape=(2 * count, 2 * count))
    components = csgraph.connected_components(links, directed=False)[1]
    return np.unique(components[copies], return_inverse=True)[1]


def choose_validation(
    strata: np.ndarray, units: np.ndarray, share: float, seed: int, at_any_size: bool = False
) -> np.ndarray:
    """Mark about `share` of each stratum's rows. Every stratum keeps rows to train on."""
    sizes, first_rows = np.bincount(units), np.unique(units, return_index=True)[1]
    order = _shuffled(first_rows, seed)
    chosen = np.zeros(len(sizes), bool)

    def take(candidates: np.ndarray, quota: float) -> None:
        candidates = candidates[sizes[candidates] < 2 * quota]
        taken_to_middle = np.cumsum(sizes[candidates]) - sizes[candidates] / 2
        chosen[candidates[taken_to_middle < quota]] = True

    # Units that span strata go first, and the others make up each one's share.
    unit_strata = strata[first_rows]
    is_mixed = np.bincount(units, strata != unit_strata[units]) > 0
    take(order[is_mixed[order]], share * sizes[is_mixed].sum())
    quotas = share * np.bincount(strata) - np.bincount(strata, chosen[units])
    pure = order[~is_mixed[order]]
    pure = pure[np.argsort(unit_strata[pure], kind="stable")]
    edges = np.searchsorted(unit_strata[pure], np.arange(1, len(quotas)))
    for candidates, quota in zip(np.split(pure, edges), quotas):
        take(candidates, quota)
    if at_any_size and not chosen.any():  # Every group is larger than the share.
        chosen[order[sizes[order].argmin()]] = True
    stranded = np.bincount(strata[~chosen[units]], minlength=strata.max() + 1) == 0
    chosen[units[stranded[strata]]] = False
    return chosen[units]


def choose_folds(strata: np.ndarray, units: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Give each row a fold. A stratum that is all one unit gets -1, and always trains."""
    sizes, first_rows = np.bincount(units), np.unique(units, return_index=True)[1]
    order = _shuffled(first_rows, seed)
    # Units are dealt out like cards: stratum by stratum, and the large ones first.
    order = order[np.lexsort((-np.log2(sizes[order]).astype(int), strata[first_rows][order]))]
    folds = np.empty(len(sizes), int)
    folds[order] = np.arange(len(order)) % count
    homes = np.unique(strata * len(sizes) + units) // len(sizes)
    folds[units[(np.bincount(homes) == 1)[strata]]] = -1
    return folds[units]


def blocks_of_time(times: np.ndarray, units: np.ndarray, count: int) -> np.ndarray:
    """Cut the rows, in order of time, into equal blocks. Equal times stay together, as do units."""
    starts = np.full(units.max() + 1, np.inf)
    np.fmin.at(starts, units, times)
    moments = starts[units]
    earlier = np.searchsorted(np.sort(moments), moments)
    return np.where(np.isfinite(moments), earlier * count // np.isfinite(moments).sum(), -1)


def _shuffled(first_rows: np.ndarray, seed: int) -> np.ndarray:
    """Shuffling by first row, not by hash, gives the same split when features are rescaled."""
    return np.random.default_rng(seed).permutation(np.argsort(first_rows))
