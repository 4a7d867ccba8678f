"""The scores, verdicts and comparisons that several commands print."""

import json
from typing import TYPE_CHECKING

from densefit.cli.console import is_quiet, is_verbose, say, show_table
from densefit.support.notices import log

if TYPE_CHECKING:
    from densefit.features.schema import Schema
    from densefit.model.comparison import Comparison
    from densefit.report.digest import Digest
    from densefit.tasks.evaluation import Evaluation
    from densefit.training.trained_model import TrainedModel


def show_summary(evaluation: "Evaluation", schema: "Schema") -> None:
    """Print a model's scores on rows that the user brought."""
    from densefit.report.digest import digest

    _show_digest(digest(evaluation, schema, is_verbose()))


def _show_digest(digest: "Digest") -> None:
    for sentence in digest.opening:
        say(sentence)
    say()
    show_table(digest.header, digest.rows, has_figures=True)
    if digest.notes:
        say()
    for note in digest.notes:
        say(note)


def show_run(model: "TrainedModel", as_json: bool, headline: str = "", **extras: object) -> None:
    """Print a run's results. `headline` precedes the verdict; `extras` are added to the JSON."""
    from densefit.runs.folder import REPORT_FILE

    conclusion = model.conclusion
    if as_json:
        print(json.dumps(model.metrics | {"out": str(model.folder)} | extras, indent=2))
    elif not is_quiet():
        _show_results(model, headline)
    elif conclusion.has_fault and not conclusion.is_alarm:
        log.warning("Verdict: %s", conclusion.verdict)

    if headline:  # A search or a curve has trained many models, and this is only the last.
        log.info("Saved to %s", model.folder)
    else:
        log.info("Trained in %.1f s. Saved to %s", model.seconds, model.folder)
    if model.folder and (model.folder / REPORT_FILE).exists():
        log.info("Report: %s", model.folder / REPORT_FILE)


def _show_results(model: "TrainedModel", headline: str) -> None:
    from densefit.report.digest import digest
    from densefit.report.parts import PART_WORDS

    *other_parts, part = model.evaluations
    conclusion = model.conclusion
    evaluation = model.evaluations[part]
    summary = digest(evaluation, model.schema, is_verbose(), part, conclusion.baselines)
    if is_verbose():
        for other in other_parts:
            score = model.evaluations[other].headline.brief
            summary.notes.append(f"The model gets {score} on its {PART_WORDS[other]} rows.")
        summary.notes.extend(model.validation_notes)
    else:
        # The first note names the split, which has already had a notice if it is unusual.
        summary.notes.extend(model.validation_notes[1:])
    _show_digest(summary)

    say()
    if headline:
        say(headline)
    say(f"Verdict: {model.metrics['verdict'] if is_verbose() else conclusion.verdict}")


def show_comparison(comparison: "Comparison", a: str, b: str) -> None:
    """Print the metrics, thresholds and changed decisions of two models, which have these names."""
    rows = (difference.cells for difference in comparison.differences.values())
    show_table(("", a, b, "Difference", "95% interval"), rows, has_figures=True)
    say()
    for sentence in comparison.findings(a, b):
        say(sentence)
