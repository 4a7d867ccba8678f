"""The report: one HTML page that needs no other file and no network."""

import base64
import hashlib
from pathlib import Path

import jinja2

import densefit
from densefit.report import figures
from densefit.report.description import describe_config
from densefit.report.label_errors import find_label_errors
from densefit.report.outcome import Outcome, Section
from densefit.report.rendering import svg_data_url
from densefit.settings.config import as_dict, spell
from densefit.support.files import write_file
from densefit.support.progress import printable
from densefit.targets.evaluation import percent

# The page's content security policy allows only this script, by its hash. The script reads only
# numbers from the page, so text from the data cannot reach it.
_SCRIPT = Path(__file__).with_name("slider.js").read_text("utf-8")


def write_report(path: Path, outcome: Outcome, section: Section | None) -> None:
    """Render the report. `section` is what a search or a learning curve adds to it."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("densefit.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "svg": svg_data_url,
        "percent": percent,
        "spell": spell,
        "printable": printable,
    }
    evaluation, model = outcome.evaluation, outcome.model
    page = environment.get_template("report.html.jinja").render(
        outcome=outcome,
        evaluation=evaluation,
        breakdown=evaluation.breakdown(),
        slider=model.evaluations.get("validation", evaluation).slider(),
        script=_SCRIPT,
        script_hash=base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode(),
        label_errors=find_label_errors(outcome),
        section=section,
        results=figures.result_figures(outcome),
        inputs=figures.input_figures(outcome),
        training=figures.training_figures(outcome),
        recipe=describe_config(model.config),
        settings=as_dict(model.config),
        version=densefit.__version__,
    )
    write_file(path, page)
