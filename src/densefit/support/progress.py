"""Progress bars on standard error, and making users' text safe to print."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from densefit.support.forks import in_forked_child

# Called with the fraction of the work that is done, and a short status text.
ShowProgress = Callable[[float, str], None]

# The command's --quiet turns every bar off.
shows_bars = ContextVar("shows_bars", default=True)

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Escape control characters, so that text from the data cannot send terminal commands."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook, rather than to a file or a pipe."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(title: str, enabled: bool = True) -> Iterator[ShowProgress]:
    """Yield a function that updates a bar. It does nothing unless a person can see the bar."""
    if not (enabled and shows_bars.get() and is_watched()):
        yield lambda _done, _status: None
        return
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    columns = (
        progress.TextColumn(title),
        progress.BarColumn(24),
        progress.TimeRemainingColumn(compact=True, table_column=Column(no_wrap=True)),
        progress.TextColumn("left  {task.description}", markup=False),
    )
    # Notebooks redraw a line on a carriage return, which needs no widgets.
    console = Console(stderr=True, force_jupyter=False, force_terminal=True)
    with progress.Progress(
        *columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=1)

        def show(done: float, status: str) -> None:
            if done < bar.tasks[0].completed:  # A second pass needs a new estimate of time.
                bar.reset(task)
            bar.update(task, completed=done, description=status)

        yield show


def _bypass_inherited_bar() -> None:
    """Restore the real standard error in a forked child.

    Rich redirects it through the bar, under locks that the bar's thread may have held at the fork.
    """
    sys.stderr = getattr(sys.stderr, "rich_proxied_file", sys.stderr)


in_forked_child(_bypass_inherited_bar)
