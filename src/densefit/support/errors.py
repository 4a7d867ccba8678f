"""The errors that users can act on. Each message is one line that names the cause."""

import importlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import SupportsIndex


class DensefitError(ValueError):
    """Input or settings that densefit cannot use."""


class DivergedError(DensefitError):
    """The loss blew up during training."""


class DensefitWarning(UserWarning):
    """Something was left out, guessed or unreadable, but the work could continue."""


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """Turn any failure to parse `source` into a `DensefitError` that names it.

    `kind` says what was expected, such as "a densefit model". Parsers raise all sorts of exceptions
    on damaged bytes, so every kind is caught.
    """
    try:
        yield
    except DensefitError as error:
        raise DensefitError(f"{source}: {error}") from None
    except (FileNotFoundError, PermissionError):
        raise
    except MemoryError:
        raise DensefitError(f"{source}: there is not enough memory to read it") from None
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise DensefitError(f"{source} is damaged or is not {kind}: {cause}") from error


def import_extra(module: str, extra: str | None = None) -> ModuleType:
    """Import an optional dependency, or say how to install it, with the rest of any `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        needed = f"the {extra} extra" if extra else module
        packages = _packages_of(extra) if extra else module
        raise DensefitError(
            f"this needs {needed}; install it with: pip install {packages}"
        ) from None


def _packages_of(extra: str) -> str:
    """Name the extra's own packages, so that it works wherever densefit was installed from."""
    from importlib.metadata import requires

    pairs = (each.partition(";")[::2] for each in requires("densefit") or ())
    return " ".join(
        f'"{name.strip()}"' for name, marker in pairs if re.search(rf"\b{extra}\b", marker)
    )


def counted(count: SupportsIndex, noun: str) -> str:
    """A count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(values: Sequence[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    shown = ", ".join(repr(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"
