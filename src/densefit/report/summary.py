"""What the top of the report says about a model."""

import math
from typing import NamedTuple, Self

from densefit.features.schema import Schema
from densefit.report.findings import describe_purpose, findings, threshold_findings
from densefit.report.parts import PART_WORDS, Subject, Tile, paragraph
from densefit.support.errors import counted
from densefit.support.formatting import format_loss, format_number
from densefit.tasks.evaluation import MOST_SHOWN_TARGETS, Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredNumbers

_ABOUT_PARTS = {
    "train": "The model learnt from them, so they flatter it.",
    "validation": "Each was predicted by a network that had not trained on it.",
    "test": "They played no part in training.",
}


class Summary(NamedTuple):
    """A model's results on one part of the data, for a reader who knows no machine learning."""

    purpose: str
    findings: list[str]
    basis: str  # Which rows the figures come from.
    tiles: list[Tile]

    @classmethod
    def of(cls, evaluation: Evaluation, schema: Schema, part: str | None) -> Self:
        """`part` is "train", "validation" or "test", or None for rows that the user brings."""
        subject = Subject.of(schema)
        noun = f"{PART_WORDS[part]} {subject.noun}" if part else subject.noun
        basis = paragraph(
            f"The figures are for {counted(len(evaluation), noun)}.",
            _ABOUT_PARTS[part] if part else "",
            f"Guessing means giving every {subject.noun} the same answer.",
        )
        purpose = describe_purpose(evaluation, subject)
        sentences = findings(evaluation, subject) + threshold_findings(evaluation, subject)
        return cls(purpose, sentences, basis, tiles(evaluation))


def tiles(evaluation: Evaluation) -> list[Tile]:
    """A tile for each metric whose row in the table has a meaning, and then one for the loss."""
    names = [name for name, metric in evaluation.definitions.items() if metric.meaning]
    scored = evaluation.scored
    asked = [scored.metric] if scored.metric else []
    shown = []
    if isinstance(scored, ScoredNumbers):
        if "d2" in names:
            names = _moved_to_front(["d2", "deviance"], names)
        for name in _moved_to_front(asked, names):
            shown += _number_tiles(evaluation, scored, name)
    elif isinstance(scored, ScoredClasses):
        positive = repr(scored.names[scored.positive]) if len(scored.names) == 2 else "a class"
        for name in _moved_to_front([evaluation.headline.name], names):
            if math.isfinite(evaluation.measure(name).value):
                tile = _tile(evaluation, name)
                shown.append(tile._replace(meaning=tile.meaning.format(positive=positive)))
    else:
        shown = [_tile(evaluation, name) for name in _moved_to_front(asked, names)]
    if scored.metric == "log_loss":
        return shown
    return [*shown, _loss_tile(evaluation)]


def _tile(evaluation: Evaluation, name: str) -> Tile:
    metric = evaluation.definitions[name]
    assert metric.meaning
    score = evaluation.scores.get(name)
    if score is None:
        return Tile(metric.title, metric.format(evaluation.measure(name).value), metric.meaning)
    context = f"95% confidence interval {score.span}."
    if not math.isnan(score.guessing) or math.isnan(score.value):
        context = paragraph(context, _guessing_gets(score.format(score.guessing)))
    return Tile(metric.title, score.format(score.value), metric.meaning, context)


def _number_tiles(evaluation: Evaluation, scored: ScoredNumbers, name: str) -> list[Tile]:
    """Targets may have different units, so no figure in such a unit is averaged over them."""
    tile = _tile(evaluation, name)
    has_several = len(scored.names) > 1
    targets = list(evaluation.by_target().items())[:MOST_SHOWN_TARGETS]
    metric = evaluation.definitions[name]
    if metric.has_unit:
        shown = []
        for target, values in targets:
            if has_several:
                title = f"{metric.title} of {target}"
                tile = Tile(title, metric.format(values[name]), tile.meaning)
            if name == "rmse" and not tile.context:
                tile = tile._replace(context=_guessing_gets(format_number(values["baseline_rmse"])))
            shown.append(tile)
        return shown
    if name == "coverage":
        if not scored.bounds:
            return []
        widths = []
        for target, values in targets:
            width = format_number(values["width"])
            widths.append(f"{width} for {target}" if has_several else width)
        return [tile._replace(context=f"Its mean width is {', '.join(widths)}.")]
    if has_several and name == "r2":
        meaning = "The share of each target's variance that the model explains, averaged."
        return [tile._replace(meaning=f"{meaning} 1 is perfect.")]
    return [tile]


def _loss_tile(evaluation: Evaluation) -> Tile:
    if isinstance(evaluation.scored, ScoredNumbers):
        meaning = "The error on a standardised scale, by which models are compared."
    else:
        meaning = "How far the probabilities are from what happened (log loss)."
    guessing = evaluation.scored.mean(evaluation.guessing_losses)
    context = _guessing_gets(format_loss(guessing))
    return Tile("loss", format_loss(evaluation.loss), f"{meaning} Lower is better.", context)


def _guessing_gets(figure: str) -> str:
    return f"Guessing gets {figure}."


def _moved_to_front(first: list[str], names: list[str]) -> list[str]:
    return first + [name for name in names if name not in first]
