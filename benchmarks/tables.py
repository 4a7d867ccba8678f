"""The suite's tables: densefit at three budgets, and its peers, on the same test rows."""

import time
import warnings
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import suite
from benchmarks.pages import DOCS, LEGEND, PLOT_WIDTH, machine, table
from benchmarks.table_peers import PEERS, Peer, densefit, tuned_lightgbm, with_date_parts
from densefit import Model
from densefit.plots.style import axes_for

Figures = dict[str, float]
Results = dict[str, list[Figures]]  # On one table: each contender's figures, for each split.

KINDS = {"classification": "Log loss", "regression": "RMSE"}
_REFERENCE = "CatBoost"
_QUICK_PEER = "ChimeraBoost"
_SHORT, _LONG, _TUNED = "densefit, short", "densefit, long", "LightGBM, tuned"
_SPLITS = 3
_LEAST_SECONDS = 0.3
_LONG_FACTOR = 10


def error_on_test_rows(
    model: BaseEstimator, train: suite.Labelled, test: suite.Labelled, is_number: bool
) -> float:
    if is_number:
        return root_mean_squared_error(test.labels, model.predict(test.inputs))
    probabilities = model.predict_proba(test.inputs)
    return log_loss(test.labels, probabilities, labels=np.unique(train.labels))


def measure(peer: Peer, kind: str, name: str, split: int = 0) -> Figures:
    train, test = suite.read(kind, name, split)
    is_number = kind == "regression"
    start = time.perf_counter()
    model = peer(train.inputs, is_number).fit(*train)
    figures = {"fitting": time.perf_counter() - start}
    figures["error"] = error_on_test_rows(model, train, test, is_number)
    figures["seconds"] = time.perf_counter() - start
    if peer is densefit and is_number:
        figures |= _range_figures(model.model_, test)
    return figures


def compile_once() -> None:
    """densefit and ChimeraBoost both compile on first use, which no timing includes."""
    samples = {"classification": ("mlc_churn", "hpc_jobs"), "regression": ("ames", "concrete")}
    for kind, names in samples.items():
        for name in names:
            measure(partial(densefit, seconds=1), kind, name)
            measure(PEERS[_QUICK_PEER], kind, name)


def _range_figures(model: Model, test: suite.Labelled) -> Figures:
    lower, upper = model.predict_interval(test.inputs).T
    coverage = float(test.labels.between(lower, upper).mean())
    one_width = 2 * np.quantile(np.abs(model.predict(test.inputs) - test.labels), coverage)
    return {"coverage": coverage, "width": float(np.mean(upper - lower) / one_width)}


def _on_table(kind: str, name: str) -> Results:
    def on_splits(peer: Peer, count: int) -> list[Figures]:
        return [measure(peer, kind, name, split) for split in range(count)]

    found = {key: on_splits(peer, _SPLITS) for key, peer in PEERS.items()}
    short = _short_budget(found)
    long = _LONG_FACTOR * _mean(found[_REFERENCE], "seconds")
    found[_SHORT] = on_splits(partial(densefit, seconds=short), _SPLITS)
    found[_LONG] = on_splits(partial(densefit, seconds=long), 1)
    found[_TUNED] = on_splits(partial(with_date_parts, partial(tuned_lightgbm, seconds=long)), 1)
    print(name, found, flush=True)
    return found


def _short_budget(results: Results) -> float:
    return max(_mean(results[_QUICK_PEER], "seconds"), _LEAST_SECONDS)


def run() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        compile_once()
        found = {}
        for kind in KINDS:
            found[kind] = {name: _on_table(kind, name) for name in suite.names(kind)}
    return {"machine": machine()} | found


def _mean(splits: list[Figures], key: str) -> float:
    return geometric_mean(figures[key] for figures in splits)


def _ratio(results: Results, contender: str, key: str, reference: str = _REFERENCE) -> float:
    """Against the reference, on the splits that the contender ran on."""
    own = results[contender]
    return _mean(own, key) / _mean(results[reference][: len(own)], key)


def _ratios(tables: dict[str, Results], contender: str, key: str) -> list[float]:
    return [_ratio(results, contender, key) for results in tables.values()]


def _contenders(tables: dict[str, Results]) -> list[str]:
    others = [name for name in next(iter(tables.values())) if "densefit" not in name]
    return [_SHORT, "densefit", _LONG, *sorted(others)]


def render(results: dict[str, Any]) -> str:
    parts = [
        f"On {results['machine']}. Each error is divided by {_REFERENCE}'s, "
        f"so a figure below 1 beats {_REFERENCE}."
    ]
    parts += [_comparison(results[kind], title) for kind, title in KINDS.items()]
    parts += [_short_budgets(results), _intervals(results["regression"])]
    return "\n\n".join(parts)


def _comparison(tables: dict[str, Results], title: str) -> str:
    names = [name for name in _contenders(tables) if name != _REFERENCE]
    rows = []
    for name, results in tables.items():
        ratios = [f"{_ratio(results, contender, 'error'):.3f}" for contender in names]
        rows.append([name, _own_figures(results[_REFERENCE]), *ratios])

    summaries = {
        "**Geometric mean**": ("error", lambda ratios: f"**{geometric_mean(ratios):.3f}**"),
        "Median table": ("error", lambda ratios: f"{median(ratios):.3f}"),
        f"Wins against {_REFERENCE}": ("error", _wins),
        f"Time ÷ {_REFERENCE}'s": ("seconds", _mean_and_median),
    }
    for heading, (key, summarise) in summaries.items():
        rows.append([heading, "", *(summarise(_ratios(tables, name, key)) for name in names)])
    return table([title, f"{_REFERENCE} itself", *names], rows)


def _wins(ratios: list[float]) -> str:
    return f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"


def _mean_and_median(ratios: list[float]) -> str:
    return f"{geometric_mean(ratios):.2f} (median {median(ratios):.2f})"


def _own_figures(splits: list[Figures]) -> str:
    error = _mean(splits, "error")
    spelled = f"{error:,.0f}" if error >= 1000 else f"{error:.4g}"
    return f"{spelled} in {_mean(splits, 'seconds'):.1f} s"


def _short_budgets(results: dict[str, Any]) -> str:
    rows = []
    for kind, title in KINDS.items():
        tables = results[kind].values()
        errors = [_ratio(found, _SHORT, "error", _QUICK_PEER) for found in tables]
        used = [_mean(found[_SHORT], "fitting") / _short_budget(found) for found in tables]
        spans = f"{min(used):.2f} to {max(used):.2f}"
        rows.append([title, f"{geometric_mean(errors):.3f}", _wins(errors), spans])
    header = [_SHORT, f"Error ÷ {_QUICK_PEER}'s", "Wins", "Time of `fit` ÷ the budget"]
    return table(header, rows)


def _intervals(tables: dict[str, Results]) -> str:
    rows = []
    for name, results in tables.items():
        coverage = _mean(results["densefit"], "coverage")
        rows.append([name, f"{coverage:.1%}", f"{_mean(results['densefit'], 'width'):.2f}"])
    header = [
        "90% prediction intervals",
        "Coverage of the test rows",
        "Mean width ÷ that of a constant interval with the same coverage",
    ]
    return table(header, rows)


def draw(results: dict[str, Any]) -> None:
    figure = Figure((PLOT_WIDTH, 6.2), layout="constrained")
    for axes, (kind, title) in zip(figure.subplots(2, 1, sharex=True), KINDS.items()):
        tables = results[kind]
        ax = axes_for(axes, f"Time ÷ {_REFERENCE}'s", f"{title} ÷ {_REFERENCE}'s")
        ax.set_title(f"{kind.capitalize()}: {len(tables)} tables, lower is better", size=10)
        names = _contenders(tables)
        times = [geometric_mean(_ratios(tables, name, "seconds")) for name in names]
        errors = [geometric_mean(_ratios(tables, name, "error")) for name in names]
        ax.semilogx(times[:3], errors[:3], "o-", label="densefit, three budgets")
        for place, marker in zip(range(3, len(names)), "sv^DPX"):
            ax.plot(times[place], errors[place], marker, label=names[place])
        ax.xaxis.set_major_formatter("{x:g}")
        ax.label_outer()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", **LEGEND)
    figure.savefig(DOCS / "images/error-against-time.png", dpi=110)
