"""The errors that users can act on. Each message is one line that names the cause."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import SupportsIndex


class DensefitError(ValueError):
    """Input or settings that densefit cannot use."""


class DivergedError(DensefitError):
    """The loss blew up during training."""


class DensefitWarning(UserWarning):
    """Something was left out, guessed or could not be read, and the work went on."""


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is parsed.

    Parsers answer damaged bytes with all sorts of exceptions, so none is singled out.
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


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise DensefitError(
            f"this needs the {extra} extra: in densefit's source folder, "
            f'run pip install ".[{extra}]"'
        ) from None


def counted(count: SupportsIndex, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(values: Sequence[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    shown = ", ".join(repr(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"
