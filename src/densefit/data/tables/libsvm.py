"""Sparse matrices in libsvm's text format."""

import io
import re
from collections.abc import Iterator
from functools import cached_property

from densefit.data.adapter import TableFile
from densefit.data.raw_dataset import Inputs, RawDataset, RawRows
from densefit.support import limits

_SAMPLE_SIZE = 2**20
_TWO_LINES = re.compile(
    rb"(?:#.*\n)*(?:[-+.\de]+(?: +qid:\d+)?(?:[ \t]+\d+:[-+.\deE]+)+[ \t]*(?:#.*)?\r?\n){2}"
)
# A line such as `7 12:30` looks like libsvm, but is more likely a table with a time in it.
_TIME_OF_DAY = re.compile(rb"\S+\s+\d\d?:\d\d\s*\n")


class Libsvm(TableFile):
    """Lines such as `1 3:0.5 17:2`. These files often have no suffix, so their start is checked."""

    suffixes = (".libsvm", ".svm", ".svmlight")
    is_table = False

    def recognises_path(self) -> bool:
        if super().recognises_path():
            return True
        with self.naming_errors():
            start = next(self.file.blocks(_SAMPLE_SIZE), b"") if self.path.is_file() else b""
        # The start is doubled so that a file of one line can match too.
        return bool(_TWO_LINES.match(start + b"\n" + start)) and not _TIME_OF_DAY.match(start)

    def batches(self) -> Iterator[Inputs]:
        yield self._dataset.train.inputs

    def dataset(self) -> RawDataset:
        with self.naming_errors():
            return self._dataset

    @cached_property
    def _dataset(self) -> RawDataset:
        from sklearn.datasets import load_svmlight_file

        matrix, labels = load_svmlight_file(io.BytesIO(self.file.read()), zero_based=True)
        limits.SPARSE_COLUMNS.check(matrix.shape[1], "it")
        # Columns may count from 0 or from 1. Training decides which, because a new file that
        # happens not to use column 0 must not have its other columns shifted.
        if self.template.width:
            first = self.template.first_index
            width = self.template.width
        else:
            first = 0 if matrix[:, 0].nnz else 1
            width = matrix.shape[1] - first
        stored = matrix.nnz
        matrix.resize(len(labels), first + width)
        matrix = matrix[:, first:]
        if dropped := stored - matrix.nnz:
            self.notes.warn(f"Left out {dropped:,} values in columns that training did not have")
        labels = labels.astype(int) if (labels % 1 == 0).all() else labels
        return RawDataset(RawRows(matrix, labels), first_index=first, notes=self.notes)
