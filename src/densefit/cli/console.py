"""What commands print: results to standard output, notices and errors to standard error."""

import io
import json
import logging
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from densefit.support.errors import DensefitError, DensefitWarning
from densefit.support.notices import log
from densefit.support.progress import printable

if TYPE_CHECKING:
    from densefit.model.comparison import Comparison
    from densefit.targets.evaluation import Evaluation
    from densefit.training.fit import TrainedModel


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
    log.handlers, log.propagate = [_Notices()], False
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


def show_scores(evaluations: Mapping[str, "Evaluation"]) -> None:
    """Print a line for each evaluation, followed by the details of the last one."""
    for title, evaluation in evaluations.items():
        print(f"{title:<12}{evaluation.line()}")
    for line in evaluation.details():
        print(" " * 12 + printable(line))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns. Long cells wrap in a terminal, and never in a file or a pipe."""
    from rich import box, console, table, text

    terminal = console.Console(markup=False, highlight=False, emoji=False)
    terminal.width = terminal.width if terminal.is_terminal else 1000
    shown = table.Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in header:
        shown.add_column(text.Text(printable(title)), overflow="fold")
    for row in rows:
        shown.add_row(*(text.Text(printable(cell)) for cell in row))
    terminal.print(shown)


def show_comparison(comparison: "Comparison", a: str, b: str) -> None:
    """Print each metric of two models, which have these names, and then the verdict."""
    rows = (each.cells for each in comparison.differences.values())
    show_table(("", a, b, "Difference", "95% confidence interval"), rows)
    print(printable(comparison.verdict(a, b)))


def show_run(model: "TrainedModel", as_json: bool, headline: str = "", **extras: object) -> None:
    """Print a run's results. `headline` replaces the verdict; `extras` are added to the JSON."""
    if as_json:
        print(json.dumps(model.metrics | {"out": str(model.folder)} | extras, indent=2))
    else:
        show_scores(model.evaluations)
        for note in model.validation_notes:
            print(printable(note))
        print(printable(headline or model.metrics["verdict"]))
    log.info("Trained in %.1f s. Saved to %s", model.seconds, model.folder)


def _fail(cause: str) -> NoReturn:
    print(f"Error: {printable(cause)}", file=sys.stderr)
    raise typer.Exit(1)
