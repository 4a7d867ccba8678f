"""The `densefit evaluate` command, which scores a saved model on labelled data."""

import json

import densefit
from densefit.cli import options
from densefit.cli.console import show_summary
from densefit.model.settings.config import make_config


@options.command(("target", "positive", "decide", *options.FILE_SETTINGS))
def evaluate(
    model: options.ModelPath,
    data: options.Data,
    views: options.Views = None,
    as_json: options.AsJson = False,
    **settings: object,
) -> None:
    """Score a model on labelled data: its test part, if it has one."""
    given = make_config(None, **settings)
    loaded = densefit.load(model, encoder=given.encoder).decided(given.decide, given.positive)
    evaluation = loaded.evaluate(data, views=views, options=given)
    if as_json:
        print(json.dumps(evaluation.summary(), indent=2))
    else:
        show_summary(evaluation, loaded.schema)
