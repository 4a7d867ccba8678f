"""Other networks for tables. They take minutes on a large one, so this has only the small ones."""

import warnings
from typing import Any

from benchmarks import suite
from benchmarks.pages import machine, table
from benchmarks.table_peers import NETWORKS, densefit
from benchmarks.tables import KINDS, compile_once, measure

_MOST_ROWS = 2500


def run() -> dict[str, Any]:
    peers = {"densefit": densefit} | NETWORKS
    tables = {}
    with warnings.catch_warnings(action="ignore"):
        compile_once()
        for kind in KINDS:
            for name in suite.names(kind):
                train, _ = suite.read(kind, name)
                if len(train.labels) <= _MOST_ROWS:
                    tables[name] = {key: measure(peer, kind, name) for key, peer in peers.items()}
    return {"machine": machine(), "tables": tables}


def render(results: dict[str, Any]) -> str:
    rows = []
    for name, found in results["tables"].items():
        row = [name]
        for peer in NETWORKS:
            error = found[peer]["error"] / found["densefit"]["error"]
            times = found[peer]["seconds"] / found["densefit"]["seconds"]
            row.append(f"{error:.3f}, in {times:.0f} times as long")
        rows.append(row)
    return f"On {results['machine']}.\n\n{table(['Error ÷ that of densefit', *NETWORKS], rows)}"
