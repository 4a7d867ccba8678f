import json
from typing import Any

import densefit
from densefit.cli import options
from densefit.cli.console import show_scores
from densefit.settings.config import make_config


@options.command(("target", *options.FILE_SETTINGS))
def evaluate(
    model: options.ModelPath,
    data: options.Data,
    views: options.Views = None,
    as_json: options.AsJson = False,
    **settings: Any,
) -> None:
    """Score a model on labelled data: its test part, if it has one."""
    loaded = densefit.load(model)
    evaluation = loaded.evaluate(data, views=views, options=make_config(**settings))
    if as_json:
        print(json.dumps(evaluation.summary(), indent=2))
    else:
        show_scores({"evaluation": evaluation})
