"""Showing results in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from densefit.support.progress import printable

MOST_ROWS = 15


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table of the first few rows, in which users' text stays text."""

    def line(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{_as_html(cell)}</{tag}>' for cell in cells)}</tr>"

    body = [line("td", cells) for cells in rows]
    rest = [line("td", [f"and {len(body) - MOST_ROWS:,} more"])] * (len(body) > MOST_ROWS)
    lines = "".join([line("th", header) * bool(header), *body[:MOST_ROWS], *rest])
    # Notebooks would otherwise set text between two dollar signs as a formula.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<caption>{_as_html(caption)}</caption>{lines}</table>"


def _as_html(cell: object) -> str:
    return escape(f"{cell:.4g}" if isinstance(cell, float) else printable(cell))
