"""What `densefit tutorial` prints, for the manual."""

from benchmarks.processes import run_densefit


def run() -> dict[str, str]:
    return {name: run_densefit("tutorial", name)[0] for name in ("mnist", "cifar10")}


def render(results: dict[str, str]) -> str:
    blocks = (f"$ densefit tutorial {name}\n{output.rstrip()}" for name, output in results.items())
    return "\n\n".join(f"```text\n{block}\n```" for block in blocks)
