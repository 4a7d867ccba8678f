"""Reading bytes from compressed files, archives and folders.

Nothing is ever extracted to disk. `unpack` finds the one table that a file holds, and
`open_bundle` collects the several files of an image data set. The limit on unpacked size applies to
whatever is held in memory whole, and not to what is streamed.
"""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path, PurePath
from typing import IO, NamedTuple, cast

import pyarrow as pa

from densefit.support import limits
from densefit.support.errors import DensefitError, listing

Bundle = dict[str, bytes]  # The content of each file, by its name without any folders.

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "lost+found")
_DECOMPRESSORS: dict[str, Callable[[Path], object]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path, "zstd")),
}


class _Member(NamedTuple):
    """One file of an archive or a folder."""

    name: str
    unpacked_size: int  # 0 for a file in a folder, which is not packed.
    read: Callable[[], bytes]


@dataclass(frozen=True)
class PackedFile:
    """A table's file, which may be compressed or in an archive. Get one from `unpack`."""

    path: Path
    member: str | None = None  # The table's name, if the file is an archive.

    @property
    def is_plain(self) -> bool:
        return not self.member and self.path.suffix.lower() not in _DECOMPRESSORS

    @property
    def suffix(self) -> str:
        """The suffix of the table itself, such as ".csv" for data.csv.gz."""
        inner = self.path if self.is_plain else PurePath(self.member or self.path.stem)
        return inner.suffix.lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.member and self.path.suffix.lower() == ".zip":
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
                yield file
        elif self.member:
            with tarfile.open(self.path) as tar:
                # Asking for a member by its name would unpack the whole archive first.
                entry = next(entry for entry in tar if entry.name == self.member)
                yield cast(IO[bytes], tar.extractfile(entry))
        else:
            start = _DECOMPRESSORS.get(self.path.suffix.lower(), lambda path: path.open("rb"))
            with cast(IO[bytes], start(self.path)) as file:
                yield file

    def blocks(self, size: int) -> Iterator[bytes]:
        with self.open() as file:
            while block := file.read(size):
                yield block

    def read(self) -> bytes:
        self.check_size()
        with self.open() as file:
            return file.read()

    def check_size(self) -> None:
        """Refuse a file that unpacks to more than the limit, before any of it is kept."""
        if self.is_plain:
            return
        # A compressed stream does not state its size, so it is unpacked once just to be measured.
        for size in accumulate(map(len, self.blocks(2**20))):
            limits.UNPACKED.check(size, "it")


def unpack(path: Path, table_suffixes: frozenset[str]) -> PackedFile:
    """Find the table in a file."""
    if not path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return PackedFile(path)
    status = path.stat()
    version = (status.st_ino, status.st_size, status.st_mtime_ns)
    return PackedFile(path, _table_in_archive(path, table_suffixes, version))


@lru_cache(maxsize=16)
def _table_in_archive(path: Path, table_suffixes: frozenset[str], _version: object) -> str:
    """This may take a pass over the file, and each source in the registry asks, so it is cached."""
    names = dict.fromkeys(member.name for member in _archive(path))
    files = [name for name in names if not any(map(is_system_file, PurePath(name).parts))]
    if len(files) == 1:
        return files[0]
    tables = [name for name in files if PurePath(name).suffix.lower() in table_suffixes]
    # A text file beside a table is its description.
    tables = [name for name in tables if not name.lower().endswith(".txt")] or tables
    if len(tables) != 1:
        found = f"several tables ({listing(tables)})" if tables else "no table, IDX or CIFAR files"
        raise DensefitError(f"it holds {found}; unpack it first")
    return tables[0]


def is_system_file(name: str) -> bool:
    """Whether an operating system or an editor left this file or folder behind."""
    return name.startswith(".") or name.lower() in _LITTER


def files_under(
    folder: Path, is_skipped: Callable[[Path], bool] = lambda _: False
) -> Iterator[Path]:
    """Every file at any depth. Links are followed, and a folder that cannot be read is an error."""
    seen: set[Path] = set()
    waiting = deque([folder])
    while waiting:
        parent = waiting.pop()
        if parent.resolve() in seen:  # A link such as `latest` must not double the rows.
            continue
        seen.add(parent.resolve())
        for path in sorted(parent.iterdir()):
            if is_system_file(path.name) or is_skipped(path):
                continue
            if not path.is_dir():
                yield path
            elif path.is_symlink():
                waiting.appendleft(path)  # A folder's own name is preferred to a link's.
            else:
                waiting.append(path)


def open_bundle(path: Path, is_wanted: Callable[[str], object]) -> Bundle:
    """Read the files of a folder or an archive whose names are wanted."""
    bundle: Bundle = {}
    size = 0
    for member in _folder(path) if path.is_dir() else _archive(path):
        name = PurePath(member.name).name
        if is_wanted(name) and not is_system_file(name):
            size += member.unpacked_size
            limits.UNPACKED.check(size, "it")
            content = member.read()
            if bundle.setdefault(name, content) != content:
                raise DensefitError(f"it holds two different files called {name}")
    return bundle


def refuse_web_page(start: bytes) -> None:
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise DensefitError("this is a web page, probably saved by a download that failed")


def zip_members(archive: zipfile.ZipFile) -> list[str]:
    """The names of the files, once it is known that they are within the limit when unpacked."""
    limits.UNPACKED.check(sum(entry.file_size for entry in archive.infolist()), "it")
    return [entry.filename for entry in archive.infolist() if not entry.is_dir()]


def _folder(folder: Path) -> Iterator[_Member]:
    for parent, children, names in os.walk(folder):
        if parent != str(folder):
            children.clear()  # Downloads unpack at most one folder deep.
        children[:] = [child for child in children if not is_system_file(child)]
        yield from (_Member(name, 0, Path(parent, name).read_bytes) for name in names)


def _archive(path: Path) -> Iterator[_Member]:
    with path.open("rb") as file:
        refuse_web_page(file.read(64))
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if not entry.is_dir():
                    yield _Member(entry.filename, entry.file_size, partial(archive.read, entry))
        return
    with tarfile.open(path) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield _Member(member.name, member.size, content.read)
        # Compression's checksum comes last, and is verified only by reading to the end.
        while tar.fileobj.read(2**20):
            pass
