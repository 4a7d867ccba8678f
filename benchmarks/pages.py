"""Writing results into the docs, between a pair of HTML comments."""

import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from densefit.support.thread_pool import available_cores

DOCS = Path(__file__).parent.parent / "docs"
PLOT_WIDTH = 4.2  # In inches. The text of a wider plot is too small to read on a phone.
LEGEND = {"frameon": False, "ncols": 2, "columnspacing": 0.8, "handlelength": 1.2}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def render_findings(results: dict[str, Any]) -> str:
    return f"On {results['machine']}.\n\n{table(['What', 'Result'], results['rows'])}"


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    flags = cpuinfo.read_text() if found else ""
    newest = {"avx512_bf16": " with AVX-512 BF16", "avx512f": " with AVX-512", "avx2": " with AVX2"}
    vectors = next((title for flag, title in newest.items() if flag in flags), "")
    return f"{available_cores()} cores of {found[1] if found else platform.processor()}{vectors}"


def publish(name: str, markdown: str) -> None:
    block = re.compile(f"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in DOCS.rglob("*.md"):
        text, count = block.subn(
            lambda match: f"{match[1]}{markdown}\n{match[2]}", page.read_text("utf-8")
        )
        if count:
            page.write_text(text, "utf-8")
