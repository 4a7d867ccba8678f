"""Earlier names, until their callers have moved."""

from densefit.training.trained_model import Interrupted, TrainedModel, UnreachableError

__all__ = ["Interrupted", "TrainedModel", "UnreachableError", "fit"]


def fit(*arguments, **keywords):
    return __import__("importlib").import_module("densefit.runs.train").fit(*arguments, **keywords)


# ruff: noqa: ANN002, ANN003, ANN201
