"""Earlier names, until their callers have moved."""

from densefit.training.final_model import build_predictor
from densefit.training.final_model import build_predictor as build_record

__all__ = ["build_predictor", "build_record"]
