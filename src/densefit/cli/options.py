"""The arguments that commands share, and the options generated from the settings of `Config`."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated

import typer

from densefit.cli.console import one_line_errors, verbosity
from densefit.model.settings.config import SETTINGS, Setting

DATA_HELP = (
    "A table's file or database, pictures in a folder for each class, NumPy arrays, or digits, "
    "moons, mnist, fashion-mnist, cifar10 or cifar100."
)
Data = Annotated[str, typer.Argument(help=DATA_HELP, metavar="DATA")]
ModelPath = Annotated[Path, typer.Argument(help="A run folder or a model file.", metavar="MODEL")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Views = Annotated[
    int | None, typer.Option(help="Test-time augmentation: average at most N views.", metavar="N")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace whatever --out is.")]
Cluster = Annotated[str | None, typer.Option(help="A Dask scheduler to run on.", metavar="ADDRESS")]

FILE_SETTINGS = (
    "query",
    "header",
    "header_row",
    "all_rows",
    "delimiter",
    "decimal",
    "date_order",
    "encoding",
    "sheet",
    "skip_damaged",
    "encoder",
)

_PLACEHOLDERS = {
    "time": "LENGTH",
    "decide": "RULE",
    "max_size": "SIZE",
    "delimiter": "MARK",
    "label_separator": "MARK",
    "query": "SQL",
}

Command = Callable[..., None]


def _verbosity_options(
    *,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Print only errors and warnings.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print more detail.")] = False,
) -> None:
    """The options that every command takes."""


def training_command(function: Command) -> Command:
    """Decorate a command that trains. Its `**shared` gets the run's options and every setting."""

    def run_options(
        *,
        test: Annotated[
            str | None,
            typer.Option(help="A test set, which is scored but chooses nothing.", metavar="DATA"),
        ] = None,
        validation_data: Annotated[
            str | None, typer.Option(help="Your own validation set.", metavar="DATA")
        ] = None,
        config: Annotated[
            Path | None, typer.Option(help="Settings in TOML.", metavar="FILE")
        ] = None,
        out: Annotated[
            Path | None, typer.Option(help="The run folder, in place of runs/NAME.", metavar="DIR")
        ] = None,
        overwrite: Annotated[
            bool, typer.Option("--overwrite", help="Replace the run in --out.")
        ] = False,
        report: Annotated[bool | None, typer.Option(help="Write report.html.")] = None,
    ) -> None: ...

    # The settings that matter most come first in the help.
    names = sorted(SETTINGS, key=lambda name: (SETTINGS[name].group != "Run", name != "target"))
    return command(names, inspect.signature(run_options).parameters.values())(function)


def command(
    settings: Collection[str] = (), others: Collection[inspect.Parameter] = ()
) -> Callable[[Command], Command]:
    """Decorate a command, so that it reports errors in one line and takes settings as options.

    Typer reads a command's options from its signature, so the function's `**kwargs` is replaced
    there by `others` and by one option for each name in `settings`. Options that the user left out
    are not passed on.
    """

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def run(quiet: bool, verbose: bool, **arguments: object) -> None:
            with one_line_errors(), verbosity(quiet, verbose):
                function(**{name: v for name, v in arguments.items() if v not in (None, [], ())})

        signature = inspect.signature(function)
        declared = [
            parameter
            for parameter in signature.parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        flags = inspect.signature(_verbosity_options).parameters.values()
        parameters = [*declared, *others, *flags, *(_option(SETTINGS[name]) for name in settings)]
        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _option(setting: Setting) -> inspect.Parameter:
    """Declare the option for one setting.

    Its value stays text, so that `Config` validates it in the same way as values from Python and
    TOML.
    """
    choices = setting.choices
    option = typer.Option(
        help=setting.description,
        metavar=_placeholder(setting),
        autocompletion=(lambda: list(choices)) if choices else None,
    )
    kind: type = str
    if setting.kinds == (bool,):
        kind = bool
    elif setting.name == "target":
        kind = list[str]
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _placeholder(setting: Setting) -> str | None:
    """What the help shows in place of an option's value. A flag has none."""
    if setting.kinds == (bool,):
        return None
    if setting.choices:
        return "CHOICE"
    if setting.name in _PLACEHOLDERS:
        return _PLACEHOLDERS[setting.name]
    if str in setting.kinds:
        return "NAME"
    return "A,B" if setting.is_list else "N"
