"""The `densefit evaluate` command, which scores a saved model on labelled data."""

import json
import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Annotated

import typer

import densefit
from densefit.cli import options
from densefit.cli.console import is_verbose, say, show_table
from densefit.cli.results import show_summary
from densefit.data.spelling import as_text
from densefit.model.settings.config import make_config
from densefit.support.formatting import percent

if TYPE_CHECKING:
    from densefit.tasks.metrics import Metric

_MOST_GROUPS = 20
_MOST_METRICS = 3


@options.command(("target", "positive", "decide", *options.FILE_SETTINGS))
def evaluate(
    model: options.ModelPath,
    data: options.Data,
    by: Annotated[
        str | None, typer.Option(help="Also score each value of this column.", metavar="COLUMN")
    ] = None,
    views: options.Views = None,
    as_json: options.AsJson = False,
    **settings: object,
) -> None:
    """Score a model on labelled data: its test part, if it has one."""
    given = make_config(None, **settings)
    loaded = densefit.load(model, encoder=given.encoder).decided(given.decide, given.positive)
    found = loaded.evaluate(data, by=by, views=views, options=given)
    if as_json:
        print(json.dumps(found.summary(), indent=2))
    elif isinstance(found, densefit.Subgroups):
        show_summary(found.overall, loaded.schema)
        say()
        _show_subgroups(found)
    else:
        show_summary(found, loaded.schema)


def _show_subgroups(subgroups: "densefit.Subgroups") -> None:
    """Print a row for each value, or only for the commonest if they are many."""
    values = list(subgroups)
    names = subgroups.metric_names
    if not is_verbose():
        commonest = set(sorted(values, key=lambda value: -len(subgroups[value]))[:_MOST_GROUPS])
        values = [value for value in values if value in commonest]
        names = names[:_MOST_METRICS]
    headline, *others = (subgroups.overall.definitions[name].title for name in names)
    header = [subgroups.column, "rows", headline, "95% interval", *others]
    show_table(header, [_cells(subgroups, value, names) for value in values], has_figures=True)
    if len(values) < len(subgroups):
        say(
            f"These are the {len(values)} commonest of {len(subgroups):,} values. --verbose and "
            "--json give them all."
        )


def _cells(subgroups: "densefit.Subgroups", value: Hashable, names: list[str]) -> list[str]:
    evaluation = subgroups[value]
    figures = []
    for name in names:
        figures.append(_figure(evaluation.definitions[name], subgroups.score(value, name)))
    headline = evaluation.scores[names[0]]
    interval = ""
    if figures[0] != "–" and headline.has_interval:
        low = _figure(headline.metric, headline.low)
        high = _figure(headline.metric, headline.high)
        interval = f"{low} to {high}"
    label = "(blank)" if value is None else as_text(value)
    return [label, f"{len(evaluation):,}", figures[0], interval, *figures[1:]]


def _figure(metric: "Metric", score: float) -> str:
    if math.isnan(score):
        return "–"
    if metric.format is percent:  # That adds a digit near 100%, which would misalign the column.
        return f"{score:.1%}"
    return metric.format(score)
