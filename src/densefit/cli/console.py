"""What commands print: results to standard output, notices and errors to standard error."""

import io
import logging
import os
import shutil
import signal
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, TextIO

import typer

from densefit.support.errors import DensefitError, DensefitWarning, masked
from densefit.support.notices import log
from densefit.support.progress import printable, shows_bars

_WIDEST_TEXT = 100


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since a progress bar replaces it to print above itself.
        text = _wrapped(record.getMessage(), sys.stderr)
        if record.levelno >= logging.WARNING and sys.stderr.isatty() and not os.getenv("NO_COLOR"):
            text = typer.style(text, fg="yellow")
        print(text, file=sys.stderr, flush=True)


# Its level says how much a command prints: DEBUG under --verbose, and WARNING under --quiet.
_notices = _Notices()


def set_up_streams() -> None:
    """Set the encoding of standard output, and send the log to standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Files and pipes get UTF-8. A terminal keeps its own encoding, and characters that it lacks
        # are escaped.
        sys.stdout.reconfigure(
            encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace"
        )
    log.handlers = [_notices]
    log.propagate = False
    log.setLevel(logging.DEBUG)
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # This hides its font cache notes.


@contextmanager
def verbosity(quiet: bool, verbose: bool) -> Iterator[None]:
    """Set how much a command prints."""
    if quiet and verbose:
        raise DensefitError("give only one of --quiet and --verbose")
    _notices.setLevel(logging.INFO)
    if quiet:
        _notices.setLevel(logging.WARNING)
    if verbose:
        _notices.setLevel(logging.DEBUG)
    earlier = shows_bars.set(not quiet)
    try:
        yield
    finally:
        shows_bars.reset(earlier)


def is_quiet() -> bool:
    return _notices.level == logging.WARNING


def is_verbose() -> bool:
    return _notices.level == logging.DEBUG


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turn the errors that users can act on into one line and an exit code, with no traceback."""
    try:
        # Each notice is both logged and warned of, and should be shown only once.
        with warnings.catch_warnings(action="ignore", category=DensefitWarning):
            yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # The reader, such as `head`, has closed the pipe. Typer then exits quietly.
    except DensefitError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("out of memory; use a smaller network, batch or --image-size")
    except KeyboardInterrupt as interruption:
        raise typer.Exit(128 + getattr(interruption, "signal_number", signal.SIGINT)) from None


def say(text: str = "") -> None:
    """Print a paragraph of the results, unless --quiet was given."""
    if not is_quiet():
        print(_wrapped(text, sys.stdout), flush=True)


def _wrapped(text: str, stream: TextIO) -> str:
    """Text wraps between words in a terminal, and never in a file or a pipe."""
    text = printable(text)
    if not stream.isatty():
        return text
    width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT)
    return textwrap.fill(
        text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], has_figures: bool = False
) -> None:
    """Print aligned columns. Long cells wrap in a terminal, and never in a file or a pipe.

    With `has_figures`, the columns after the first are aligned on the right.
    """
    from rich import console, table, text

    terminal = console.Console(markup=False, highlight=False, emoji=False, quiet=is_quiet())
    if not terminal.is_terminal:
        terminal.width = 1000
    shown = table.Table(box=None, pad_edge=False)
    for place, title in enumerate(header):
        shown.add_column(text.Text(printable(title)), overflow="fold")
        if has_figures and place > 0:
            shown.columns[place].justify = "right"
    for row in rows:
        shown.add_row(*(text.Text(printable(cell)) for cell in row))
    terminal.print(shown)


def _fail(cause: str) -> NoReturn:
    print(_wrapped(f"Error: {masked(cause)}", sys.stderr), file=sys.stderr)
    raise typer.Exit(1)
