"""What `densefit tutorial` prints, for the manual."""

from benchmarks.reading import TODAY


def run() -> dict[str, str]:
    return {name: TODAY.run("-m", "densefit", "tutorial", name)[0] for name in ("mnist", "cifar10")}


def render(results: dict[str, str]) -> str:
    blocks = (f"$ densefit tutorial {name}\n{output.rstrip()}" for name, output in results.items())
    return "\n\n".join(f"```text\n{block}\n```" for block in blocks)
