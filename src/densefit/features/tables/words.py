"""Free text as a TF-IDF vector of hashed terms: words, word pairs and character n-grams."""

import re
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from densefit.features.tables.privacy import count_sources, least_sources, mask_identifiers
from densefit.support.arrays import slices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_WORD = re.compile(r"\w+|[^\w\s]")
_NGRAM_LENGTHS = (3, 4, 5)
_MOST_CHARACTERS = 600  # Character n-grams are taken only from the start of a long text.
_MOST_TERMS = 40_000
_TEXTS_AT_ONCE = 2000
_MOST_SAMPLED = 40_000
_MIXER = np.uint32(0x9E3779B1)
_MINHASHES = 16
# If more texts than this are alike, they follow a template that many sources have filled in.
_MOST_DUPLICATES = 30


class Vocabulary(msgspec.Struct, frozen=True):
    """The hashes of the terms that several independent sources use.

    Anyone can look for a word's hash here, so the rare terms are left out, and e-mail addresses and
    long numbers are masked. A hash is even for words, and odd for character n-grams.
    """

    hashes: np.ndarray  # Sorted.
    rarities: np.ndarray  # The inverse document frequencies.
    masks_identifiers: bool = False

    @classmethod
    def fit(cls, texts: Sequence[str], groups: np.ndarray, is_common: np.ndarray) -> Self:
        """`texts` are distinct, and `groups` has the group of a row with each.

        `is_common` marks the texts that many sources have in full, as they would a category.
        """
        step = len(texts) // _MOST_SAMPLED + 1
        chosen = np.flatnonzero(is_common | (np.arange(len(texts)) % step == 0))
        texts = [mask_identifiers(texts[place]) for place in chosen.tolist()]
        groups = groups[chosen]
        found = []
        for rows in slices(len(texts), _TEXTS_AT_ONCE):
            owners, hashes, _ = _terms(texts[rows])
            found.append(
                (owners + rows.start, hashes, _minhashes(owners, hashes, len(texts[rows])))
            )
        owners, hashes, minima = map(np.concatenate, zip(*found))
        distinct, counts = np.unique(hashes, return_counts=True)

        least, sources = least_sources(groups), counts
        for dependent in (groups, _near_duplicates(minima)):
            _, places, sizes = np.unique(dependent, return_inverse=True, return_counts=True)
            # Only texts that share their source need to be counted again, and they are often few.
            is_shared = (sizes[places] > 1)[owners]
            terms = np.searchsorted(distinct, hashes[is_shared])
            repeats = np.bincount(terms) - count_sources(terms, dependent[owners[is_shared]])
            sources = np.minimum(sources, counts - np.pad(repeats, (0, len(counts) - len(repeats))))
        # Words come first, since far more character n-grams compete for the room.
        priorities = counts * np.where(distinct % 2, 1, 3)
        in_common_text = np.searchsorted(distinct, hashes[is_common[chosen][owners]])
        sources[in_common_text] = least
        priorities[in_common_text] = priorities.max(initial=0)
        ranked = np.argsort(-priorities, kind="stable")
        kept = np.sort(ranked[sources[ranked] >= least][:_MOST_TERMS])
        rarities = (1 + np.log(len(texts) / counts[kept])).round(1)
        return cls(distinct[kept], rarities.astype(np.float32), masks_identifiers=True)

    def __len__(self) -> int:
        return len(self.hashes)

    def bags(self, texts: Sequence[str]) -> "csr_array":
        from scipy import sparse

        parts = [
            self._bags(texts[rows]) for rows in slices(len(texts), _TEXTS_AT_ONCE) or [slice(0)]
        ]
        return sparse.vstack(parts, format="csr")

    def _bags(self, texts: Sequence[str]) -> "csr_array":
        """TF-IDF, in which the words and the character n-grams each have a Euclidean norm of 1."""
        from scipy.sparse import csr_array

        texts = list(map(mask_identifiers, texts)) if self.masks_identifiers else texts
        owners, hashes, counts = _terms(texts)
        places = np.searchsorted(self.hashes, hashes)
        is_known = np.append(self.hashes, 0)[places] == hashes
        is_known &= places < len(self)
        owners, hashes, counts, places = (a[is_known] for a in (owners, hashes, counts, places))
        values, halves = (1 + np.log(counts)) * self.rarities[places], 2 * owners + hashes % 2
        values /= np.sqrt(np.bincount(halves, values**2))[halves]
        starts = np.searchsorted(owners, np.arange(len(texts) + 1)).astype(np.int32)
        return csr_array(
            (values.astype(np.float32), places.astype(np.int32), starts), (len(texts), len(self))
        )


def _terms(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each term of each text, in order: the text's index, the term's hash, and its count."""
    words = [_WORD.findall(text.casefold()) for text in texts]
    owners = np.repeat(np.arange(len(texts)), list(map(len, words)))
    hashes = np.array([zlib.crc32(word.encode()) for each in words for word in each], np.uint32)
    found = [_ngrams(owners, hashes, length, parity=0) for length in (1, 2)]

    spaced = [f" {' '.join(text[:_MOST_CHARACTERS].casefold().split())} " for text in texts]
    owners = np.repeat(np.arange(len(texts)), list(map(len, spaced)))
    letters = np.frombuffer("".join(spaced).encode("utf-32-le"), np.uint32)
    found += [_ngrams(owners, letters, length, parity=1) for length in _NGRAM_LENGTHS]
    pairs, counts = np.unique(np.concatenate(found), return_counts=True)
    return pairs >> 32, pairs.astype(np.uint32), counts


def _ngrams(owners: np.ndarray, items: np.ndarray, length: int, parity: int) -> np.ndarray:
    """Each n-gram within a text, as 64 bits: the text's index, followed by the n-gram's hash."""
    count = max(len(items) - length + 1, 0)
    hashes = np.full(count, length, np.uint32)
    for offset in range(length):
        hashes = (hashes ^ items[offset : offset + count]) * _MIXER
        hashes ^= hashes >> 15
    is_within = owners[:count] == owners[length - 1 :]
    return (owners[:count] << 32 | (hashes & 0xFFFFFFFE | parity))[is_within]


def _minhashes(owners: np.ndarray, hashes: np.ndarray, count: int) -> np.ndarray:
    """The MinHash signature of the words and word pairs in each of `count` texts.

    The share of positions at which two signatures agree estimates the texts' Jaccard similarity.
    """
    is_word = hashes % 2 == 0
    owners, hashes = owners[is_word], hashes[is_word]
    minima = np.full((_MINHASHES, count), np.iinfo(np.uint32).max, np.uint32)
    factors = np.random.default_rng(0).integers(2**32, size=_MINHASHES, dtype=np.uint32) | 1
    for least, factor in zip(minima, factors):
        np.minimum.at(least, owners, hashes * factor)
    return minima.T


def _near_duplicates(minima: np.ndarray) -> np.ndarray:
    """A cluster number for each text. Texts that share about half of their words get the same."""
    from scipy.sparse import coo_array, csgraph

    count, links = len(minima), []
    for band in np.ascontiguousarray(minima).view(np.uint64).T:
        _, firsts, places = np.unique(band, return_index=True, return_inverse=True)
        alike = np.flatnonzero((minima == minima[firsts[places]]).mean(axis=1) >= 0.5)
        links.append((alike, firsts[places[alike]]))
    starts, ends = map(np.concatenate, zip(*links))
    graph = coo_array((np.ones(len(starts)), (starts, ends)), (count, count))
    clusters = csgraph.connected_components(graph, directed=False)[1]
    is_template = np.bincount(clusters)[clusters] > min(_MOST_DUPLICATES, count / 2)
    return np.where(is_template, count + np.arange(count), clusters)
