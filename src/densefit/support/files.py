"""Writing files so that no crash leaves half of one, and no slip replaces the wrong one."""

import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from densefit.support.errors import DensefitError

PathLike = str | os.PathLike[str]
_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a new file that takes the place of `path` once it is complete."""
    if is_stream(Path(path)):
        with Path(path).open("ab") as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("wb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _move_into_place(draft, target)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def _move_into_place(draft: Path, target: Path) -> None:
    """Windows refuses while anything has either file open, as a virus scanner briefly does."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    draft.replace(target)


def write_file(path: PathLike, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def is_stream(path: Path) -> bool:
    """A device, a pipe, or a name such as /dev/stdout for a file that the shell has opened."""
    names = [path.absolute(), *([path.parent / path.readlink()] if path.is_symlink() else [])]
    is_opened = any(
        n.match("/dev/fd/*") or n.match("/dev/std*") or n.match("/proc/*/fd/*") for n in names
    )
    return is_opened or (path.exists() and not path.is_file())


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[PathLike]) -> None:
    """No command writes over what it reads, under any name, even when told to overwrite."""
    existing = [path for path in outputs if path.is_file()]
    for source in (Path(each).expanduser() for each in inputs):
        for path in existing:
            if source.is_file() and path.samefile(source):
                raise DensefitError(f"{path} is also an input; choose another --out")


def refuse_others_file(path: Path, is_own: Callable[[Path], bool], overwrite: bool) -> None:
    """Only an empty file, or a writable one that `is_own` knows, is replaced without being told."""
    if overwrite or is_stream(path) or not path.exists():
        return
    status = path.stat()
    if not status.st_mode & stat.S_IWUSR:
        raise DensefitError(f"{path} is read-only; choose another --out, or say --overwrite")
    if status.st_size and not is_own(path):
        raise DensefitError(
            f"{path} exists, and is not this command's earlier output; choose another --out, "
            "or replace it with --overwrite"
        )
