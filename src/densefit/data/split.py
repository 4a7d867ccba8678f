"""A seeded, stratified validation split that keeps copies and groups together."""

import numpy as np

from densefit.support.arrays import Array, is_sparse, slices

_BYTES_PER_SCAN = 2**21


def row_hashes(rows: Array) -> np.ndarray:
    """A number for each row that is equal for equal rows."""
    random = np.random.default_rng(0)
    if is_sparse(rows):
        return (rows @ random.random(rows.shape[1])).astype(np.float64).view(np.uint64)
    row_bytes = rows[:1].nbytes
    word = np.dtype(np.uint32 if row_bytes % 4 == 0 else np.uint8)
    factors = random.integers(2**63, size=row_bytes // word.itemsize, dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(rows), np.uint64)
    for scan in slices(len(rows), max(1, _BYTES_PER_SCAN // row_bytes)):
        part = rows[scan] + 0.0 if rows.dtype.kind == "f" else rows[scan]  # Minus zero is zero.
        words = np.ascontiguousarray(part).reshape(len(part), -1).view(word)
        hashes[scan] = np.einsum("rw,w->r", words, factors)
    return hashes


def choose_validation(
    labels: np.ndarray, hashes: np.ndarray, groups: np.ndarray | None, share: float, seed: int
) -> np.ndarray:
    """Mark about `share` of each class's rows. Every class keeps rows to train on."""
    units = _inseparable_units(hashes, groups)
    sizes, first_rows = np.bincount(units), np.unique(units, return_index=True)[1]
    # Shuffling by first row, not by hash, gives the same split when features are rescaled.
    order = np.random.default_rng(seed).permutation(np.argsort(first_rows))
    chosen = np.zeros(len(sizes), bool)

    def take(candidates: np.ndarray, quota: float) -> None:
        candidates = candidates[sizes[candidates] < 2 * quota]
        taken_to_middle = np.cumsum(sizes[candidates]) - sizes[candidates] / 2
        chosen[candidates[taken_to_middle < quota]] = True

    # Units that span classes go first, and the others make up each class's share.
    unit_labels = labels[first_rows]
    is_mixed = np.bincount(units, labels != unit_labels[units]) > 0
    take(order[is_mixed[order]], share * sizes[is_mixed].sum())
    quotas = share * np.bincount(labels) - np.bincount(labels, chosen[units])
    pure = order[~is_mixed[order]]
    pure = pure[np.argsort(unit_labels[pure], kind="stable")]
    edges = np.searchsorted(unit_labels[pure], np.arange(1, len(quotas)))
    for candidates, quota in zip(np.split(pure, edges), quotas):
        take(candidates, quota)
    if groups is not None and not chosen.any():  # Every group is larger than the share.
        chosen[order[sizes[order].argmin()]] = True
    stranded = np.bincount(labels[~chosen[units]], minlength=labels.max() + 1) == 0
    chosen[units[stranded[labels]]] = False
    return chosen[units]


def _inseparable_units(hashes: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    copies = np.unique(hashes, return_inverse=True)[1]
    if groups is None:
        return copies
    from scipy.sparse import coo_array, csgraph

    count = len(copies)
    members = count + np.unique(groups, return_inverse=True)[1]
    links = coo_array((np.ones(count), (copies, members)), shape=(2 * count, 2 * count))
    components = csgraph.connected_components(links, directed=False)[1]
    return np.unique(components[copies], return_inverse=True)[1]
