"""Showing results in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from densefit.support.progress import printable

MOST_ROWS = 15


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table of the first few rows, in which users' text stays text."""
    body = [_html_row("td", cells) for cells in rows]
    lines = [_html_row("th", header)] if header else []
    lines.extend(body[:MOST_ROWS])
    if len(body) > MOST_ROWS:
        lines.append(_html_row("td", [f"and {len(body) - MOST_ROWS:,} more"]))
    # Notebooks would otherwise set text between two dollar signs as a formula.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<caption>{_as_html(caption)}</caption>{''.join(lines)}</table>"


def _html_row(tag: str, cells: Sequence[object]) -> str:
    tagged = "".join(f"<{tag}>{_as_html(cell)}</{tag}>" for cell in cells)
    return f"<tr>{tagged}</tr>"


def _as_html(cell: object) -> str:
    return escape(f"{cell:.4g}" if isinstance(cell, float) else printable(cell))
