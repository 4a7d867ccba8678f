"""Rendering pages and figures, and writing the files of a search or a learning curve.

Figures are drawn without pyplot, so no window opens and Matplotlib's global state is unchanged.
"""

import base64
import csv
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure as Canvas

import densefit
from densefit.model.settings.config import spell
from densefit.plots.style import GREY, GRID, LABEL_SIZE
from densefit.report.parts import PLOT_WIDTH, Figure, Section
from densefit.support.files import write_file
from densefit.support.formatting import percent
from densefit.support.progress import printable

_POINTS_IN_AN_INCH = 72
_INK = "#0f172a"
_PAPER = "#ffffff"
_STYLE = matplotlib.RcParams(
    {
        # Text stays text in the SVG, so the browser can draw any alphabet that it has fonts for.
        "svg.fonttype": "none",
        "font.size": 10,
        "legend.fontsize": LABEL_SIZE,
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
        **dict.fromkeys(("figure.facecolor", "axes.facecolor"), _PAPER),
        **dict.fromkeys(("axes.edgecolor", "legend.edgecolor"), GREY),
    }
)
# The page's styles do not reach inside an image, so each plot carries its own dark theme. It
# includes the background, so a browser that ignores it shows a light plot that is still legible.
_DARK_COLOURS = {_INK: "#e2e8f0", _PAPER: "#1a2332", GRID: "#334155"}
_DARK_RULES = "".join(
    f'[style*="{part}: {light}"]{{{part}:{dark}!important}}'
    for light, dark in _DARK_COLOURS.items()
    for part in ("fill", "stroke")
)
_DARK_THEME = f"<style>@media (prefers-color-scheme: dark){{{_DARK_RULES}}}</style>".encode()


def render_page(kind: str, name: str, **variables: object) -> str:
    """Fill the template of this kind of page. `name` is its heading."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("densefit.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "svg": _svg_data_url,
        "percent": percent,
        "spell": spell,
        "printable": printable,
    }
    return environment.get_template(f"{kind}.html.jinja").render(
        kind=kind, name=printable(name), version=densefit.__version__, **variables
    )


def _svg_data_url(figure: Figure) -> str:
    """The figure as a data: URL. Inside an <img>, an SVG cannot run scripts or fetch anything."""
    with matplotlib.rc_context(_STYLE):
        canvas = Canvas((PLOT_WIDTH, figure.height), dpi=_POINTS_IN_AN_INCH)
        FigureCanvasSVG(canvas)  # So that the text is measured as it will be drawn.
        figure.draw(ax=canvas.subplots())
        # A layout engine that stayed on would draw the whole figure an extra time.
        with _without_glyph_warnings():
            canvas.tight_layout(pad=0.3)
        canvas.set_layout_engine(None)
        svg = _save(canvas, "svg").replace(b"</svg>", _DARK_THEME + b"</svg>")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def figure_grid(figures: Sequence[Figure]) -> bytes:
    """Draw the figures side by side in one PNG."""
    columns = min(3, len(figures))
    rows = math.ceil(len(figures) / columns)
    canvas = Canvas((4.4 * columns, 3.3 * rows), layout="constrained")
    for place, figure in enumerate(figures, start=1):
        figure.draw(ax=canvas.add_subplot(rows, columns, place, title=figure.title))
    return _save(canvas, "png")


def _save(canvas: Canvas, kind: str) -> bytes:
    file = io.BytesIO()
    with _without_glyph_warnings():
        canvas.savefig(file, format=kind, dpi=110)
    return file.getvalue()


@contextmanager
def _without_glyph_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def write_section(folder: Path, stem: str, section: Section) -> None:
    """Write a section's table as `stem`.csv and its figures as `stem`.png."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([section.header, *section.rows])
    write_file(folder / f"{stem}.csv", text.getvalue())
    write_file(folder / f"{stem}.png", figure_grid(section.figures))
