"""densefit's peers on tables, with their own defaults and their own handling of categories and
gaps.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import optuna
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from densefit import DenseClassifier, DenseRegressor

# Takes the training inputs, and whether the target is a number.
Peer = Callable[[pd.DataFrame, bool], BaseEstimator]


def _categories(inputs: pd.DataFrame) -> list[str]:
    return list(inputs.select_dtypes(exclude=["number", "bool"]))


def _as_categories(inputs: pd.DataFrame) -> FunctionTransformer:
    types = {name: inputs[name].astype("category").dtype for name in _categories(inputs)}
    return FunctionTransformer(lambda frame: frame.astype(types))


def with_date_parts(peer: Peer, inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    """Boosting cannot read a date, so it gets the date's parts, as its users would give them."""
    dates = [name for name in inputs.select_dtypes(exclude="number") if _are_dates(inputs[name])]
    if not dates:
        return peer(inputs, is_number)
    split = FunctionTransformer(partial(_split_dates, dates))
    return make_pipeline(split, peer(split.transform(inputs), is_number))


def _are_dates(column: pd.Series) -> bool:
    return column.dropna().head(100).astype(str).str.match(r"\d{4}-\d\d-\d\d").all()


def _split_dates(names: list[str], inputs: pd.DataFrame) -> pd.DataFrame:
    parts = {}
    for name in names:
        dates = pd.to_datetime(inputs[name], format="ISO8601")
        parts[name] = (dates - pd.Timestamp(0)).dt.total_seconds()
        for part in ("month", "day", "dayofweek", "dayofyear", "hour"):
            parts[f"{name}_{part}"] = getattr(dates.dt, part)
    return inputs.assign(**parts)


def densefit(_inputs: pd.DataFrame, is_number: bool, seconds: float | None = None) -> BaseEstimator:
    return (DenseRegressor if is_number else DenseClassifier)(random_state=0, time=seconds)


def catboost(inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    from catboost import CatBoostClassifier, CatBoostRegressor

    words = _categories(inputs)
    kind = CatBoostRegressor if is_number else CatBoostClassifier
    blanks = FunctionTransformer(lambda frame: frame.fillna(dict.fromkeys(words, "")))
    return make_pipeline(blanks, kind(cat_features=words, verbose=0, allow_writing_files=False))


def chimeraboost(inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    from chimeraboost import ChimeraBoostClassifier, ChimeraBoostRegressor

    places = [inputs.columns.get_loc(name) for name in _categories(inputs)]
    kind = ChimeraBoostRegressor if is_number else ChimeraBoostClassifier
    return kind(cat_features=places or None, random_state=0)


def lightgbm(inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    from lightgbm import LGBMClassifier, LGBMRegressor

    return make_pipeline(
        _as_categories(inputs), (LGBMRegressor if is_number else LGBMClassifier)(verbose=-1)
    )


class TunedLightGbm(BaseEstimator):
    """Optuna's search over five folds with early stopping. The best trial's folds are averaged."""

    def __init__(self, is_number: bool, seconds: float) -> None:
        self.is_number, self.seconds = is_number, seconds

    def fit(self, inputs: pd.DataFrame, labels: pd.Series) -> Self:
        import lightgbm

        deadline, best = time.perf_counter() + self.seconds, np.inf
        kind = lightgbm.LGBMRegressor if self.is_number else lightgbm.LGBMClassifier
        splitter = (KFold if self.is_number else StratifiedKFold)(5, shuffle=True, random_state=0)

        def loss(trial: optuna.Trial) -> float:
            nonlocal best
            settings, models = _lightgbm_settings(trial), []
            for kept, held in splitter.split(inputs, labels):
                if trial.number and time.perf_counter() > deadline:
                    raise optuna.TrialPruned
                model = kind(n_estimators=3000, subsample_freq=1, verbose=-1, **settings).fit(
                    inputs.iloc[kept],
                    labels.iloc[kept],
                    eval_set=[(inputs.iloc[held], labels.iloc[held])],
                    callbacks=[lightgbm.early_stopping(50, verbose=False)],
                )
                models.append(model)
            mean = np.mean([next(iter(each.best_score_["valid_0"].values())) for each in models])
            if mean < best:
                best, self.models_ = mean, models
            return float(mean)

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
        study.enqueue_trial({"rate": 0.05, "leaves": 31, "leaf": 20, "columns": 0.8, "l2": 1})
        study.optimize(loss, timeout=self.seconds)
        return self

    def predict(self, inputs: pd.DataFrame) -> np.ndarray:
        return np.mean([each.predict(inputs) for each in self.models_], axis=0)

    def predict_proba(self, inputs: pd.DataFrame) -> np.ndarray:
        return np.mean([each.predict_proba(inputs) for each in self.models_], axis=0)


def _lightgbm_settings(trial: optuna.Trial) -> dict[str, float]:
    return {
        "learning_rate": trial.suggest_float("rate", 0.015, 0.15, log=True),
        "num_leaves": trial.suggest_int("leaves", 4, 200, log=True),
        "min_child_samples": trial.suggest_int("leaf", 2, 100, log=True),
        "colsample_bytree": trial.suggest_float("columns", 0.3, 1),
        "subsample": trial.suggest_float("rows", 0.6, 1),
        "reg_lambda": trial.suggest_float("l2", 0.01, 30, log=True),
        "cat_smooth": trial.suggest_float("smoothing", 1, 100, log=True),
    }


def tuned_lightgbm(inputs: pd.DataFrame, is_number: bool, seconds: float) -> BaseEstimator:
    return make_pipeline(_as_categories(inputs), TunedLightGbm(is_number, seconds))


def hist_gradient_boosting(inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    """It takes at most 255 categories in a column, so the rarest beyond that are lumped."""
    words = _categories(inputs)
    codes = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=float("nan"), max_categories=255
    )
    kind = HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier
    columns = make_column_transformer((codes, words), remainder="passthrough")
    return make_pipeline(
        columns, kind(categorical_features=list(range(len(words))) or None, random_state=0)
    )


def pytabkit_network(name: str, inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    """These refuse gaps among numbers, so those get the median.

    A classifier stops early by its log loss, since that is what the benchmark reports.
    """
    import pytabkit

    medians = inputs.select_dtypes("number").median()
    kind = getattr(pytabkit, f"{name}_{'Regressor' if is_number else 'Classifier'}")
    stopping = {} if is_number else {"val_metric_name": "cross_entropy"}
    filled = FunctionTransformer(lambda frame: frame.fillna(medians))
    return make_pipeline(
        filled, _as_categories(inputs), kind(random_state=0, device="cpu", **stopping)
    )


def mlp(_inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(columns, (MLPRegressor if is_number else MLPClassifier)(random_state=0))


PEERS: dict[str, Peer] = {
    "densefit": densefit,
    "CatBoost": partial(with_date_parts, catboost),
    "ChimeraBoost": partial(with_date_parts, chimeraboost),
    "LightGBM": partial(with_date_parts, lightgbm),
    "HistGradientBoosting": partial(with_date_parts, hist_gradient_boosting),
}
NETWORKS: dict[str, Peer] = {
    "RealMLP": partial(pytabkit_network, "RealMLP_TD"),
    "TabM": partial(pytabkit_network, "TabM_D"),
}
