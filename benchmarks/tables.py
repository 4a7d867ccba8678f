"""Six real tables, three splits each: densefit and its peers, all with their defaults."""

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from benchmarks.pages import machine, table
from densefit import DenseClassifier

# The file, its target (None for the last column), and how pandas reads it.
TABLES: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "Adult": ("adult-train.csv", None, {"header": None, "skipinitialspace": True}),
    "Letter": ("LetterRecognition.csv", "lettr", {}),
    "White wine": ("winequality-white.csv", "quality", {"sep": ";"}),
    "Mammography": ("mammography.csv", None, {"header": None}),
    "Titanic": ("titanic.csv", "Survived", {}),
    "Penguins": ("penguins.csv", "species", {}),
}
# The peers cannot use ids and free text, so no one gets them.
_UNUSED = ["PassengerId", "Name", "Ticket", "Cabin"]


def read(name: str) -> tuple[pd.DataFrame, pd.Series]:
    file, target, options = TABLES[name]
    frame = pd.read_csv(Path(os.environ["DENSEFIT_DATA"], "tables", file), **options)
    frame = frame.drop_duplicates().drop(columns=_UNUSED, errors="ignore").rename(columns=str)
    target = target or frame.columns[-1]
    return frame.drop(columns=target), frame[target]


def _encoded(classifier: Any) -> Any:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=categories
    )
    return make_pipeline(columns, classifier)


def _catboost(inputs: pd.DataFrame, seed: int) -> Any:
    from catboost import CatBoostClassifier

    words = list(inputs.select_dtypes(exclude="number"))
    fill = FunctionTransformer(lambda frame: frame.fillna(dict.fromkeys(words, "")))
    booster = CatBoostClassifier(
        cat_features=words, random_seed=seed, verbose=0, allow_writing_files=False
    )
    return make_pipeline(fill, booster)


PEERS: dict[str, Callable[[pd.DataFrame, int], Any]] = {
    "densefit": lambda _, seed: DenseClassifier(random_state=seed),
    "MLPClassifier": lambda _, seed: _encoded(MLPClassifier(random_state=seed)),
    "HistGradientBoosting": lambda _, seed: _encoded(
        HistGradientBoostingClassifier(early_stopping=False, random_state=seed)
    ),
    "CatBoost": _catboost,
}


def score(classifier: Any, inputs: pd.DataFrame, labels: pd.Series, seed: int) -> list[float]:
    """Return accuracy, log loss and seconds for one split."""
    train, test, train_labels, test_labels = train_test_split(
        inputs, labels, test_size=0.25, random_state=seed, stratify=labels
    )
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        probabilities = classifier.fit(train, train_labels).predict_proba(test)
        seconds, classes = time.perf_counter() - start, np.unique(train_labels)
        loss = log_loss(test_labels, probabilities, labels=classes)
    return [float(np.mean(classes[probabilities.argmax(axis=1)] == test_labels)), loss, seconds]


def run() -> dict[str, Any]:
    DenseClassifier(epochs=1).fit(*read("Penguins"))  # The one-time compile.
    results: dict[str, Any] = {}
    for name in TABLES:
        inputs, labels = read(name)
        results[name] = {
            peer: np.mean(
                [score(make(inputs, seed), inputs, labels, seed) for seed in range(3)], axis=0
            ).tolist()
            for peer, make in PEERS.items()
        }
        print(name, results[name], flush=True)
    return {"machine": machine(), "tables": results}


def render(results: dict[str, Any]) -> str:
    figures = np.array([list(peers.values()) for peers in results["tables"].values()])
    rows = [
        [name, *(f"{a:.1%} ({loss:.3f})" for a, loss, _ in row)]
        for name, row in zip(results["tables"], figures)
    ]
    rows.append(["**Mean**", *(f"**{a:.2%}** ({loss:.3f})" for a, loss, _ in figures.mean(axis=0))])
    rows.append(
        ["**Seconds for all six**", *(f"{each:.1f}" for each in figures[..., 2].sum(axis=0))]
    )
    return f"Test accuracy (log loss), on {results['machine']}.\n\n{table(['Table', *PEERS], rows)}"
