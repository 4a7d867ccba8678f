"""The `densefit` command. Commands import the library only when they run, so help is quick."""

from typing import Annotated

import typer

import densefit
from densefit.cli import curve, evaluate, export, predict, search, train
from densefit.cli.console import set_up_streams

app = typer.Typer(
    help="Train fully connected networks on tables and images.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    train.train,
    evaluate.evaluate,
    predict.predict,
    search.search,
    curve.curve,
    export.export,
):
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"densefit {densefit.__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    set_up_streams()


def main() -> None:
    app(prog_name="densefit")
