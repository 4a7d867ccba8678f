"""Sparse matrices in libsvm's text format."""

import io
import re

from densefit.data.options import Template
from densefit.data.raw_dataset import Examples, RawDataset
from densefit.data.tables.packing import Packed
from densefit.support import limits
from densefit.support.notices import Notes

_SAMPLE_SIZE = 2**20
_LINES = re.compile(
    rb"(?:#.*\n)*(?:[-+.\de]+(?: +qid:\d+)?(?:[ \t]+\d+:[-+.\deE]+)+[ \t]*(?:#.*)?\r?\n){2}"
)
_TIMES = re.compile(rb"\S+\s+\d\d?:\d\d\s*\n")


def is_libsvm(packed: Packed) -> bool:
    if packed.suffix in (".libsvm", ".svm", ".svmlight"):
        return True
    start = next(packed.blocks(_SAMPLE_SIZE), b"") if packed.path.is_file() else b""
    return bool(_LINES.match(start + b"\n" + start)) and not _TIMES.match(start)


def read_libsvm(packed: Packed, template: Template) -> RawDataset:
    from sklearn.datasets import load_svmlight_file

    matrix, labels = load_svmlight_file(io.BytesIO(packed.read()), zero_based=True)
    limits.SPARSE_COLUMNS.check(matrix.shape[1], "it")
    # Whether a new file happens to use column 0 must not shift its other columns.
    first = template.first_index if template.width else int(not matrix[:, 0].nnz)
    width, stored = template.width or matrix.shape[1] - first, matrix.nnz
    matrix.resize(len(labels), first + width)
    matrix, notes = matrix[:, first:], Notes()
    if matrix.nnz < stored:
        notes.warn(f"Left out {stored - matrix.nnz:,} values in columns that training did not have")
    labels = labels.astype(int) if (labels % 1 == 0).all() else labels
    return RawDataset(Examples(matrix, labels), first_index=first, notes=notes)
