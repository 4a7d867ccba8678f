"""A model in a few words: its `repr`, and its display in a notebook."""

from collections import Counter
from collections.abc import Iterator

from densefit.model.record import ModelRecord
from densefit.model.training_summary import SCORED_PARTS
from densefit.support.archive import Content
from densefit.support.display import html_table
from densefit.support.errors import counted, listing
from densefit.support.progress import printable
from densefit.tasks.evaluation import format_number

_SCORES = {
    "roc_auc": "ROC AUC",
    "accuracy": "accuracy",
    "r2": "R²",
    "rmse": "RMSE",
    "deviance": "deviance",
}


def model_line(record: ModelRecord, metrics: Content) -> str:
    """The task, the inputs, the networks, and the score on the most independent rows."""
    names = record.schema.targets
    parts = [record.target.task + f" of {listing(names, 2)}" * bool(names)]
    parts += [_inputs(record), counted(len(record.members), "network")]
    parts += [f"{part} {scores[0]}" for part, scores in _scores(metrics) if part != "train"][-1:]
    return printable(", ".join(parts))


def model_table(record: ModelRecord, metrics: Content) -> str:
    schema, architectures = record.schema, [each.network.architecture for each in record.members]
    shapes = Counter("-".join(map(str, each.sizes[1:-1])) or "none" for each in architectures)
    rows = [("Task", record.target.description)]
    rows += [("Target", listing(schema.targets))] * bool(schema.targets)
    rows += [
        ("Inputs", _inputs(record) + f": {listing(schema.column_names)}" * bool(schema.columns)),
        ("Networks", f"{len(architectures)}"),
        ("Hidden units", ", ".join(shapes)),
        ("Parameters", f"{sum(each.parameter_count for each in architectures):,}"),
    ]
    rows += [(f"{part.title()} scores", ", ".join(scores)) for part, scores in _scores(metrics)]
    return html_table("densefit.Model", (), rows)


def _inputs(record: ModelRecord) -> str:
    if shape := record.schema.image_shape:
        return f"images of {'×'.join(map(str, shape))}"
    return counted(len(record.schema.column_names), "column")


def _scores(metrics: Content) -> Iterator[tuple[str, list[str]]]:
    """Each scored part of the data, with its main scores as text, the headline one first."""
    for part in SCORED_PARTS:
        found = metrics.get(part) or {}
        names = dict.fromkeys([found.get("headline"), *_SCORES])
        scores = [
            f"{_SCORES.get(name, name.replace('_', ' '))} {format_number(found[name])}"
            for name in names
            if name and found.get(name) is not None
        ]
        if scores:
            yield part, scores
