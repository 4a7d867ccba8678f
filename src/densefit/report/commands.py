"""The paths in the commands that a page offers. A page may be shared, so none is absolute."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple, Self


class RunFolder(NamedTuple):
    """How a command names a run's folder, and where that name holds."""

    word: str  # Quoted for a shell.
    where: str  # The folder in which the command works, in words.

    @classmethod
    def of(cls, folder: Path) -> Self:
        relative = _relative(folder)
        if relative is None:
            return cls(_as_word(Path(folder.name)), f"the folder that holds {folder.name!r}")
        return cls(_as_word(relative), "the folder in which the model was trained")


def describe_reuse(folder: Path, data: object) -> tuple[str, str]:
    """A sentence, and the command that it introduces, which trains with a run's settings."""
    run = RunFolder.of(folder)
    sentence = f"To train with the best settings, run this command in {run.where}."
    source = None
    # A URL may hold a password, and an absolute run folder moves the command to another place.
    if isinstance(data, str | os.PathLike) and "://" not in str(data) and _relative(folder):
        source = _relative(Path(data).expanduser())
    if source is None:
        source = Path("DATA")
        sentence += " Put your data's file in place of DATA."
    return sentence, f"densefit train {_as_word(source)} --config {run.word}/config.toml"


def _relative(path: Path) -> Path | None:
    """The path from the working folder, or None if only the user's outer folders lead to it."""
    if not path.is_absolute():
        return path
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else None


def _as_word(path: Path) -> str:
    text = path.as_posix()
    if text.startswith("-"):  # The command would take it for an option.
        text = f"./{text}"
    return shlex.quote(text)
