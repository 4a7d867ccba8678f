"""Recognising categories whose names a model must not store.

A table holds a short hash of each category. It is just long enough to tell the categories from
each other and from new ones, so that each hash still fits a great many texts. Someone who
tried ten billion phone numbers would get a million false matches. That protects a category with
accents or a decimal mark less, since it has a hash for each likely spelling, and a false match
seldom fits them all.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import msgspec
import numpy as np

from densefit.features.tables.category_spellings import likely_spellings, respelled
from densefit.features.tables.columns import UNSEEN
from densefit.support.graph import Value

# One in this many of all other texts matches a column's first table by chance.
_ODDS = 10_000
_MODULI_TRIED = 20
_LARGEST_MODULUS = 2**32


class HashTable(msgspec.Struct, frozen=True, tag="table"):
    keys: np.ndarray  # Sorted. Each is the MurmurHash3 of a spelling, modulo `modulus`.
    codes: np.ndarray  # The category that each key stands for.
    modulus: int
    is_exact: bool  # Whether a text is hashed as it is written, and not respelled.

    @classmethod
    def fit(cls, entries: Sequence[tuple[str, int]], odds: int, is_exact: bool) -> Self:
        """Each entry is a spelling and its code. A key that two codes would share is left out."""
        spellings, codes = zip(*entries)
        hashes = _hashes(spellings)
        least = min(odds * len(entries), _LARGEST_MODULUS)
        moduli = range(least, least + _MODULI_TRIED)
        modulus = min(moduli, key=lambda modulus: _clashes(hashes % modulus))
        keys, firsts, counts = np.unique(hashes % modulus, return_index=True, return_counts=True)
        is_unique = counts == 1
        own_codes = np.array(codes, np.int32)[firsts[is_unique]]
        return cls(keys[is_unique].astype(np.uint32), own_codes, modulus, is_exact)

    def look_up(self, texts: Iterable[str]) -> np.ndarray:
        if not self.is_exact:
            texts = map(respelled, texts)
        keys = _hashes(texts) % self.modulus
        if not len(self.keys):
            return np.full(len(keys), UNSEEN)
        places = np.searchsorted(self.keys, keys.astype(np.uint32)).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.codes[places], UNSEEN)

    def onnx(self, cells: Value) -> Value:
        texts = cells if self.is_exact else cells.lower_case().unpadded()
        keys = texts.hashed().op("Mod", np.array(self.modulus, np.int64))
        return keys.look_up_integers(self.keys, self.codes, int(UNSEEN)).astype(np.float64)

    def keeping(self, used: np.ndarray) -> Self:
        is_used = np.isin(self.codes, used)
        return msgspec.structs.replace(self, keys=self.keys[is_used], codes=self.codes[is_used])


class HashBuckets(msgspec.Struct, frozen=True, tag="buckets"):
    """The hashed categories of format 3. Their texts are not known, so they cannot be migrated.

    A text's bucket is (hash // len(shifts) + shifts[hash % len(shifts)]) % len(codes).
    """

    shifts: np.ndarray
    codes: np.ndarray  # The category code of each bucket, or -1 if it is empty.
    digits: int | None = None  # If all were whole numbers: their padded width, or else 0.

    def look_up(self, texts: Sequence[str]) -> np.ndarray:
        # Bytes change case as an exported graph's strings do: in their ASCII letters alone.
        hashes = _hashes(self._padded(text).encode().lower() for text in texts)
        quotients, remainders = np.divmod(hashes, len(self.shifts))
        return self.codes[(quotients + self.shifts[remainders]) % len(self.codes)]

    def onnx(self, cells: Value) -> Value:
        hashes = cells.lower_case().hashed()
        count = np.array(len(self.shifts), np.int64)
        shifts = cells.graph.node("Gather", self.shifts.astype(np.int64), hashes.op("Mod", count))
        buckets = (hashes / count + shifts).op("Mod", np.array(len(self.codes), np.int64))
        return cells.graph.node("Gather", self.codes, buckets).astype(np.float64)

    def keeping(self, used: np.ndarray) -> Self:
        codes = np.where(np.isin(self.codes, used), self.codes, -1)
        return msgspec.structs.replace(self, codes=codes)

    def _padded(self, text: str) -> str:
        whole = text.strip("'").removesuffix(".0")
        if self.digits is None or not whole.isdigit():
            return text
        unpadded = whole.lstrip("0") or "0"
        return unpadded.zfill(self.digits)


def fit_hash_tables(codes: Mapping[str, int], earlier_tables: int) -> list[HashTable]:
    """A table that matches any spelling, and one for look-alikes such as aB and Ab, if needed.

    Each update adds tables. They get ever longer odds, so that all of them together match fewer
    than one new category in a thousand.
    """
    odds = _ODDS * (1 + earlier_tables) ** 2
    entries = []
    for text, code in codes.items():
        entries += [(spelling, code) for spelling in likely_spellings(text)]
    tables = [HashTable.fit(entries, odds, is_exact=False)]
    found = tables[0].look_up(codes)
    look_alikes = [entry for entry, code in zip(codes.items(), found) if code == UNSEEN]
    if look_alikes:
        tables.append(HashTable.fit(look_alikes, odds, is_exact=True))
    return tables


def _hashes(texts: Iterable[str | bytes]) -> np.ndarray:
    from sklearn.utils import murmurhash3_32

    return np.array([murmurhash3_32(text, positive=True) for text in texts], np.int64)


def _clashes(keys: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(keys)) == 0))
