"""Hints for a setting or a value that does not exist, which is often another library's."""

import difflib
import re
from collections.abc import Callable, Collection
from typing import get_args

from densefit.tasks.metric_names import MetricName

# What to use in place of a name from scikit-learn, CatBoost, XGBoost, LightGBM or Keras. Our own
# names are in braces, so that the command can write them as options.
_OTHER_NAMES = {
    "label label_column target_column": "{target}",
    "y": "{target} for a column's name, or in Python give the labels after the data",
    "drop exclude ignored_features": "{ignore}",
    "cat_features categorical_feature categorical_features": "{categorical}",
    "text_features": "{text}",
    "monotone_constraints monotonic_cst": "{increasing} or {decreasing}",
    "eval_metric scoring": "{metric}",
    "objective loss_function criterion": "{loss}",
    "eval_set X_val val valid": "{validation_data}",
    "validation_fraction validation_split test_size split": "{validation}",
    "n_splits nfold kfold": "{folds}",
    "random_state random_seed": "{seed}",
    "n_jobs thread_count num_threads nthread": "{threads}",
    "gpu task_type": "{device} with the value cuda or mps",
    "max_iter max_fun iterations n_estimators num_boost_round": "{epochs}, or {time} for a budget",
    "time_limit time_budget max_time timeout": "{time}",
    "hidden_layer_sizes layers depth max_depth": "{hidden} for the units in each layer",
    "solver": "{optimiser}",
    "epsilon": "{optimiser}, whose epsilon is fixed",
    "alpha": "{l2}, which is alpha / batch_size",
    "l2_leaf_reg reg_lambda": "{weight_decay}",
    "learning_rate_init lr eta": "{learning_rate}",
    "power_t": "{schedule} and {decay}",
    "beta_1 nesterovs_momentum": "{momentum}",
    "beta_2": "{square_momentum}",
    "early_stopping early_stopping_rounds n_iter_no_change tol": "{patience}",
    "class_weights auto_class_weights scale_pos_weight": "{class_weight}",
    "threshold": "{decide} with a value such as threshold=0.3",
    "recall": "{decide} with a value such as recall=0.9",
    "o output output_dir save": "{out}",
    "warm_start": "the update command, model.update(X, y), or an estimator's partial_fit(X, y)",
    "verbose silent": "progress in train(), or callbacks and history_ in an estimator",
}
# For each setting, what to use in place of other libraries' values.
_OTHER_VALUES = {
    "loss": {
        "mae l1 absolute_error mean_absolute_error": "absolute",
        "mse rmse l2 squared_error mean_squared_error": "squared",
        "logloss log_loss crossentropy multiclass binary_crossentropy": "cross_entropy",
    },
    "task": {"binary multiclass": "classification"},
    "optimiser": {"adam": "adamw"},
    "activation": {"logistic": "sigmoid"},
    "device": {"gpu": "cuda, or mps on a Mac"},
    "threads": {"-1 0": "the default, which is one thread for each core"},
}
# The same for metrics, as `_metric_hint` spells them. Some need another setting altogether.
_OTHER_METRICS = {
    "logloss binarylogloss multilogloss mlogloss crossentropy multiclass": "log_loss",
    "auc auroc roc rocauc rocaucovr gini": "roc_auc",
    "acc accuracy zeroone merror": "accuracy",
    "f1macro macrof1 totalf1": "f1_macro",
    "rmse mse l2 r2 rootmeansquarederror meansquarederror": "rmse",
    "mae l1 meanabsoluteerror": "mae",
    "rmsle msle rootmeansquaredlogerror meansquaredlogerror": "rmsle",
    "f1": "f1_macro, or decide=f1 for the F1 of the positive class alone",
    "precision": "decide=precision=0.8, with the precision that you need",
    "recall": "decide=recall=0.9, with the recall that you need",
    "balancedaccuracy": "class_weight=balanced",
    "poisson": "loss=poisson",
    "tweedie": "loss=tweedie",
}
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_LEAST_LIKENESS = 0.75  # Any lower, and "iterations" would suggest "rotation".


def name_hint(name: str, known: Collection[str], spelled: Callable[[str], str] = str) -> str:
    """What may have been meant by a name that is not among the `known`, or an empty string."""
    advice = _look_up(name, _OTHER_NAMES)
    if advice and set(_PLACEHOLDER.findall(advice)) <= set(known):
        return "here, use " + _PLACEHOLDER.sub(lambda match: spelled(match[1]), advice)
    close = difflib.get_close_matches(name, known, n=1, cutoff=_LEAST_LIKENESS)
    return f"did you mean {spelled(close[0])!r}?" if close else ""


def value_hint(name: str, value: object) -> str:
    """What may have been meant by a value that this setting cannot take, or an empty string."""
    text = str(value).lower()
    if name == "metric":
        return _metric_hint(text)
    if ours := _look_up(text, _OTHER_VALUES.get(name, {})):
        return f"here, use {ours}"
    is_number = bool(re.fullmatch(r"-?[\d.]+%?", text))
    if name == "precision" and is_number and "." in text:
        return f"it is a number format. For a threshold, use decide with the value precision={text}"
    if name == "validation" and not is_number:
        return "it is a share of the rows. For a set of your own, use --validation-data"
    if name == "folds" and not is_number:
        return "it is a number. For folds of your own, use fold_column, or cv in Python"
    if name == "output":
        return "it is softmax or sigmoid. For the run folder, use --out"
    if name == "time":
        return "give a positive number of seconds, or a length such as 90s, 5m or 1.5h"
    if name == "hidden":
        return "give the units in each layer, such as 64,64, or none"
    return ""


def _metric_hint(name: str) -> str:
    """Punctuation, CatBoost's options and scikit-learn's affixes play no part in the look-up."""
    without_options, _, _ = name.partition(":")
    letters = re.sub(r"[^a-z\d]", "", without_options)
    if ours := _look_up(letters.removeprefix("neg").removesuffix("score"), _OTHER_METRICS):
        return f"use {ours}"
    close = difflib.get_close_matches(name, get_args(MetricName), n=1, cutoff=0.8)
    return f"did you mean {close[0]}?" if close else ""


def _look_up(word: str, table: dict[str, str]) -> str:
    """Each key of the table is several words, which have the same entry."""
    for words, entry in table.items():
        if word in words.split():
            return entry
    return ""
