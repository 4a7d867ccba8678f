"""Earlier names, until their callers have moved."""

from densefit.runs.progress import announce
from densefit.runs.train import conclude, fit_with_progress, training_sample

__all__ = ["announce", "conclude", "fit_with_progress", "training_sample"]
