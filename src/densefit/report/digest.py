"""What the terminal says about a model: a small table of scores, and a few sentences."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from densefit.features.schema import Schema
from densefit.report.findings import (
    brief_threshold_findings,
    describe_purpose,
    details,
    findings,
    threshold_findings,
)
from densefit.report.parts import PART_WORDS, Subject, paragraph
from densefit.support.errors import counted
from densefit.support.formatting import format_loss
from densefit.tasks.evaluation import MOST_SHOWN_TARGETS, Evaluation
from densefit.tasks.scored_rows import ScoredNumbers
from densefit.training.trained_model import BaselineResult

# The short table leaves these out, unless one of them is the headline.
_MINOR_METRICS = ("balanced_accuracy", "average_precision")
_ADJECTIVES = {"number": "numeric", "category": "categorical", "boolean": "yes/no"}


class Digest(NamedTuple):
    opening: list[str]  # The sentences above the table.
    header: list[str]
    rows: list[list[str]]
    notes: list[str]  # The paragraphs below it.


def digest(
    evaluation: Evaluation,
    schema: Schema,
    is_verbose: bool,
    part: str | None = None,
    baselines: Sequence[BaselineResult] = (),
) -> Digest:
    """`part` is "train", "validation" or "test", or None for rows that the user brings."""
    subject = Subject.of(schema)
    noun = f"{PART_WORDS[part]} {subject.noun}" if part else subject.noun
    header = [counted(len(evaluation), noun), "densefit", "95% interval"]
    notes = []
    for baseline in baselines:
        title = baseline.name
        if len(baseline.evaluation) < len(evaluation):
            title += "*"
            notes.append(_describe_fewer_rows(baseline))
        header.append(title)
    header.append("guessing")

    rows = []
    for name in _shown_metrics(evaluation, is_verbose):
        rows += _metric_rows(evaluation, name, baselines)

    if is_verbose:
        notes.append(paragraph(*findings(evaluation, subject)))
        notes += details(evaluation)
        notes.append(paragraph(*threshold_findings(evaluation, subject)))
    else:
        notes += brief_threshold_findings(evaluation, subject)
    opening = [describe_purpose(evaluation, subject)]
    if part and schema.kind == "table":
        opening.append(_describe_inputs(schema))
    return Digest(opening, header, rows, [note for note in notes if note])


def _describe_inputs(schema: Schema) -> str:
    counts = Counter(_ADJECTIVES.get(kind, kind) for kind in schema.kinds_by_column)
    if len(counts) == 1:
        [(kind, count)] = counts.items()
        return f"It reads {counted(count, f'{kind} column')}."
    *others, last = (f"{count:,} {kind}" for kind, count in counts.most_common())
    return f"It reads {counted(counts.total(), 'column')}: {', '.join(others)} and {last}."


def _describe_fewer_rows(baseline: BaselineResult) -> str:
    """A slow baseline is fitted to only some folds, whose rows may be easier or harder."""
    network = baseline.network_evaluation
    return (
        f"* {baseline.name.capitalize()}: on {counted(len(network), 'row')}, where densefit "
        f"gets {network.headline.brief}."
    )


def _shown_metrics(evaluation: Evaluation, is_verbose: bool) -> list[str]:
    """The names of the metrics for the table, with the headline first."""
    names = [evaluation.headline.name]
    for name, metric in evaluation.definitions.items():
        if metric.meaning and (is_verbose or name not in _MINOR_METRICS):
            names.append(name)
    # A regression's loss is on a standardised scale, which says little to a reader.
    shows_loss = is_verbose or not isinstance(evaluation.scored, ScoredNumbers)
    if shows_loss and "log_loss" not in names:
        names.append("loss")
    return [name for name in dict.fromkeys(names) if not math.isnan(evaluation.measure(name).value)]


def _metric_rows(
    evaluation: Evaluation, name: str, baselines: Sequence[BaselineResult]
) -> list[list[str]]:
    """One row, or one for each target if the metric is in the targets' different units."""
    metric = evaluation.definitions[name]
    score = evaluation.scores.get(name)
    spell = metric.format
    if name == "loss":
        spell = format_loss
    elif score:
        spell = score.format

    def row(title: str, interval: str, target: int | None) -> list[str]:
        value_of = partial(_value, name=name, target=target)
        others = [value_of(baseline.evaluation) for baseline in baselines]
        if name == "coverage":  # The baselines have no prediction intervals of their own.
            title = "90% interval holds"
            others = [math.nan for _ in baselines]
        others.append(_guessing(evaluation, name, target))
        cells = ["" if math.isnan(value) else spell(value) for value in others]
        return [title, spell(value_of(evaluation)), interval, *cells]

    targets = evaluation.scored.names
    if metric.has_unit and len(targets) > 1:
        shown = enumerate(targets[:MOST_SHOWN_TARGETS])
        return [row(f"{metric.title} of {target}", "", index) for index, target in shown]
    has_interval = score and math.isfinite(score.low)
    return [row(metric.title, score.span if score and has_interval else "", None)]


def _value(evaluation: Evaluation, name: str, target: int | None) -> float:
    if name not in evaluation.definitions:
        return math.nan
    measured = evaluation.measure(name)
    if target is None or measured.by_target is None:
        return measured.value
    return float(measured.by_target[target])


def _guessing(evaluation: Evaluation, name: str, target: int | None) -> float:
    """What the best constant answer gets, or NaN if that is not known."""
    scored = evaluation.scored
    if name == "loss":
        return scored.mean(evaluation.guessing_losses)
    if target is None:
        return evaluation.measure(name).guessing
    if name == "rmse":
        return _value(evaluation, "baseline_rmse", target)
    if name == "mae" and isinstance(scored, ScoredNumbers):
        errors = scored.target_means(np.abs(scored.labels - scored.guessed_medians))
        return float(errors[target])
    return math.nan
