"""The metrics that a user may ask for, and what other libraries call them."""

import difflib
import re
from typing import Literal, get_args

MetricName = Literal["log_loss", "roc_auc", "accuracy", "f1_macro", "rmse", "mae", "rmsle"]

REGRESSION_METRICS = ("rmse", "mae", "rmsle")

# The names in scikit-learn, CatBoost, LightGBM and XGBoost, as `_plain` spells them.
_OTHER_NAMES = {
    "log_loss": ("logloss", "binarylogloss", "multilogloss", "mlogloss", "crossentropy",
                 "multiclass"),
    "roc_auc": ("auc", "auroc", "roc", "rocauc", "rocaucovr", "gini"),
    "accuracy": ("acc", "accuracy", "zeroone", "merror"),
    "f1_macro": ("f1macro", "macrof1", "totalf1"),
    "rmse": ("rmse", "mse", "l2", "r2", "rootmeansquarederror", "meansquarederror"),
    "mae": ("mae", "l1", "meanabsoluteerror"),
    "rmsle": ("rmsle", "msle", "rootmeansquaredlogerror", "meansquaredlogerror"),
}  # fmt: skip
# These are other metrics altogether, for which another setting does the job.
_OTHER_SETTINGS = {
    "f1": "use f1_macro, or decide=f1 for the F1 of the positive class alone",
    "precision": "use decide=precision=0.8, with the precision that you need",
    "recall": "use decide=recall=0.9, with the recall that you need",
    "balancedaccuracy": "use class_weight=balanced",
    "poisson": "use loss=poisson",
    "tweedie": "use loss=tweedie",
}


def metric_hint(name: str) -> str | None:
    """What to use in place of a metric that densefit does not know by this name."""
    plain = _plain(name)
    if plain in _OTHER_SETTINGS:
        return _OTHER_SETTINGS[plain]
    for metric, others in _OTHER_NAMES.items():
        if plain in others:
            return f"use {metric}"
    close = difflib.get_close_matches(name.lower(), get_args(MetricName), n=1, cutoff=0.8)
    return f"did you mean {close[0]}?" if close else None


def _plain(name: str) -> str:
    """Drop the case, the punctuation, CatBoost's options and scikit-learn's affixes."""
    without_options, _, _ = name.lower().partition(":")
    letters = re.sub(r"[^a-z\d]", "", without_options)
    return letters.removeprefix("neg").removesuffix("score")
