"""Writing files atomically, and guarding against overwriting the wrong file."""

import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from densefit.support.errors import DensefitError, refuse_password

PathLike = str | os.PathLike[str]
_RETRY_SECONDS = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)
_OPEN_FILES = ("/dev/fd/*", "/dev/std*", "/proc/*/fd/*")


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a temporary file that atomically replaces `path` once it is completely written.

    A crash therefore never leaves half a file. Streams cannot be replaced, and are written
    directly.
    """
    refuse_password(path)
    if is_stream(Path(path)):
        with Path(path).open("ab") as file:
            yield file
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        with temporary.open("wb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _move_into_place(temporary, target)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def _move_into_place(temporary: Path, target: Path) -> None:
    """Rename with retries, since Windows refuses while a virus scanner has either file open."""
    for pause in _RETRY_SECONDS:
        with suppress(PermissionError):
            temporary.replace(target)
            return
        time.sleep(pause)
    temporary.replace(target)


def write_file(path: PathLike, content: bytes | str) -> None:
    """Write a whole file atomically. Text is encoded as UTF-8."""
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def is_stream(path: Path) -> bool:
    """Whether the path is a device, a pipe, or an alias of an open file such as /dev/stdout."""
    names = [path.absolute()]
    if path.is_symlink():
        names.append(path.parent / path.readlink())
    if any(name.match(pattern) for name in names for pattern in _OPEN_FILES):
        return True
    return path.exists() and not path.is_file()


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[PathLike]) -> None:
    """Raise an error if an output is also an input, even through a link or with `--overwrite`."""
    existing = [path for path in outputs if path.is_file()]
    for given in inputs:
        source = Path(given).expanduser()
        for path in existing:
            if source.is_file() and path.samefile(source):
                raise DensefitError(f"{path} is also an input; choose another --out")


def refuse_others_file(path: Path, is_own: Callable[[Path], bool], overwrite: bool) -> None:
    """Raise an error unless `path` may be replaced.

    Without `overwrite`, an existing file must be writable, and either empty or recognised by
    `is_own` as an earlier output of the same command.
    """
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


def cache_folder() -> Path:
    """Where downloaded data sets and the results of encoders are kept."""
    import pooch

    return Path(os.environ.get("DENSEFIT_CACHE") or pooch.os_cache("densefit"))
