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

_KINDS = {"classification": "Log loss", "regression": "RMSE"}
_REFERENCE = "CatBoost"


def measure(peer: str, kind: str, name: str) -> dict[str, float]:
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


def _range_figures(model: Model, test: suite.Rows) -> dict[str, float]:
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
                results[kind][name] = {peer: measure(peer, kind, name) for peer in peers}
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
    header = ["90% ranges", "Test rows held", "Mean width, against one width that holds as many"]
    return "\n\n".join([*parts, table(header, ranges)])


def _comparison(tables: dict[str, dict[str, dict[str, float]]], title: str) -> str:
    peers = list(next(iter(tables.values())))

    def figures(key: str) -> np.ndarray:
        return np.array([[each[peer][key] for peer in peers] for each in tables.values()])

    errors, times = (
        figures(key) / figures(key)[:, [peers.index(_REFERENCE)]] for key in ("error", "seconds")
    )
    rows = [
        [
            name,
            *(f"{_spell(each[peer]['error'])} ({each[peer]['seconds']:.1f} s)" for peer in peers),
        ]
        for name, each in tables.items()
    ]
    rows += [
        [
            f"**Error against {_REFERENCE}, geometric mean**",
            *(f"**{x:.3f}**" for x in np.exp(np.log(errors).mean(axis=0))),
        ],
        ["Worst table", *(f"{x:.2f}" for x in errors.max(axis=0))],
        [
            "Wins",
            *(
                "–" if peer == _REFERENCE else f"{n} of {len(errors)}"
                for peer, n in zip(peers, (errors < 1).sum(axis=0))
            ),
        ],
        ["Time, median", *(f"{x:.2f}" for x in np.median(times, axis=0))],
    ]
    if "accuracy" in next(iter(tables.values()))[_REFERENCE]:
        rows.append(["Mean accuracy", *(f"{x:.2%}" for x in figures("accuracy").mean(axis=0))])
    return table([title, *peers], rows)


def _spell(error: float) -> str:
    return f"{error:,.0f}" if error >= 1000 else f"{error:.4g}"
