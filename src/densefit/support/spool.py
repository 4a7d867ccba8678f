"""A temporary file for what is too large to keep in memory."""

import mmap
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Generic, TypeVar

from densefit.support.errors import DensefitError

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """A list that lives on disk. Threads may read it at once, after it has been written.

    Its file has no name, so no other program can find it, and the system frees its space however
    this process ends. That also makes it safe to store the items with pickle.
    """

    def __init__(self) -> None:
        with naming_full_disk():
            self._file = tempfile.TemporaryFile(prefix="densefit-")  # noqa: SIM115
        self._ends = [0]
        weakref.finalize(self, _discard, self._file)

    def append(self, item: Item) -> None:
        # A plain write reports a full disk, where writing to a memory map would kill the process.
        with naming_full_disk():
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        self._ends.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, place: int) -> Item:
        """Only this item is mapped into memory, and only while it is read."""
        start, end = self._ends[place : place + 2]
        offset = start - start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(
            self._file.fileno(), end - offset, access=mmap.ACCESS_READ, offset=offset
        ) as mapped:
            return pickle.loads(mapped[start - offset :])

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[object, ...]:
        """A copy in another process, such as a cluster's worker, gets a file of its own."""
        return Spool, (), None, iter(self)


@contextmanager
def naming_full_disk() -> Iterator[None]:
    """Turn a failure to write a temporary file into an error that says what to do."""
    try:
        yield
    except OSError as error:
        raise DensefitError(
            f"cannot write a temporary copy of the data to {tempfile.gettempdir()} "
            f"({error.strerror}); make room there, or name another folder in the variable TMPDIR"
        ) from None


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing tries again to write whatever a full disk refused.
        file.close()
