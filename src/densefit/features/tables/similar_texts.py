"""Finding the texts that are near-duplicates of one message, by MinHash."""

import numpy as np

_HASHES = 16
# More texts than this that are alike follow a template, which many sources have filled in.
_MOST_COPIES = 30


def signatures(owners: np.ndarray, hashes: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` texts, the least of its words' and word pairs' hashes, in several orders.

    Two texts agree in a share of these that estimates their Jaccard similarity.
    """
    is_word = hashes % 2 == 0
    owners, hashes = owners[is_word], hashes[is_word]
    minima = np.full((_HASHES, count), np.iinfo(np.uint32).max, np.uint32)
    factors = np.random.default_rng(0).integers(2**32, size=_HASHES, dtype=np.uint32) | 1
    for least, factor in zip(minima, factors):
        np.minimum.at(least, owners, hashes * factor)
    return minima.T


def near_duplicates(minima: np.ndarray) -> np.ndarray:
    """A number for each text, which those that share about half of their words have in common."""
    from scipy.sparse import coo_array, csgraph

    count, links = len(minima), []
    for band in np.ascontiguousarray(minima).view(np.uint64).T:
        _, firsts, places = np.unique(band, return_index=True, return_inverse=True)
        alike = np.flatnonzero((minima == minima[firsts[places]]).mean(axis=1) >= 0.5)
        links.append((alike, firsts[places[alike]]))
    starts, ends = map(np.concatenate, zip(*links))
    graph = coo_array((np.ones(len(starts)), (starts, ends)), (count, count))
    clusters = csgraph.connected_components(graph, directed=False)[1]
    is_template = np.bincount(clusters)[clusters] > min(_MOST_COPIES, count / 2)
    return np.where(is_template, count + np.arange(count), clusters)
