"""A table that arrives through a pipe, or on standard input as `-`."""

import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

from densefit.data.adapter import Source, TableFile, open_table_file
from densefit.data.batches import TableBatch
from densefit.data.tables.text import DelimitedText
from densefit.support.errors import reading
from densefit.support.files import is_stream
from densefit.support.spool import naming_full_disk

_SUFFIXES = {b"\x1f\x8b": ".gz", b"BZh": ".bz2", b"\xfd7zXZ": ".xz", b"\x28\xb5\x2f\xfd": ".zst"}


class Pipe(Source):
    """A pipe can be read only once, so it is copied to a temporary file, and that is read."""

    is_table = True

    def recognises(self) -> bool:
        if not self.path:
            return isinstance(self.data, str) and self.data == "-"
        return is_stream(self.path) and not self.path.is_dir()

    def batches(self) -> Iterator[TableBatch]:
        for batch in self._copy.batches():
            self.delimiter = self._copy.delimiter
            self.notes.merge(self._copy.notes)
            yield batch

    def naming_errors(self) -> AbstractContextManager[None]:
        return reading(self.path or "standard input", "a table")

    @cached_property
    def _copy(self) -> TableFile:
        with naming_full_disk():
            folder = tempfile.mkdtemp(prefix="densefit-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        with self.path.open("rb") if self.path else nullcontext(sys.stdin.buffer) as pipe:
            start = pipe.read(8)
            path = Path(folder, "data")
            for signature, suffix in _SUFFIXES.items():
                if start.startswith(signature):
                    path = path.with_suffix(suffix)
            with naming_full_disk(), path.open("wb") as copy:
                copy.write(start)
                shutil.copyfileobj(pipe, copy)
        return open_table_file(path, self) or DelimitedText(path, self.options, self.template)
