"""The errors that users can act on. Each message is one line that names the cause."""

import importlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import SupportsIndex

# `pathlib` turns the :// of a URL into :/, or into a backslash on Windows.
_BEFORE_PASSWORD = re.compile(r"[a-z]\w:[/\\]{1,2}[^:/\s]{0,256}:", re.IGNORECASE)
_PASSWORD_SETTING = re.compile(
    r"(password|pwd)( ?= ?)(?:'(?:\\.|[^'\\])*+'|(?:\\.|\S)++)", re.IGNORECASE
)


class DensefitError(ValueError):
    """Input or settings that densefit cannot use."""

    def __init__(self, message: str) -> None:
        # Messages quote what the user gave, and a database's URL may be given in any place.
        super().__init__(masked(message))


class DivergedError(DensefitError):
    """The loss blew up during training."""


class DensefitWarning(UserWarning):
    """Something was left out, guessed or unreadable, but the work could continue."""


def masked(text: str) -> str:
    """Hide the password in any URL, or in a connection string such as `host=db password=x`."""
    text = _PASSWORD_SETTING.sub(r"\1\2***", text)
    before, _, after = text.rpartition("@")  # A pasted password may hold any character.
    if login := _BEFORE_PASSWORD.search(before):
        return f"{before[: login.end()]}***@{after}"
    return text


def refuse_password(path: object) -> None:
    """Refuse a database's URL in place of a path, since the system's errors would show it."""
    if masked(str(path)) != str(path) and not os.path.exists(str(path)):  # noqa: PTH110
        raise DensefitError(f"{path} is a database's address, which can only be given as data")


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """Turn any failure to parse `source` into a `DensefitError` that names it.

    `kind` says what was expected, such as "a densefit model". Parsers raise all sorts of exceptions
    on damaged bytes, so every kind is caught.
    """
    refuse_password(source)
    try:
        yield
    except DensefitError as error:
        raise DensefitError(f"{source}: {error}") from None
    except (FileNotFoundError, PermissionError):
        raise
    except MemoryError:
        raise DensefitError(f"{source}: there is not enough memory to read it") from None
    except Exception as error:
        raise DensefitError(f"{source} is damaged or is not {kind}: {one_line(error)}") from error


def one_line(error: Exception) -> str:
    """A library's message, to quote in one of densefit's."""
    return " ".join(str(error).split()) or type(error).__name__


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

    packages = []
    for requirement in requires("densefit") or ():
        package, _, marker = requirement.partition(";")
        if re.search(rf"\b{extra}\b", marker):
            packages.append(f'"{package.strip()}"')
    return " ".join(packages)


def counted(count: SupportsIndex, noun: str) -> str:
    """A count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(values: Sequence[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    shown = ", ".join(repr(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"
