"""The `densefit` command. Commands import the library only when they run, so help is quick."""

from collections.abc import Sequence
from typing import Annotated

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

import densefit
from densefit.cli import (
    compare,
    curve,
    drift,
    evaluate,
    export,
    inspect,
    predict,
    search,
    serve,
    train,
    tutorial,
    update,
)
from densefit.cli.console import one_line_errors, set_up_streams
from densefit.support.errors import masked, refuse_password


class _Command(TyperCommand):
    def get_params(self, ctx: typer.Context) -> Sequence[object]:  # type: ignore[override]
        return _without_type_labels(super().get_params(ctx))

    def invoke(self, ctx: typer.Context) -> object:  # type: ignore[override]
        """These options name another host or a new folder, which must not get a password."""
        with one_line_errors():
            for name in ("cluster", "host", "save_seen"):
                refuse_password(ctx.params.get(name))
        return super().invoke(ctx)


class _Group(TyperGroup):
    def get_params(self, ctx: typer.Context) -> Sequence[object]:  # type: ignore[override]
        return _without_type_labels(super().get_params(ctx))

    def invoke(self, ctx: typer.Context) -> object:  # type: ignore[override]
        """A usage error quotes the argument at fault, which may be a database's URL."""
        try:
            return super().invoke(ctx)
        except Exception as error:  # Typer does not export the class of these errors.
            if hasattr(error, "message"):
                error.message = masked(error.message)
            raise


def _without_type_labels(parameters: Sequence[object]) -> Sequence[object]:
    """Newer releases of Typer write <bool> beside a flag, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


app = typer.Typer(
    cls=_Group,
    help="Train fully connected networks on tables and images.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    inspect.inspect,
    train.train,
    evaluate.evaluate,
    predict.predict,
    serve.serve,
    drift.drift,
    compare.compare,
    update.update,
    search.search,
    curve.curve,
    export.export,
    tutorial.tutorial,
):
    app.command(cls=_Command)(_command)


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
