"""The files of a folder or an archive, by name. Nothing is ever extracted to disk."""

import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from densefit.support import limits
from densefit.support.errors import DensefitError

Bundle = dict[str, bytes]  # By each file's name, without its folders.

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")


def is_litter(name: str) -> bool:
    """Whether an operating system or an editor left this file or folder behind."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def open_bundle(path: Path, is_wanted: Callable[[str], object]) -> Bundle:
    members = _folder(path) if path.is_dir() else _archive(path)
    bundle: Bundle = {}
    for full_name, read in members:
        name = PurePath(full_name).name
        if is_wanted(name) and not is_litter(name):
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


def tar_members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """The files in turn. A header that passes the limit is refused before its file is unpacked."""
    size = 0
    for member in tar:
        size += member.size
        limits.UNPACKED.check(size, "it")
        if member.isfile():
            yield member
    # Compression's checksum comes last, and is verified only by reading to the end.
    read_to_end(tar.fileobj.read, size)


def read_to_end(read: Callable[[int], bytes], size: int = 0) -> None:
    """Unpack the rest of a stream without keeping it, and refuse it once it passes the limit."""
    while block := read(2**20):
        size += len(block)
        limits.UNPACKED.check(size, "it")


def _folder(folder: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    for parent, children, names in os.walk(folder):
        if parent != str(folder):
            children.clear()  # Downloads unpack at most one folder deep.
        children[:] = [child for child in children if not is_litter(child)]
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
        for member in tar_members(tar):
            if content := tar.extractfile(member):
                yield member.name, content.read
