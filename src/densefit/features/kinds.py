"""Temporary: `AnyFeatures` has moved to `fitting`."""

from densefit.features.fitting import AnyFeatures

__all__ = ["AnyFeatures"]
