"""The metrics that a user may ask for. The command's help imports this, so it must stay light."""

from typing import Literal

MetricName = Literal["log_loss", "roc_auc", "accuracy", "f1_macro", "rmse", "mae", "rmsle"]
REGRESSION_METRICS = ("rmse", "mae", "rmsle")
