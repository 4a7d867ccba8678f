"""Matplotlib plots. Each takes the axes to draw on as `ax`, or makes new ones, and returns them."""

from densefit.plots.diagrams import activations, network
from densefit.plots.distributions import distribution_shift
from densefit.plots.effects import dependence, feature_importance
from densefit.plots.images import augmented_samples, mistakes, saliency, samples, weights
from densefit.plots.numbers import coverage, predicted_against_true, residuals
from densefit.plots.points import clusters, decision_boundary, labelled_points
from densefit.plots.predictions import (
    calibration,
    confusion_matrix,
    lift,
    precision_recall,
    reliability,
    roc,
)
from densefit.plots.training import convergence, gradient_norm, learning_curve, search_results

__all__ = [
    "activations",
    "augmented_samples",
    "calibration",
    "clusters",
    "confusion_matrix",
    "convergence",
    "coverage",
    "decision_boundary",
    "dependence",
    "distribution_shift",
    "feature_importance",
    "gradient_norm",
    "labelled_points",
    "learning_curve",
    "lift",
    "mistakes",
    "network",
    "precision_recall",
    "predicted_against_true",
    "reliability",
    "residuals",
    "roc",
    "saliency",
    "samples",
    "search_results",
    "weights",
]
