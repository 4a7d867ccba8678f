"""Reading bytes from compressed files, archives and folders, within the limit on unpacked size.

Nothing is ever extracted to disk. `unpack` finds the one table that a file holds, and
`open_bundle` collects the several files of an image data set.
"""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePath
from typing import IO, cast

import pyarrow as pa

from densefit.support import limits
from densefit.support.errors import DensefitError, listing

Bundle = dict[str, bytes]  # The content of each file, by its name without any folders.

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_DECOMPRESSORS: dict[str, Callable[[Path], object]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path, "zstd")),
}


@dataclass(frozen=True)
class Packed:
    """A table's file. Get one from `unpack`, which enforces the limit on its unpacked size."""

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
                yield cast(IO[bytes], tar.extractfile(self.member))
        else:
            start = _DECOMPRESSORS.get(self.path.suffix.lower(), lambda path: path.open("rb"))
            with cast(IO[bytes], start(self.path)) as file:
                yield file

    def blocks(self, size: int) -> Iterator[bytes]:
        with self.open() as file:
            while block := file.read(size):
                yield block

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()


def unpack(path: Path, table_suffixes: frozenset[str]) -> Packed:
    """Find the table in a file. One that unpacks to too much is refused before any is kept."""
    if not path.name.lower().endswith(ARCHIVE_SUFFIXES) and Packed(path).is_plain:
        return Packed(path)
    status = path.stat()
    version = (status.st_ino, status.st_size, status.st_mtime_ns, limits.UNPACKED)
    return _measured(path, table_suffixes, version)


@lru_cache(maxsize=16)
def _measured(path: Path, table_suffixes: frozenset[str], _version: object) -> Packed:
    """This takes a pass over the file, and each source in the registry asks, so it is cached."""
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return Packed(path, _table_in_archive(path, table_suffixes))
    # A compressed stream does not state its size, so it is unpacked once just to be measured.
    with Packed(path).open() as file:
        _read_to_end(file.read)
    return Packed(path)


def _table_in_archive(path: Path, table_suffixes: frozenset[str]) -> str:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = zip_members(archive)
    else:
        with tarfile.open(path) as tar:
            names = [member.name for member in _tar_members(tar)]
    files = [
        name for name in dict.fromkeys(names) if not any(map(is_system_file, PurePath(name).parts))
    ]
    tables = [
        name for name in files if len(files) == 1 or PurePath(name).suffix.lower() in table_suffixes
    ]
    # A text file beside a table is its description.
    tables = [name for name in tables if not name.lower().endswith(".txt")] or tables
    if len(tables) != 1:
        found = f"several tables ({listing(tables)})" if tables else "no table, IDX or CIFAR files"
        raise DensefitError(f"it holds {found}; unpack it first")
    return tables[0]


def is_system_file(name: str) -> bool:
    """Whether an operating system or an editor left this file or folder behind."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def open_bundle(path: Path, is_wanted: Callable[[str], object]) -> Bundle:
    """Read the files of a folder or an archive whose names are wanted."""
    members = _folder(path) if path.is_dir() else _archive(path)
    bundle: Bundle = {}
    for full_name, read in members:
        name = PurePath(full_name).name
        if is_wanted(name) and not is_system_file(name):
            content = read()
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


def _tar_members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield each file. One that would exceed the limit is refused before it is unpacked."""
    size = 0
    for member in tar:
        size += member.size
        limits.UNPACKED.check(size, "it")
        if member.isfile():
            yield member
    # Compression's checksum comes last, and is verified only by reading to the end.
    _read_to_end(tar.fileobj.read, size)


def _read_to_end(read: Callable[[int], bytes], size: int = 0) -> None:
    """Unpack the rest of a stream without keeping it, and refuse it once it passes the limit."""
    while block := read(2**20):
        size += len(block)
        limits.UNPACKED.check(size, "it")


def _folder(folder: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    for parent, children, names in os.walk(folder):
        if parent != str(folder):
            children.clear()  # Downloads unpack at most one folder deep.
        children[:] = [child for child in children if not is_system_file(child)]
        yield from ((name, Path(parent, name).read_bytes) for name in names)


def _archive(path: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    with path.open("rb") as file:
        refuse_web_page(file.read(64))
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for name in zip_members(archive):
                yield name, zipfile.Path(archive, name).read_bytes
        return
    with tarfile.open(path) as tar:
        for member in _tar_members(tar):
            if content := tar.extractfile(member):
                yield member.name, content.read
