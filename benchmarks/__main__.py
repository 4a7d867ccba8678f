"""python -m benchmarks [NAME ...] [--publish]"""

import argparse
import importlib
import json
import os
from pathlib import Path

# Some machines pin OpenBLAS to an older processor's kernels, which would slow the peers.
os.environ.pop("OPENBLAS_CORETYPE", None)

from benchmarks.pages import publish

ON_THE_CPU = [
    "images",
    "longest",
    "steps",
    "image_step",
    "prediction",
    "portfolio",
    "tables",
    "networks",
    "kinds",
    "large",
    "serving",
    "server",
    "c_export",
    "updates",
    "machines",
    "costs",
    "tutorials",
]


def main() -> None:
    parser = argparse.ArgumentParser(description="Needs DENSEFIT_DATA and an idle machine.")
    parser.add_argument("names", nargs="*", default=ON_THE_CPU, help=f"{ON_THE_CPU} or gpu")
    parser.add_argument("--publish", action="store_true", help="rewrite the figures in docs/")
    parser.add_argument("--reuse", action="store_true", help="take the last results from build/")
    arguments = parser.parse_args()
    for name in arguments.names:
        benchmark, stored = (
            importlib.import_module(f"benchmarks.{name}"),
            Path(f"build/{name}.json"),
        )
        if not arguments.reuse:
            stored.parent.mkdir(exist_ok=True)
            stored.write_text(json.dumps(benchmark.run()))
        results = json.loads(stored.read_text())
        markdown = benchmark.render(results)
        print(markdown)
        if arguments.publish:
            publish(name, markdown)
            getattr(benchmark, "draw", lambda _: None)(results)


main()
