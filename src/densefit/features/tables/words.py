"""Free text as a TF-IDF vector of hashed terms: words, word pairs and character n-grams."""

import re
import zlib
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from densefit.data.split import connected_rows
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
        is_common = is_common[chosen]
        owners, hashes, signatures = _terms_and_signatures(texts)
        distinct, counts = np.unique(hashes, return_counts=True)

        # Texts count as one source if they are from one group, or if they are near-duplicates.
        least = least_sources(groups)
        repeats_in_groups = _repeats(distinct, owners, hashes, groups)
        repeats_in_copies = _repeats(distinct, owners, hashes, _near_duplicates(signatures))
        sources = counts - np.maximum(repeats_in_groups, repeats_in_copies)
        # Words come first, since far more character n-grams compete for the room.
        priorities = counts * np.where(distinct % 2, 1, 3)
        in_common_text = np.searchsorted(distinct, hashes[is_common[owners]])
        sources[in_common_text] = least
        priorities[in_common_text] = priorities.max(initial=0)
        ranked = np.argsort(-priorities, kind="stable")
        shareable = ranked[sources[ranked] >= least]
        kept = np.sort(shareable[:_MOST_TERMS])
        rarities = (1 + np.log(len(texts) / counts[kept])).round(1)
        return cls(distinct[kept], rarities.astype(np.float32), masks_identifiers=True)

    def __len__(self) -> int:
        return len(self.hashes)

    def bags(self, texts: Sequence[str]) -> "csr_array":
        from scipy import sparse

        if not texts:
            return self._bags(texts)
        parts = [self._bags(texts[piece]) for piece in slices(len(texts), _TEXTS_AT_ONCE)]
        return sparse.vstack(parts, format="csr")

    def _bags(self, texts: Sequence[str]) -> "csr_array":
        """TF-IDF, in which the words and the character n-grams each have a Euclidean norm of 1."""
        from scipy.sparse import csr_array

        if self.masks_identifiers:
            texts = [mask_identifiers(text) for text in texts]
        owners, hashes, counts = _terms(texts)
        places = np.searchsorted(self.hashes, hashes)
        is_known = np.append(self.hashes, 0)[places] == hashes
        is_known &= places < len(self)
        owners = owners[is_known]
        places = places[is_known]
        values = (1 + np.log(counts[is_known])) * self.rarities[places]
        halves = 2 * owners + hashes[is_known] % 2  # A text's words, or its character n-grams.
        norms = np.sqrt(np.bincount(halves, values**2))
        values /= norms[halves]
        starts = np.searchsorted(owners, np.arange(len(texts) + 1)).astype(np.int32)
        return csr_array(
            (values.astype(np.float32), places.astype(np.int32), starts), (len(texts), len(self))
        )


def _terms_and_signatures(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each term of each text, the text's index and the term's hash; and each text's MinHash."""
    all_owners = []
    all_hashes = []
    signatures = []
    for piece in slices(len(texts), _TEXTS_AT_ONCE):
        owners, hashes, _ = _terms(texts[piece])
        all_owners.append(owners + piece.start)
        all_hashes.append(hashes)
        signatures.append(_minhashes(owners, hashes, piece.stop - piece.start))
    return np.concatenate(all_owners), np.concatenate(all_hashes), np.concatenate(signatures)


def _repeats(
    distinct: np.ndarray, owners: np.ndarray, hashes: np.ndarray, sources: np.ndarray
) -> np.ndarray:
    """For each distinct term, how many more texts than sources have it. Each text has a source."""
    _, places, sizes = np.unique(sources, return_inverse=True, return_counts=True)
    # Only texts that share their source need to be counted, and they are often few.
    shares_source = sizes[places] > 1
    is_counted = shares_source[owners]
    terms = np.searchsorted(distinct, hashes[is_counted])
    repeats = np.bincount(terms) - count_sources(terms, sources[owners[is_counted]])
    return np.pad(repeats, (0, len(distinct) - len(repeats)))


def _terms(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each term of each text, in order: the text's index, the term's hash, and its count."""
    words = [_WORD.findall(text.casefold()) for text in texts]
    owners = np.repeat(np.arange(len(texts)), list(map(len, words)))
    hashes = np.array([zlib.crc32(word.encode()) for word in chain.from_iterable(words)], np.uint32)
    found = [_ngrams(owners, hashes, length, parity=0) for length in (1, 2)]

    spaced = [_evenly_spaced(text[:_MOST_CHARACTERS].casefold()) for text in texts]
    owners = np.repeat(np.arange(len(texts)), list(map(len, spaced)))
    letters = np.frombuffer("".join(spaced).encode("utf-32-le"), np.uint32)
    found += [_ngrams(owners, letters, length, parity=1) for length in _NGRAM_LENGTHS]
    pairs, counts = np.unique(np.concatenate(found), return_counts=True)
    return pairs >> 32, pairs.astype(np.uint32), counts


def _evenly_spaced(text: str) -> str:
    """The text with exactly one space on either side of each word."""
    return f" {' '.join(text.split())} "


def _ngrams(owners: np.ndarray, items: np.ndarray, length: int, parity: int) -> np.ndarray:
    """Each n-gram within a text, as 64 bits: the text's index, followed by the n-gram's hash."""
    count = max(len(items) - length + 1, 0)
    hashes = np.full(count, length, np.uint32)
    for offset in range(length):
        hashes = (hashes ^ items[offset : offset + count]) * _MIXER
        hashes ^= hashes >> 15
    is_within = owners[:count] == owners[length - 1 :]
    hashes &= 0xFFFFFFFE
    hashes |= parity
    pairs = (owners[:count] << 32) | hashes
    return pairs[is_within]


def _minhashes(owners: np.ndarray, hashes: np.ndarray, count: int) -> np.ndarray:
    """The MinHash signature of the words and word pairs in each of `count` texts.

    The share of positions at which two signatures agree estimates the texts' Jaccard similarity.
    """
    is_word = hashes % 2 == 0
    owners = owners[is_word]
    hashes = hashes[is_word]
    minima = np.full((_MINHASHES, count), np.iinfo(np.uint32).max, np.uint32)
    factors = np.random.default_rng(0).integers(2**32, size=_MINHASHES, dtype=np.uint32) | 1
    for least, factor in zip(minima, factors):
        np.minimum.at(least, owners, hashes * factor)
    return minima.T


def _near_duplicates(signatures: np.ndarray) -> np.ndarray:
    """A cluster number for each text. Texts that share about half of their words get the same."""
    count = len(signatures)
    links = []
    # A band is two positions of the signature. A text is compared with the first that has its band.
    for band in np.ascontiguousarray(signatures).view(np.uint64).T:
        _, firsts, places = np.unique(band, return_index=True, return_inverse=True)
        partners = firsts[places]
        similarities = (signatures == signatures[partners]).mean(axis=1)
        alike = np.flatnonzero(similarities >= 0.5)
        links.append([alike, partners[alike]])
    starts, ends = np.hstack(links)
    clusters = connected_rows(count, starts, ends)
    is_template = np.bincount(clusters)[clusters] > min(_MOST_DUPLICATES, count / 2)
    return np.where(is_template, count + np.arange(count), clusters)
