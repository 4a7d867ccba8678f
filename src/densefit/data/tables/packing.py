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
from pathlib import Path, PurePath
from typing import IO, cast

import pyarrow as pa

from densefit.data.bundle import ARCHIVE_SUFFIXES, is_litter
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
        total = 0
        with self.open() as file:
            while block := file.read(size):
                total += 0 if self.is_plain else len(block)
                limits.UNPACKED.check(total, "it")
                yield block

    def read(self) -> bytes:
        return b"".join(self.blocks(2**24))


def unpack(path: Path) -> Packed:
    if not path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return Packed(path)
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            sizes = {each.filename: each.file_size for each in archive.infolist()}
    else:
        with tarfile.open(path) as tar:
            sizes = {each.name: each.size for each in tar if each.isfile()}
    limits.UNPACKED.check(sum(sizes.values()), "it")
    files = [
        name for name in sizes if not any(map(is_litter, PurePath(name).parts)) and name[-1] != "/"
    ]
    tables = [
        name for name in files if len(files) == 1 or PurePath(name).suffix.lower() in TABLE_SUFFIXES
    ]
    # A text file beside a table is its description.
    tables = [name for name in tables if not name.lower().endswith(".txt")] or tables
    if len(tables) != 1:
        found = f"several tables ({listing(tables)})" if tables else "no table, IDX or CIFAR files"
        raise DensefitError(f"it holds {found}; unpack it first")
    return Packed(path, tables[0])
