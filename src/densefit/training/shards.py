"""An earlier name, until its caller has moved."""

from densefit.training.feeder import Feeder as ShardFeeder

__all__ = ["ShardFeeder"]
