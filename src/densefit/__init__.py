"""Fast fully connected networks for tables and images, with readable backpropagation."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from densefit import net, plots
    from densefit.estimator import DenseClassifier, DenseRegressor
    from densefit.model.compare import compare
    from densefit.model.comparison import Comparison
    from densefit.model.drift import Drift
    from densefit.model.explanation import Explanation
    from densefit.model.loading import load
    from densefit.model.model import Model
    from densefit.model.settings.config import Config
    from densefit.model.subgroups import Subgroups
    from densefit.runs.train import train
    from densefit.runs.tuning.curve import CurveResult, curve
    from densefit.runs.tuning.search import SearchResult, search
    from densefit.runs.tuning.space import LogRange, Range
    from densefit.runs.update import UpdatedModel, update
    from densefit.support.errors import DensefitError, DensefitWarning, DivergedError
    from densefit.tasks.evaluation import Evaluation
    from densefit.training.trained_model import Interrupted, TrainedModel, UnreachableError

# Imported on first use, so that the command starts quickly.
_HOMES = {
    "train": "runs.train",
    "update": "runs.update",
    "compare": "model.compare",
    "DensefitError": "support.errors",
    "DensefitWarning": "support.errors",
    "DivergedError": "support.errors",
    "DenseClassifier": "estimator",
    "DenseRegressor": "estimator",
    "Model": "model.model",
    "load": "model.loading",
    "Config": "model.settings.config",
    "Comparison": "model.comparison",
    "Drift": "model.drift",
    "Explanation": "model.explanation",
    "Subgroups": "model.subgroups",
    "Evaluation": "tasks.evaluation",
    "TrainedModel": "training.trained_model",
    "UpdatedModel": "runs.update",
    "Interrupted": "training.trained_model",
    "UnreachableError": "training.trained_model",
    "curve": "runs.tuning.curve",
    "CurveResult": "runs.tuning.curve",
    "SearchResult": "runs.tuning.search",
    "search": "runs.tuning.search",
    "LogRange": "runs.tuning.space",
    "Range": "runs.tuning.space",
}

__all__ = [
    "Comparison",
    "Config",
    "CurveResult",
    "DenseClassifier",
    "DenseRegressor",
    "DensefitError",
    "DensefitWarning",
    "DivergedError",
    "Drift",
    "Evaluation",
    "Explanation",
    "Interrupted",
    "LogRange",
    "Model",
    "Range",
    "SearchResult",
    "Subgroups",
    "TrainedModel",
    "UnreachableError",
    "UpdatedModel",
    "compare",
    "curve",
    "load",
    "net",
    "plots",
    "search",
    "train",
    "update",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        # A fork during one of these imports could otherwise leave the child deadlocked.
        importlib.import_module("densefit.support.forks")
    if name in _HOMES:
        return getattr(importlib.import_module(f"densefit.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"densefit.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("densefit")
    raise AttributeError(f"module 'densefit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
