"""The hashed categories of format 3, which can only be read: their texts are not known."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from densefit.support.graph import Value


class HashBuckets(msgspec.Struct, frozen=True, tag="buckets"):
    """A text's bucket is (hash // len(shifts) + shifts[hash % len(shifts)]) % len(codes)."""

    shifts: np.ndarray
    codes: np.ndarray  # The category code of each bucket, or -1 if it is empty.
    digits: int | None = None  # If all were whole numbers: their padded width, or else 0.

    def look_up(self, texts: Sequence[str]) -> np.ndarray:
        from sklearn.utils import murmurhash3_32

        # Bytes change case as an exported graph's strings do: in their ASCII letters alone.
        spellings = [self._padded(text).encode().lower() for text in texts]
        hashes = np.array([murmurhash3_32(text, positive=True) for text in spellings], np.int64)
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
        return (whole.lstrip("0") or "0").zfill(self.digits)
