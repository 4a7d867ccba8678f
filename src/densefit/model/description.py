"""A model in a few words: its `repr`, and its display in a notebook."""

from densefit.features.schema_choice import AnySchema
from densefit.model.predictor import Predictor
from densefit.model.training_summary import SCORED_PARTS
from densefit.net import Architecture
from densefit.support.archive import Content
from densefit.support.display import html_table
from densefit.support.errors import counted, listing
from densefit.support.formatting import format_number
from densefit.support.progress import printable
from densefit.tasks.metrics import title_of

_SCORES = ("roc_auc", "accuracy", "r2", "rmse", "deviance")


def model_line(predictor: Predictor, metrics: Content) -> str:
    """The task, the inputs, the networks, and the score on the most independent rows."""
    schema = predictor.schema
    heading: str = predictor.task.kind
    if schema.targets:
        heading += f" of {listing(schema.targets, 2)}"
    phrases = [heading, _inputs(schema), counted(len(predictor.members), "network")]
    for part in ("test", "validation"):
        scores = _scores(metrics, part)
        if scores:
            phrases.append(f"{part} {scores[0]}")
            break
    return printable(", ".join(phrases))


def model_table(predictor: Predictor, metrics: Content) -> str:
    schema = predictor.schema
    architectures = [member.network.architecture for member in predictor.members]
    shapes = dict.fromkeys(_hidden_units(architecture) for architecture in architectures)
    inputs = _inputs(schema)
    if schema.columns:
        inputs += f": {listing(schema.column_names)}"

    rows = [("Task", predictor.task.description)]
    if schema.targets:
        rows.append(("Target", listing(schema.targets)))
    rows += [
        ("Inputs", inputs),
        ("Networks", f"{len(architectures)}"),
        ("Hidden units", ", ".join(shapes)),
        ("Parameters", f"{predictor.parameter_count:,}"),
    ]
    for part in SCORED_PARTS:
        scores = _scores(metrics, part)
        if scores:
            rows.append((f"{part.title()} scores", ", ".join(scores)))
    return html_table("densefit.Model", (), rows)


def _inputs(schema: AnySchema) -> str:
    if schema.image_shape:
        return f"images of {'×'.join(map(str, schema.image_shape))}"
    return counted(len(schema.column_names), "column")


def _hidden_units(architecture: Architecture) -> str:
    hidden = architecture.sizes[1:-1]
    return "-".join(map(str, hidden)) if hidden else "none"


def _scores(metrics: Content, part: str) -> list[str]:
    """The main scores of one part of the data as text, with the headline one first."""
    figures = metrics.get(part)
    if not figures:
        return []
    scores = []
    for name in dict.fromkeys([figures.get("headline"), *_SCORES]):
        if figures.get(name) is not None:
            title = title_of(name)
            scores.append(f"{title} {format_number(figures[name])}")
    return scores
