"""The report: one HTML page that needs no other file and no network."""

import base64
import hashlib
from pathlib import Path

from densefit.model.settings.scope import applicable_settings
from densefit.report import figures
from densefit.report.breakdowns import baseline_breakdown, error_breakdowns, main_breakdown
from densefit.report.description import describe_config, describe_training, loss_table
from densefit.report.effects import effect_figures
from densefit.report.error_bands import describe_largest_errors
from densefit.report.findings import describe_columns
from densefit.report.label_errors import find_label_errors, label_error_table
from densefit.report.outcome import Outcome
from densefit.report.parts import Section, Subject
from densefit.report.rendering import render_page
from densefit.report.summary import Summary
from densefit.report.threshold import ThresholdPanel
from densefit.support.files import write_file

# The page's content security policy allows only this script, by its hash. The script takes only
# numbers from the data, and writes only text, so nothing in the data can become code.
_SCRIPT = Path(__file__).with_name("slider.js").read_text("utf-8")


def write_report(path: Path, outcome: Outcome, section: Section | None) -> None:
    """Render the report. `section` is what a search or a learning curve adds to it."""
    evaluation = outcome.evaluation
    model = outcome.model
    schema = outcome.dataset.schema
    label_errors = find_label_errors(outcome)
    page = render_page(
        "report",
        outcome.dataset.name,
        outcome=outcome,
        evaluation=evaluation,
        summary=Summary.of(evaluation, schema, outcome.reported_part),
        noun=Subject.of(schema).noun,
        panel=ThresholdPanel.of(outcome, path.parent),
        new_data="new-images" if schema.image_shape else "new.csv",
        script=_SCRIPT,
        script_hash=base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode(),
        label_errors=label_errors,
        label_error_table=label_error_table(outcome, label_errors),
        baselines=baseline_breakdown(outcome),
        section=section,
        results=figures.result_figures(evaluation),
        main_breakdown=main_breakdown(evaluation),
        error_breakdowns=error_breakdowns(evaluation),
        largest_errors=describe_largest_errors(evaluation),
        about_columns=describe_columns(evaluation),
        inputs=figures.input_figures(outcome),
        effects=effect_figures(outcome),
        training=figures.training_figures(outcome),
        account=describe_training(model),
        losses=loss_table(model),
        recipe=describe_config(model.config),
        settings=applicable_settings(model.config, schema.kind),
    )
    write_file(path, page)
