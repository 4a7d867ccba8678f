"""The suite's tables: densefit at three budgets, and its peers, on the same test rows."""

import time
import warnings
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import suite
from benchmarks.pages import DOCS, machine, table
from benchmarks.table_peers import PEERS, Peer, densefit, tuned_lightgbm
from densefit import Model
from densefit.plots.style import axes_for

Figures = dict[str, float]
Results = dict[str, list[Figures]]  # On one table: each contender's figures, for each split.

_KINDS = {"classification": "Log loss", "regression": "RMSE"}
_REFERENCE = "CatBoost"
_SHORT, _LONG, _TUNED = "densefit, short", "densefit, long", "LightGBM, tuned"
_SPLITS = 3
_NETWORKS, _MOST_ROWS_FOR_NETWORKS = ("RealMLP", "TabM"), 2500  # Larger tables take minutes each.


def measure(peer: Peer, kind: str, name: str, split: int = 0) -> Figures:
    train, test = suite.read(kind, name, split)
    is_number, start = kind == "regression", time.perf_counter()
    model = peer(train.inputs, is_number).fit(*train)
    answers = model.predict(test.inputs) if is_number else model.predict_proba(test.inputs)
    figures = {"seconds": time.perf_counter() - start}
    if is_number:
        figures["error"] = root_mean_squared_error(test.labels, answers)
    else:
        figures["error"] = log_loss(test.labels, answers, labels=np.unique(train.labels))
    if peer is densefit and is_number:
        figures |= _range_figures(model.model_, test)
    return figures


def _range_figures(model: Model, test: suite.Labelled) -> Figures:
    lower, upper = model.predict_interval(test.inputs).T
    coverage = float(test.labels.between(lower, upper).mean())
    one_width = 2 * np.quantile(np.abs(model.predict(test.inputs) - test.labels), coverage)
    return {"coverage": coverage, "width": float(np.mean(upper - lower) / one_width)}


def _on_table(kind: str, name: str) -> Results:
    def on_splits(peer: Peer, count: int) -> list[Figures]:
        return [measure(peer, kind, name, split) for split in range(count)]

    found = {key: on_splits(peer, _SPLITS) for key, peer in PEERS.items() if key not in _NETWORKS}
    seconds = _mean(found[_REFERENCE], "seconds")
    found[_SHORT] = on_splits(partial(densefit, seconds=max(seconds / 10, 0.3)), _SPLITS)
    found[_LONG] = on_splits(partial(densefit, seconds=10 * seconds), 1)
    found[_TUNED] = on_splits(partial(tuned_lightgbm, seconds=10 * seconds), 1)
    if len(suite.read(kind, name)[0].labels) <= _MOST_ROWS_FOR_NETWORKS:
        found |= {key: on_splits(PEERS[key], 1) for key in _NETWORKS}
    print(name, found, flush=True)
    return found


def run() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        for kind, name in (("classification", "mlc_churn"), ("regression", "ames")):
            measure(partial(densefit, seconds=10), kind, name)  # The one-time compile.
        found = {
            kind: {name: _on_table(kind, name) for name in suite.names(kind)} for kind in _KINDS
        }
    return {"machine": machine()} | found


def _mean(splits: list[Figures], key: str) -> float:
    return geometric_mean(each[key] for each in splits)


def _ratio(results: Results, contender: str, key: str) -> float:
    """Against the reference, on the splits that the contender ran on."""
    own = results[contender]
    return _mean(own, key) / _mean(results[_REFERENCE][: len(own)], key)


def _ratios(tables: dict[str, Results], contender: str, key: str) -> np.ndarray:
    return np.array([_ratio(each, contender, key) for each in tables.values() if contender in each])


def _contenders(tables: dict[str, Results]) -> list[str]:
    others = {name for each in tables.values() for name in each if "densefit" not in name}
    return [_SHORT, "densefit", _LONG, *sorted(others)]


def render(results: dict[str, Any]) -> str:
    parts = [
        f"On {results['machine']}. Each error is divided by {_REFERENCE}'s, "
        f"so a figure below 1 beats {_REFERENCE}."
    ]
    parts += [_comparison(results[kind], title) for kind, title in _KINDS.items()]
    ranges = []
    for name, each in results["regression"].items():
        coverage, width = (_mean(each["densefit"], key) for key in ("coverage", "width"))
        ranges.append([name, f"{coverage:.1%}", f"{width:.2f}"])
    header = [
        "90% prediction intervals",
        "Coverage of the test rows",
        "Mean width ÷ that of a constant interval with the same coverage",
    ]
    return "\n\n".join([*parts, table(header, ranges)])


def _comparison(tables: dict[str, Results], title: str) -> str:
    names = [name for name in _contenders(tables) if name != _REFERENCE]
    rows = [
        [
            name,
            _own_figures(each[_REFERENCE]),
            *(f"{_ratio(each, other, 'error'):.3f}" if other in each else "–" for other in names),
        ]
        for name, each in tables.items()
    ]
    errors, times = ([_ratios(tables, name, key) for name in names] for key in ("error", "seconds"))
    rows += [
        ["**Geometric mean**", "", *(f"**{geometric_mean(each):.3f}**" for each in errors)],
        [
            f"Wins against {_REFERENCE}",
            "",
            *(f"{(each < 1).sum()} of {len(each)}" for each in errors),
        ],
        [f"Time ÷ {_REFERENCE}'s, median", "", *(f"{np.median(each):.2f}" for each in times)],
    ]
    return table([title, f"{_REFERENCE} itself", *names], rows)


def _own_figures(splits: list[Figures]) -> str:
    error = _mean(splits, "error")
    spelled = f"{error:,.0f}" if error >= 1000 else f"{error:.4g}"
    return f"{spelled} in {_mean(splits, 'seconds'):.1f} s"


def draw(results: dict[str, Any]) -> None:
    figure = Figure((9, 4.3), layout="constrained")
    for axes, (kind, title) in zip(figure.subplots(1, 2), _KINDS.items()):
        ax = axes_for(axes, f"Time ÷ {_REFERENCE}'s", f"{title} ÷ {_REFERENCE}'s")
        ax.set_title(f"{kind.capitalize()}: {len(results[kind])} tables, lower is better")
        tables, names = results[kind], _contenders(results[kind])
        points = [
            (
                np.median(_ratios(tables, name, "seconds")),
                geometric_mean(_ratios(tables, name, "error")),
            )
            for name in names
        ]
        ax.semilogx(*zip(*points[:3]), "o-", label="densefit, at three time budgets")
        for name, point, marker in zip(names[3:], points[3:], "sv^DPX"):
            ax.plot(*point, marker, label=name + ", small tables only" * (name in _NETWORKS))
        ax.xaxis.set_major_formatter("{x:g}")
    figure.legend(
        *ax.get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=3
    )
    figure.savefig(DOCS / "images/error-against-time.png", dpi=110)
