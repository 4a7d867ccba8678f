"""Seeded, stratified and time-ordered splits that keep duplicates and groups together.

Each row has a stratum, such as its class, and a group, both numbered from 0. A group's rows always
fall on the same side of a split. A row that is tied to no other is a group of its own.
"""

import numpy as np

from densefit.support.arrays import has_fractions

# The origins of forward validation, as shares of the rows in order of time. The first fifth is
# only trained on, and each later fifth is scored by a model that was trained on earlier rows.
_ORIGINS = (0.2, 0.4, 0.6, 0.8)


def numbered(values: np.ndarray) -> np.ndarray:
    """Number the distinct values from 0, in ascending order, and give each row its number."""
    if _are_close_whole_numbers(values):  # Counting them is several times quicker than sorting.
        places = values.astype(np.int64)
        places -= places.min()
        is_present = np.bincount(places) > 0
        return (np.cumsum(is_present) - 1)[places]
    _, numbers = np.unique(values, return_inverse=True)
    return numbers


def _are_close_whole_numbers(values: np.ndarray) -> bool:
    if values.dtype.kind not in "bif" or not len(values):
        return False
    low = float(values.min())
    high = float(values.max())
    if not (high - low < 4 * len(values) and abs(low) < 2**53):  # NaN fails this too.
        return False
    return not has_fractions(values)


def first_rows_of(groups: np.ndarray) -> np.ndarray:
    """The first row of each group. The groups are numbered from 0, with no gaps."""
    first_rows = np.full(groups.max() + 1, len(groups))
    np.minimum.at(first_rows, groups, np.arange(len(groups)))
    return first_rows


def stable_order(numbers: np.ndarray) -> np.ndarray:
    """A stable `argsort` of small whole numbers, by NumPy's vectorised sort of plain values."""
    count = len(numbers)
    return np.sort(numbers.astype(np.int64) * count + np.arange(count)) % count


def merged_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Combine two groupings into one, in which rows that share a group in either stay together."""
    rows = np.tile(np.arange(len(first)), 2)
    partners = np.append(_first_row_of_group(first), _first_row_of_group(second))
    return connected_rows(len(first), rows, partners)


def _first_row_of_group(groups: np.ndarray) -> np.ndarray:
    numbers = numbered(groups)
    return first_rows_of(numbers)[numbers]


def connected_rows(count: int, rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """Number the connected components of the graph whose edges join `rows` to `partners`."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(rows)), (rows, partners)), shape=(count, count))
    _, components = csgraph.connected_components(links, directed=False)
    return components.astype(np.int64)


def choose_validation(
    strata: np.ndarray, groups: np.ndarray, share: float, seed: int, at_any_size: bool = False
) -> np.ndarray:
    """Mark about `share` of each stratum's rows for validation, leaving each some to train on.

    If every group is too large for that share, `at_any_size` takes the smallest one anyway.
    """
    sizes = np.bincount(groups)
    first_rows = first_rows_of(groups)
    order = _shuffled(first_rows, seed)
    chosen = np.zeros(len(sizes), bool)

    def take(candidates: np.ndarray, quota: float) -> None:
        candidates = candidates[sizes[candidates] < 2 * quota]
        taken_to_middle = np.cumsum(sizes[candidates]) - sizes[candidates] / 2
        chosen[candidates[taken_to_middle < quota]] = True

    # Groups that span several strata are chosen first. The others then fill each stratum's quota.
    group_strata = strata[first_rows]
    is_mixed = np.bincount(groups, strata != group_strata[groups]) > 0
    take(order[is_mixed[order]], share * sizes[is_mixed].sum())
    quotas = share * np.bincount(strata) - np.bincount(strata, chosen[groups])
    pure = order[~is_mixed[order]]
    pure = pure[stable_order(group_strata[pure])]
    edges = np.searchsorted(group_strata[pure], np.arange(1, len(quotas)))
    for candidates, quota in zip(np.split(pure, edges), quotas):
        take(candidates, quota)
    if at_any_size and not chosen.any():  # Every group is larger than the share.
        chosen[order[sizes[order].argmin()]] = True
    # A stratum that would have no training rows takes its groups back.
    training_rows = np.bincount(strata[~chosen[groups]], minlength=strata.max() + 1)
    chosen[groups[training_rows[strata] == 0]] = False
    return chosen[groups]


def choose_folds(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Give each row a fold. A stratum that lies within one group gets -1, and always trains."""
    sizes = np.bincount(groups)
    first_rows = first_rows_of(groups)
    order = _shuffled(first_rows, seed)
    # Groups are dealt out like cards: stratum by stratum, and the large ones first.
    size_bands = np.log2(sizes[order]).astype(int)
    order = order[stable_order(size_bands.max() - size_bands)]
    order = order[stable_order(strata[first_rows[order]])]
    folds = np.empty(len(sizes), int)
    folds[order] = np.arange(len(order)) % count
    one_of_its_groups = np.zeros(strata.max() + 1, int)
    one_of_its_groups[strata] = groups
    is_in_one_group = np.bincount(strata, groups != one_of_its_groups[strata]) == 0
    folds[groups[is_in_one_group[strata]]] = -1
    return folds[groups]


def forward_blocks(times: np.ndarray) -> np.ndarray:
    """Number the blocks of forward validation. Equal times stay together, and NaN is earliest."""
    is_known = np.isfinite(times)
    in_order = np.sort(times[is_known])
    # A time is past an origin if at least that share of the rows is earlier.
    counts_before = np.searchsorted(np.arange(len(in_order) + 1) / len(in_order), _ORIGINS)
    blocks = np.zeros(len(times), int)
    for latest_before in in_order[counts_before - 1]:
        blocks += is_known & (times > latest_before)
    if not blocks.any():  # The last time has so many rows that no origin falls before it.
        return (times == np.nanmax(times)).astype(int)
    return blocks


def _shuffled(first_rows: np.ndarray, seed: int) -> np.ndarray:
    """Put the groups in a random order.

    They are sorted by their first row beforehand. Their numbers come from hashes of the values, so
    the split would otherwise change when a feature is rescaled.
    """
    return np.random.default_rng(seed).permutation(stable_order(first_rows))
