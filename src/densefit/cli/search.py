"""The `densefit search` command, which runs a hyperparameter search."""

from typing import Annotated, Any, Literal

import typer

import densefit
from densefit.cli import options
from densefit.cli.results import show_run

_VARY_HELP = "learning_rate=log:1e-4:0.1, dropout=0:0.5 or hidden=64/128,128. Repeat for more."


@options.training_command
def search(
    data: options.Data,
    trials: Annotated[
        int, typer.Option(help="The total, with any that --out holds.", metavar="N")
    ] = 20,
    vary: Annotated[list[str] | None, typer.Option(help=_VARY_HELP, metavar="NAME=VALUES")] = None,
    sampler: Annotated[
        Literal["tpe", "random"], typer.Option(help="tpe or random.", metavar="CHOICE")
    ] = "tpe",
    prune: Annotated[bool, typer.Option(help="Stop trials that fall behind.")] = True,
    cluster: options.Cluster = None,
    as_json: options.AsJson = False,
    **shared: Any,
) -> None:
    """Search for good settings, then train with the best."""
    from densefit.runs.tuning.search import describe_settings
    from densefit.runs.tuning.space import parse_variation

    shared.setdefault("out", True)
    result = densefit.search(
        data,
        space=dict(map(parse_variation, vary or ())),
        trials=trials,
        sampler=sampler,
        prune=prune,
        cluster=cluster,
        **shared,
    )
    headline = f"Best of {len(result.trials)} trials: {describe_settings(result.best)}."
    show_run(result.model, as_json, headline, best=result.best.settings, trials=len(result.trials))
