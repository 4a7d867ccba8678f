"""A table's bytes, whether its file is plain, compressed, or alone in an archive."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePath
from typing import IO, cast

import pyarrow as pa

from densefit.data.bundle import ARCHIVE_SUFFIXES, is_litter, read_to_end, tar_members, zip_members
from densefit.support import limits
from densefit.support.errors import DensefitError, listing

TABLE_SUFFIXES = frozenset(
    [
        ".csv",
        ".tsv",
        ".tab",
        ".txt",
        ".data",
        ".dat",
        ".psv",
        ".jsonl",
        ".ndjson",
        ".json",
        ".arff",
        ".libsvm",
        ".svm",
        ".svmlight",
        ".xlsx",
        ".xlsm",
        ".xlsb",
        ".xls",
        ".ods",
        ".parquet",
        ".pq",
    ]
)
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
    member: str | None = None  # Within an archive.

    @property
    def is_plain(self) -> bool:
        return not self.member and self.path.suffix.lower() not in _DECOMPRESSORS

    @property
    def suffix(self) -> str:
        """That of the table itself."""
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


def unpack(path: Path) -> Packed:
    """Find the table in a file. One that unpacks to too much is refused before any is kept."""
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return Packed(path, _table_in_archive(path))
    if path.is_file() and not Packed(path).is_plain:
        status = path.stat()
        _check_stream(path, (status.st_ino, status.st_size, status.st_mtime_ns, limits.UNPACKED))
    return Packed(path)


@lru_cache(maxsize=16)
def _check_stream(path: Path, _cache_key: object) -> None:
    """A compressed stream does not state its size, so it is unpacked once just to be measured."""
    with Packed(path).open() as file:
        read_to_end(file.read)


def _table_in_archive(path: Path) -> str:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = zip_members(archive)
    else:
        with tarfile.open(path) as tar:
            names = [member.name for member in tar_members(tar)]
    files = [name for name in dict.fromkeys(names) if not any(map(is_litter, PurePath(name).parts))]
    tables = [
        name for name in files if len(files) == 1 or PurePath(name).suffix.lower() in TABLE_SUFFIXES
    ]
    # A text file beside a table is its description.
    tables = [name for name in tables if not name.lower().endswith(".txt")] or tables
    if len(tables) != 1:
        found = f"several tables ({listing(tables)})" if tables else "no table, IDX or CIFAR files"
        raise DensefitError(f"it holds {found}; unpack it first")
    return tables[0]
