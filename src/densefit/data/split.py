"""Seeded, stratified splits that keep copies and groups together."""

import numpy as np

# The first fifth of the rows only trains. Each later fifth is scored from its own past.
_ORIGINS = (0.2, 0.4, 0.6, 0.8)


def merged_groups(first: np.ndarray, second: np.ndarray | None) -> np.ndarray:
    """Number the sets of rows that are linked by sharing a group in either grouping."""
    _, leaders, groups = np.unique(first, return_index=True, return_inverse=True)
    if second is None:
        return groups
    _, other_leaders, others = np.unique(second, return_index=True, return_inverse=True)
    return connected_rows(
        len(first),
        np.tile(np.arange(len(first)), 2),
        np.append(leaders[groups], other_leaders[others]),
    )


def connected_rows(count: int, rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """Number the sets of rows that these pairs link, directly or through other rows."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(rows)), (rows, partners)), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1].astype(np.int64)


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


def forward_blocks(times: np.ndarray) -> np.ndarray:
    """Number blocks of rows in order of time. Equal times stay together, and NaN is earliest."""
    is_known = np.isfinite(times)
    earlier = np.searchsorted(np.sort(times[is_known]), times) / is_known.sum()
    blocks = np.searchsorted(_ORIGINS, np.where(is_known, earlier, 0), "right")
    # If the last time has over half of the rows, no origin falls before it.
    return blocks if blocks.any() else (times == np.nanmax(times)).astype(int)


def _shuffled(first_rows: np.ndarray, seed: int) -> np.ndarray:
    """Shuffling by first row, not by hash, gives the same split when features are rescaled."""
    return np.random.default_rng(seed).permutation(np.argsort(first_rows))
