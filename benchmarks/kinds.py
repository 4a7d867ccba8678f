"""Text, sets of labels, large tables, and whether out-of-fold figures flatter."""

import sys
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union

import densefit
from benchmarks import suite, table_peers
from benchmarks.pages import machine, render_findings
from benchmarks.processes import run_python


def text_peer() -> Pipeline:
    """The terms that densefit reads, and a penalty chosen by cross-validation on training rows."""
    terms = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, min_df=2),
    )
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.3, 1, 3, 10, 30, 100]}, cv=3)
    return make_pipeline(terms, search)


def text(name: str) -> list[str]:
    train, test = suite.read("text", name)
    ours = densefit.DenseClassifier(random_state=0).fit(*train).score(*test)
    peer = text_peer().fit(train.inputs["text"], train.labels)
    theirs = peer.score(test.inputs["text"], test.labels)
    return [
        f"`{name}`, accuracy",
        f"densefit {ours:.2%}; logistic regression {theirs:.2%}",
    ]


def label_sets(name: str) -> list[str]:
    train, test = suite.read("multilabel", name)
    ours, theirs = (
        roc_auc_score(
            test.labels,
            peer(train.inputs, False).fit(*train).predict_proba(test.inputs),
            average="micro",
        )
        for peer in (table_peers.densefit, table_peers.mlp)
    )
    return [
        f"`{name}`, micro-averaged ROC AUC",
        f"densefit {ours:.3f}; `MLPClassifier` on scaled inputs {theirs:.3f}",
    ]


def later_week() -> list[str]:
    folder = suite.folder("in-time")
    metrics = densefit.train(
        folder / "occupancy-train.txt", test=folder / "occupancy-later.txt"
    ).metrics
    held, later = (metrics[part]["accuracy"] for part in ("validation", "test"))
    return ["`occupancy`, accuracy", f"{held:.1%} in validation; {later:.1%} in a later week"]


def flattery() -> list[str]:
    """Stopping, blending and calibrating on a fold all favour it.

    On pure noise, that is all there is.
    """
    ratios: dict[int, list[float]] = {200: [], 2000: []}
    for rows, found in ratios.items():
        for random in map(np.random.default_rng, range(5)):
            model = densefit.train(random.normal(size=(rows, 20)), np.arange(rows) % 2)
            found.append(model.metrics["validation"]["loss"] / np.log(2))
    real = []
    for name in suite.names("classification"):
        train, test = suite.read("classification", name)
        metrics = densefit.train(*train, test=tuple(test)).metrics
        real.append(metrics["validation"]["loss"] / metrics["test"]["loss"])
    noise = " and ".join(
        f"{np.mean(found):.3f} with {rows:,} rows" for rows, found in ratios.items()
    )
    return [
        "Validation log loss ÷ the true log loss, where below 1 would flatter",
        f"On pure noise, {noise}. On the tables above, {np.exp(np.mean(np.log(real))):.3f}",
    ]


def made_up(name: str) -> suite.Labelled:
    random = np.random.default_rng(0)
    if name == "long":
        inputs = pd.DataFrame(random.standard_normal((1_100_000, 30), np.float32))
        signal = (
            inputs[0] * inputs[1]
            + np.sin(2 * inputs[2])
            + (inputs[3] > 1)
            + inputs.iloc[:, 4:12].sum(axis=1) / 3
        )
    else:
        codes = random.integers(1000, size=(55_000, 100))
        inputs = pd.DataFrame(codes).astype("category")
        signal = pd.Series(random.normal(size=1000)[codes[:, :4]].sum(axis=1))
    return suite.Labelled(
        inputs.rename(columns=str), signal + random.logistic(size=len(signal)) > 0
    )


def fit_made_up(name: str, peer: str) -> None:
    inputs, labels = made_up(name)
    cut, start = len(labels) * 10 // 11, time.perf_counter()
    model = table_peers.PEERS[peer](inputs, False).fit(inputs[:cut], labels[:cut])
    print(
        f"{time.perf_counter() - start:.0f} s, {model.score(inputs[cut:], labels[cut:]):.2%} right"
    )


def large(name: str, title: str, peers: tuple[str, ...]) -> list[str]:
    """A process for each, whose peak memory includes the table itself."""
    runs = {peer: run_python("-m", "benchmarks.kinds", name, peer) for peer in peers}
    return [
        title,
        "; ".join(
            f"{peer} {out.strip()}, {peak / 1e3:.1f} GB" for peer, (out, _, peak) in runs.items()
        ),
    ]


def run() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        rows = [*map(text, suite.names("text")), *map(label_sets, suite.names("multilabel"))]
        rows += [later_week(), flattery()]
    rows.append(large("long", "A million synthetic rows of 30 numbers", ("densefit", "CatBoost")))
    rows.append(
        large("wide", "50,000 synthetic rows, 100 columns of 1,000 categories", ("densefit",))
    )
    return {"machine": machine(), "rows": rows}


render = render_findings


if __name__ == "__main__":
    fit_made_up(*sys.argv[1:])
