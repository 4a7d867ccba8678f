"""What commands print: results to standard output, notices and errors to standard error."""

import io
import json
import logging
import shutil
import signal
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from densefit.support.errors import DensefitError, DensefitWarning, masked
from densefit.support.notices import log
from densefit.support.progress import printable

if TYPE_CHECKING:
    from densefit.features.schema import Schema
    from densefit.tasks.evaluation import Evaluation
    from densefit.training.trained_model import TrainedModel

_WIDEST_TEXT = 100


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since a progress bar replaces it to print above itself.
        print(printable(record.getMessage()), file=sys.stderr)


def set_up_streams() -> None:
    """Set the encoding of standard output, and send the log to standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Files and pipes get UTF-8. A terminal keeps its own encoding, and characters that it lacks
        # are escaped.
        sys.stdout.reconfigure(
            encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace"
        )
    log.handlers = [_Notices()]
    log.propagate = False
    log.setLevel(logging.INFO)
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # This hides its font cache notes.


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


def say(text: str, indent: str = "") -> None:
    """Print a paragraph. It wraps between words in a terminal, and never in a file or a pipe."""
    text = printable(text)
    if not sys.stdout.isatty():
        print(indent + text)
        return
    width = max(min(shutil.get_terminal_size().columns, _WIDEST_TEXT), 2 * len(indent) + 1)
    print(
        textwrap.fill(
            text,
            width,
            initial_indent=indent,
            subsequent_indent=" " * len(indent),
            break_long_words=False,
            break_on_hyphens=False,
        )
    )


def show_summary(evaluation: "Evaluation", schema: "Schema", part: str | None = None) -> None:
    """Print what the top of the report says. `part` names the rows, as `Summary.of` takes it."""
    from densefit.report.findings import details
    from densefit.report.summary import Summary

    summary = Summary.of(evaluation, schema, part)
    say(summary.purpose)
    for sentence in summary.findings:
        say(sentence, "  - ")
    print()
    say(summary.basis)
    for tile in summary.tiles:
        say(f"{tile.title} {tile.figure}", "  ")
        say(tile.meaning, "    ")
        if tile.context:
            say(tile.context, "    ")
    for line in details(evaluation):
        say(line)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns. Long cells wrap in a terminal, and never in a file or a pipe."""
    from rich import box, console, table, text

    terminal = console.Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 1000
    shown = table.Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in header:
        shown.add_column(text.Text(printable(title)), overflow="fold")
    for row in rows:
        shown.add_row(*(text.Text(printable(cell)) for cell in row))
    terminal.print(shown)


def show_run(model: "TrainedModel", as_json: bool, headline: str = "", **extras: object) -> None:
    """Print a run's results. `headline` replaces the verdict; `extras` are added to the JSON."""
    if as_json:
        print(json.dumps(model.metrics | {"out": str(model.folder)} | extras, indent=2))
    else:
        _show_results(model, headline)
    log.info("Trained in %.1f s. Saved to %s", model.seconds, model.folder)


def _show_results(model: "TrainedModel", headline: str) -> None:
    from densefit.report.parts import PART_WORDS

    *other_parts, reported_part = model.evaluations
    print(file=sys.stderr)  # This sets the results apart from the notes before them.
    show_summary(model.evaluations[reported_part], model.schema, reported_part)
    if other_parts:  # Only a model with held-out rows has other parts, or notes on its split.
        scores = [
            f"{model.evaluations[part].headline.brief} on its {PART_WORDS[part]} rows"
            for part in other_parts
        ]
        print()
        say(f"For comparison, the model gets {' and '.join(scores)}.")
    for note in model.validation_notes:
        say(note)
    print()
    say(headline if headline else f"Verdict: {model.metrics['verdict']}")
    sys.stdout.flush()


def _fail(cause: str) -> NoReturn:
    print(f"Error: {printable(masked(cause))}", file=sys.stderr)
    raise typer.Exit(1)
