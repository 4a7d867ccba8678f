"""The `densefit` command. Commands import the library only when they run, so help is quick."""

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
    mistakes,
    predict,
    search,
    serve,
    train,
    tutorial,
    update,
)
from densefit.cli.console import one_line_errors, set_up_streams
from densefit.cli.help import full_help, group_help, short_help
from densefit.support.errors import DensefitError, refuse_password


class _Command(TyperCommand):
    """A command with densefit's own help, and its own words for mistakes.

    Typer ends a usage error with the exit status 2, which here means only that drift was found.
    """

    allow_extra_args = True  # `parse_args` refuses them itself, with a hint.

    def get_help(self, ctx: typer.Context) -> str:  # type: ignore[override]
        return short_help(str(self.name), str(self.help), self.params)

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        name = str(self.name)
        if "--help-all" in args:
            # Any data on the line is parsed too, since it decides which options apply.
            ctx.resilient_parsing = True
            super().parse_args(ctx, [word for word in args if word != "--help-all"])
            print(full_help(name, str(self.help), self.params, ctx.params))
            raise typer.Exit
        if ctx.resilient_parsing:  # The shell's completion parses partial lines.
            return super().parse_args(ctx, args)
        with one_line_errors():
            try:
                _, _, given = self.make_parser(ctx).parse_args(args.copy())
                extra = super().parse_args(ctx, args)
            except Exception as error:
                if not _is_usage_error(error):
                    raise
                raise mistakes.usage_error(error, name, self._option_names()) from None
            mistakes.refuse_repeated(given)
            if extra:
                raise mistakes.extra_arguments(extra, name)
        return extra

    def invoke(self, ctx: typer.Context) -> object:  # type: ignore[override]
        with one_line_errors():
            # These options name another host or a new folder, which must not get a password.
            for name in ("cluster", "host", "save_seen"):
                refuse_password(ctx.params.get(name))
            mistakes.refuse_swapped(ctx.params, str(self.name))
        return super().invoke(ctx)

    def _option_names(self) -> list[str]:
        options = [parameter for parameter in self.params if isinstance(parameter, TyperOption)]
        return [name for option in options for name in (*option.opts, *option.secondary_opts)]


class _Group(TyperGroup):
    def get_help(self, ctx: typer.Context) -> str:  # type: ignore[override]
        return group_help({name: str(command.help) for name, command in self.commands.items()})

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if not args or args[0] in ("help", "--help-all"):
            args = [*args[1:], "--help"]
        first = args[0]
        with one_line_errors():
            if not first.startswith("-") and first not in self.commands:
                raise mistakes.unknown_command(first)
            try:
                return super().parse_args(ctx, args)
            except Exception as error:
                if not _is_usage_error(error):
                    raise
                raise DensefitError(
                    f"a command comes before {first}; densefit --help lists them"
                ) from None


def _is_usage_error(error: Exception) -> bool:
    return hasattr(error, "format_message")  # Typer does not export the class of these errors.


def _with_hyphens(option: str) -> str:
    """An option may be spelt as in Python, such as --learning_rate."""
    return option.replace("_", "-")


app = typer.Typer(
    cls=_Group,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": _with_hyphens},
)
for _command in (
    train.train,
    inspect.inspect,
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
