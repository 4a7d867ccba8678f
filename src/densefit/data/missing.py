"""Codes that stand for a missing value, such as -200, as the setting `missing` declares them.

Each entry is a code, which holds for every column, or COLUMN=CODE.
"""

from dataclasses import replace

import numpy as np

from densefit.data.cells import Cells
from densefit.data.options import Names
from densefit.data.table import Table


def codes_for(column: str, entries: Names) -> list[str]:
    codes = []
    for entry in entries:
        name, _, code = entry.rpartition("=")
        if not name or name.casefold() == column.casefold():
            codes.append(code.strip())
    return codes


def named_columns(entries: Names) -> list[str]:
    return [name for entry in entries if (name := entry.rpartition("=")[0])]


def blanked_table(table: Table, entries: Names) -> Table:
    if not entries:
        return table
    columns = {
        name: cells.blanked(codes_for(name, entries)) for name, cells in table.columns.items()
    }
    return replace(table, columns=columns)


def blanked_labels(labels: np.ndarray, targets: Names, entries: Names) -> np.ndarray:
    """The labels with None in place of each code. Labels that came without names have none."""
    if not entries:
        return labels
    columns = labels.reshape(len(labels), -1).T
    names = targets if len(targets) == len(columns) else [""] * len(columns)
    is_code = [
        cells.matching(codes_for(name, entries))[cells.codes]
        for name, cells in zip(names, map(Cells.from_numpy, columns))
    ]
    mask = np.column_stack(is_code).reshape(labels.shape)
    return np.where(mask, None, labels.astype(object)) if mask.any() else labels  # type: ignore[call-overload]
