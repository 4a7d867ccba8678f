"""Temporary: lets code that still expects a bare array work on `Encoded`."""
# ruff: noqa: ANN001, ANN204

from typing import TYPE_CHECKING

import numpy as np


class ActsAsArray:
    if not TYPE_CHECKING:

        @property
        def __class__(self):
            return type(self.array) if hasattr(self.array, "tocsr") else type(self)

        def __reduce_ex__(self, protocol):
            return type(self), (self.array, self.bags)

        def __getattr__(self, name):
            if name.startswith("__") or name == "array":
                raise AttributeError(name)
            return self.array if name == "numbers" else getattr(self.array, name)

        def __array__(self, dtype=None, copy=None):
            return np.array(self.cells(), dtype, copy=copy)

        def __truediv__(self, other):
            return self.array / other

        def __iter__(self):
            return iter(self.array)


class ArrayThatActsAsEncoded(np.ndarray):
    """ONNX Runtime accepts only a real array from `Model.encode`."""

    def __getattr__(self, name: str) -> object:
        from densefit.features.encoded import Encoded

        return getattr(Encoded.of(self), name)
