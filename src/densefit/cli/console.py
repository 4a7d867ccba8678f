"""What commands print: results to standard output, notices and errors to standard error."""

import io
import json
import logging
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from densefit.support.errors import DensefitError
from densefit.support.progress import log, printable

if TYPE_CHECKING:
    from densefit.training.fit import TrainedModel

_MOST_RECALLS = 12


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar swaps it to print above itself.
        print(printable(record.getMessage()), file=sys.stderr)


def set_up_streams() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # For a terminal that lacks a label's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO)
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # It chatters about its font cache.


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # The reader, such as head, has had enough. Typer exits quietly.
    except DensefitError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("out of memory; use a smaller network, batch or --image-size")
    except KeyboardInterrupt as interruption:
        raise typer.Exit(128 + getattr(interruption, "signal_number", signal.SIGINT)) from None


def show_scores(title: str, scores: Mapping[str, Any]) -> None:
    low, high = scores["interval"]
    print(
        f"{title:<11}{scores['accuracy']:>8.2%} accuracy (95%: {low:.1%} to {high:.1%})"
        f"  loss {scores['loss']:.4f}  {scores['rows']:,} rows"
    )


def show_recall(scores: Mapping[str, Any]) -> None:
    recalls, title = list(scores["recall"].items()), "Recall"
    if len(recalls) > _MOST_RECALLS:
        recalls, title = sorted(recalls, key=lambda pair: pair[1])[:_MOST_RECALLS], "Lowest recall"
    print(printable(f"{title}: {', '.join(f'{name} {recall:.0%}' for name, recall in recalls)}"))


def show_run(model: "TrainedModel", as_json: bool, headline: str = "", **extras: Any) -> None:
    metrics = model.metrics
    if as_json:
        print(json.dumps(metrics | {"out": str(model.folder)} | extras, indent=2))
    else:
        parts = [part for part in ("train", "validation", "test") if metrics[part]]
        for part in parts:
            show_scores(part, metrics[part])
        show_recall(metrics[parts[-1]])
        print(printable(headline or metrics["verdict"]))
    log.info("Trained in %.1f s. Saved to %s", model.seconds, model.folder)


def _fail(cause: str) -> NoReturn:
    print(f"Error: {printable(cause)}", file=sys.stderr)
    raise typer.Exit(1)
