"""Feature hashing for the categories whose names a model must not store.

Every possible text falls into some bucket, and there are only a few buckets for each category of
training. So a bucket does not say which text filled it: about one in eight of all texts finds a
filled one. Fewer buckets would hide more, but cost accuracy on tables of many rare codes.
"""

import string
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from densefit.features.tables.columns import UNSEEN
from densefit.support.graph import Value

BUCKETS_PER_VALUE = 8

_LEAST_BUCKETS = 64
_MOST_REDRAWS = 100
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def ascii_lower(text: str) -> str:
    """Lower case as an ONNX graph gives it, without a locale."""
    return text.translate(_ASCII_LOWER)


class HashedCategories(msgspec.Struct, frozen=True):
    """A text's bucket is (hash // len(shifts) + shifts[hash % len(shifts)]) % len(codes).

    The shifts are random, and are drawn again until no two common categories share a bucket. This
    is the "hash and displace" way to perfect hashing. Rare categories fall where they may.
    """

    shifts: np.ndarray
    codes: np.ndarray  # The category code of each bucket, or UNSEEN if it is empty.
    digits: int | None = None  # If all were whole numbers: their padded width, or else 0.

    @classmethod
    def fit(
        cls, texts: Sequence[str], sources: np.ndarray, is_common: np.ndarray, first_code: int
    ) -> Self:
        size, random = max(_LEAST_BUCKETS, BUCKETS_PER_VALUE * len(texts)), np.random.default_rng(0)
        shifts = random.integers(size, size=len(texts), dtype=np.int32)
        hashes = _hashes(texts)
        apart = np.unique(hashes[is_common])
        for _ in range(_MOST_REDRAWS):
            firsts = np.unique(_buckets(apart, shifts, size), return_index=True)[1]
            if not len(clashing := np.delete(apart, firsts)):
                break
            shifts[clashing % len(shifts)] = random.integers(size, size=len(clashing))

        # Ties keep the buckets' order. An alphabetical one would help to guess the texts.
        totals = np.bincount(_buckets(hashes, shifts, size), sources, size)
        ranked = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        codes = np.full(size, UNSEEN, np.int32)
        codes[ranked] = first_code + np.arange(len(ranked))
        return cls(shifts, codes, _padded_width(texts))

    @classmethod
    def empty(cls, texts: Sequence[str]) -> Self:
        """Buckets that keep these texts apart, but hold no code yet."""
        fitted = cls.fit(texts, np.ones(len(texts)), np.ones(len(texts), bool), 0)
        return msgspec.structs.replace(fitted, codes=np.full_like(fitted.codes, UNSEEN))

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return self.codes[self._buckets_of(texts)]

    def adding(self, texts: Sequence[str], first_code: int) -> Self:
        """Give the empty buckets of these texts the codes from `first_code` on."""
        codes, buckets = self.codes.copy(), np.unique(self._buckets_of(texts))
        buckets = buckets[codes[buckets] == UNSEEN]
        codes[buckets] = first_code + np.arange(len(buckets))
        return msgspec.structs.replace(self, codes=codes)

    def onnx(self, lower_case: Value) -> Value:
        graph, count = lower_case.graph, np.array(len(self.shifts), np.int64)
        hashes = lower_case.op("MurmurHash3", domain="com.microsoft", seed=0, positive=1)
        hashes = hashes.astype(np.int64)
        shifts = graph.node("Gather", self.shifts.astype(np.int64), hashes.op("Mod", count))
        buckets = (hashes / count + shifts).op("Mod", np.array(len(self.codes), np.int64))
        return graph.node("Gather", self.codes, buckets).astype(np.float64)

    def keeping(self, used: np.ndarray) -> Self | None:
        """Empty the buckets whose codes no feature uses. None if that empties them all."""
        codes = np.where(np.isin(self.codes, used), self.codes, UNSEEN).astype(np.int32)
        return msgspec.structs.replace(self, codes=codes) if codes.max() >= 0 else None

    def _buckets_of(self, texts: Sequence[str]) -> np.ndarray:
        if self.digits is not None:  # A spreadsheet may have turned 02111 into 2111 or 2111.0.
            wholes = (text.strip("'").removesuffix(".0") for text in texts)
            texts = [
                (whole.lstrip("0") or "0").zfill(self.digits) if whole.isdigit() else text
                for text, whole in zip(texts, wholes)
            ]
        return _buckets(_hashes(texts), self.shifts, len(self.codes))


def _hashes(texts: Sequence[str]) -> np.ndarray:
    from sklearn.utils import murmurhash3_32

    return np.array([murmurhash3_32(ascii_lower(text), positive=True) for text in texts], np.int64)


def _buckets(hashes: np.ndarray, shifts: np.ndarray, size: int) -> np.ndarray:
    return (hashes // len(shifts) + shifts[hashes % len(shifts)]) % size


def _padded_width(texts: Sequence[str]) -> int | None:
    """The width to which zeros pad these whole numbers, 0 if none do, and None for other texts."""
    if not all(text.isascii() and text.isdigit() for text in texts):
        return None
    width = max((len(text) for text in texts if text[0] == "0"), default=0)
    is_regular = all((text.lstrip("0") or "0").zfill(width) == text for text in texts)
    return width if is_regular else None
