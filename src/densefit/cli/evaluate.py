"""The `densefit evaluate` command, which scores a saved model on labelled data."""

import json
import math
from collections.abc import Hashable
from typing import Annotated

import typer

import densefit
from densefit.cli import options
from densefit.cli.console import is_verbose, say, show_summary, show_table
from densefit.data.spelling import as_text
from densefit.model.settings.config import make_config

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
        score = subgroups.score(value, name)
        figures.append("–" if math.isnan(score) else evaluation.definitions[name].format(score))
    headline = evaluation.scores[names[0]]
    has_interval = figures[0] != "–" and math.isfinite(headline.high - headline.low)
    label = "(blank)" if value is None else as_text(value)
    interval = headline.span if has_interval else ""
    return [label, f"{len(evaluation):,}", figures[0], interval, *figures[1:]]
