"""The suite's tables: densefit and its peers, all with their defaults, on fixed test rows."""

import time
import warnings
from typing import Any

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import suite
from benchmarks.pages import machine, table
from benchmarks.table_peers import PEERS
from densefit import Model

Figures = dict[str, float]

_KINDS = {"classification": "Log loss", "regression": "RMSE"}
_REFERENCE = "CatBoost"
_MOST_ROWS = {"RealMLP": 2500}  # On larger tables it takes minutes each.


def measure(peer: str, kind: str, name: str) -> Figures:
    train, test = suite.read(kind, name)
    is_number, start = kind == "regression", time.perf_counter()
    model = PEERS[peer](train.inputs, is_number).fit(*train)
    answers = model.predict(test.inputs) if is_number else model.predict_proba(test.inputs)
    figures = {"seconds": time.perf_counter() - start}
    if is_number:
        figures["error"] = root_mean_squared_error(test.labels, answers)
    else:
        classes = np.unique(train.labels)
        figures["error"] = log_loss(test.labels, answers, labels=classes)
        figures["accuracy"] = float(np.mean(classes[answers.argmax(axis=1)] == test.labels))
    if peer == "densefit" and is_number:
        figures |= _range_figures(model.model_, test)
    return figures


def _range_figures(model: Model, test: suite.Rows) -> Figures:
    lower, upper = model.predict_interval(test.inputs).T
    coverage = float(test.labels.between(lower, upper).mean())
    one_width = 2 * np.quantile(np.abs(model.predict(test.inputs) - test.labels), coverage)
    return {"coverage": coverage, "width": float(np.mean(upper - lower) / one_width)}


def run(peers: tuple[str, ...] = tuple(PEERS)) -> dict[str, Any]:
    results: dict[str, Any] = {"machine": machine()}
    with warnings.catch_warnings(action="ignore"):
        for kind, name in (("classification", "mlc_churn"), ("regression", "ames")):
            measure("densefit", kind, name)  # The one-time compile.
        for kind in _KINDS:
            results[kind] = {}
            for name in suite.names(kind):
                rows = len(suite.read(kind, name)[0].labels)
                results[kind][name] = {
                    peer: measure(peer, kind, name)
                    for peer in peers
                    if rows <= _MOST_ROWS.get(peer, rows)
                }
                print(name, results[kind][name], flush=True)
    return results


def render(results: dict[str, Any]) -> str:
    parts = [
        f"On {results['machine']}. Each cell is the error, and the seconds to fit and predict."
    ]
    parts += [_comparison(results[kind], title) for kind, title in _KINDS.items()]
    ranges = [
        [name, f"{peers['densefit']['coverage']:.1%}", f"{peers['densefit']['width']:.2f}"]
        for name, peers in results["regression"].items()
    ]
    header = [
        "90% prediction intervals",
        "Test rows held",
        "Mean width, against one constant width",
    ]
    return "\n\n".join([*parts, table(header, ranges)])


def _comparison(tables: dict[str, dict[str, Figures]], title: str) -> str:
    peers = list(dict.fromkeys(peer for each in tables.values() for peer in each))
    rows = [[name, *(_cell(each.get(peer)) for peer in peers)] for name, each in tables.items()]
    summaries = [_summary(list(tables.values()), peer) for peer in peers]
    rows += [[line, *(each[line] for each in summaries)] for line in summaries[0]]
    return table([title, *peers], rows)


def _summary(tables: list[dict[str, Figures]], peer: str) -> dict[str, str]:
    """Over the tables that the peer ran on."""
    pairs = [(each[peer], each[_REFERENCE]) for each in tables if peer in each]
    errors, times = (
        np.array([own[key] / other[key] for own, other in pairs]) for key in ("error", "seconds")
    )
    mean = np.exp(np.log(errors).mean())
    lines = {
        f"**Error against {_REFERENCE}, geometric mean**": f"**{mean:.3f}**",
        "Worst table": f"{errors.max():.2f}",
        "Wins": "–" if peer == _REFERENCE else f"{(errors < 1).sum()} of {len(errors)}",
        "Time, median": f"{np.median(times):.2f}",
    }
    if "accuracy" in pairs[0][0]:
        accuracy = np.mean([own["accuracy"] for own, _ in pairs])
        lines["Mean accuracy"] = f"{accuracy:.2%}" if len(pairs) == len(tables) else "–"
    return lines


def _cell(figures: Figures | None) -> str:
    return f"{_spell(figures['error'])} ({figures['seconds']:.1f} s)" if figures else "–"


def _spell(error: float) -> str:
    return f"{error:,.0f}" if error >= 1000 else f"{error:.4g}"
