"""The report: one HTML page that needs no other file, no script and no network."""

from pathlib import Path

import jinja2
import numpy as np

import densefit
from densefit.report import figures
from densefit.report.description import describe_recipe
from densefit.report.outcome import Outcome, Section
from densefit.report.pictures import svg_address
from densefit.settings.config import as_dict, spell
from densefit.support.files import write_file
from densefit.support.progress import printable

_MOST_CLASSES_LISTED = 500


def write_report(path: Path, outcome: Outcome, section: Section | None) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("densefit.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "svg": svg_address,
        "percent": _percent,
        "spell": spell,
        "printable": printable,
    }
    evaluation, model = outcome.evaluation, outcome.model
    classes = list(
        zip(
            outcome.problem.classes.names,
            evaluation.support,
            evaluation.recall,
            evaluation.precision,
        )
    )
    if len(classes) > 12:
        classes.sort(key=lambda row: np.nan_to_num(row[2], nan=2))
    page = environment.get_template("report.html.jinja").render(
        outcome=outcome,
        evaluation=evaluation,
        classes=classes[:_MOST_CLASSES_LISTED],
        section=section,
        results=figures.result_figures(outcome),
        inputs=figures.input_figures(outcome),
        training=figures.training_figures(outcome),
        recipe=describe_recipe(model.config),
        settings=as_dict(model.config),
        version=densefit.__version__,
    )
    write_file(path, page)


def _percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:.2%}" if 0.98 < share < 1 else f"{share:.1%}"
