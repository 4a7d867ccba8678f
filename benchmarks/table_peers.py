"""densefit's peers on tables, with their own defaults and their own handling of categories and
gaps.
"""

from collections.abc import Callable

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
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


def densefit(_inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    return (DenseRegressor if is_number else DenseClassifier)(random_state=0)


def catboost(inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    from catboost import CatBoostClassifier, CatBoostRegressor

    words = _categories(inputs)
    kind = CatBoostRegressor if is_number else CatBoostClassifier
    blanks = FunctionTransformer(lambda frame: frame.fillna(dict.fromkeys(words, "")))
    return make_pipeline(blanks, kind(cat_features=words, verbose=0, allow_writing_files=False))


def lightgbm(inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    from lightgbm import LGBMClassifier, LGBMRegressor

    return make_pipeline(
        _as_categories(inputs), (LGBMRegressor if is_number else LGBMClassifier)(verbose=-1)
    )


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


def real_mlp(inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    """It refuses gaps among numbers, so those get the median."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    medians = inputs.select_dtypes("number").median()
    kind = RealMLP_TD_Regressor if is_number else RealMLP_TD_Classifier
    filled = FunctionTransformer(lambda frame: frame.fillna(medians))
    return make_pipeline(filled, _as_categories(inputs), kind(random_state=0, device="cpu"))


def mlp(_inputs: pd.DataFrame, is_number: bool) -> BaseEstimator:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(columns, (MLPRegressor if is_number else MLPClassifier)(random_state=0))


PEERS: dict[str, Peer] = {
    "densefit": densefit,
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "HistGradientBoosting": hist_gradient_boosting,
    "RealMLP": real_mlp,
}
