"""Turning figures into bytes, with no window and no change to Matplotlib's global state."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure as Canvas

from densefit.report.outcome import Figure

# The browser draws the text, so it can show any script that the reader's fonts can.
_STYLE: Any = {"svg.fonttype": "none", "font.size": 9.5}


def svg_address(figure: Figure) -> str:
    """The figure as a data: address. In an <img>, an SVG can neither run nor fetch anything."""
    with matplotlib.rc_context(_STYLE):
        canvas = Canvas(figure.size, layout="constrained")
        figure.draw(ax=canvas.subplots())
        return f"data:image/svg+xml;base64,{base64.b64encode(_save(canvas, 'svg')).decode()}"


def contact_sheet(figures: Sequence[Figure]) -> bytes:
    """All the figures in one PNG."""
    columns = min(3, len(figures))
    rows = -(-len(figures) // columns)
    canvas = Canvas((4.4 * columns, 3.3 * rows), layout="constrained")
    for place, figure in enumerate(figures, start=1):
        figure.draw(ax=canvas.add_subplot(rows, columns, place, title=figure.title))
    return _save(canvas, "png")


def _save(canvas: Canvas, kind: str) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas.savefig(file, format=kind, dpi=110)
    return file.getvalue()
