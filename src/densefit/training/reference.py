"""An earlier name, until its callers have moved."""

from densefit.training.drift_histograms import fit_reference, outcome_shares, with_dependence_of

__all__ = ["fit_reference", "outcome_shares", "with_dependence_of"]
