"""Splitting a table into inputs, labels, weights and groups."""

from dataclasses import replace

import numpy as np

from densefit.data.cells import Cells
from densefit.data.images.pixel_table import PixelColumns, required_numbers
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.data.spelling import text_hashes
from densefit.data.table import Table
from densefit.support.arrays import has_fractions
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes

_TARGET_NAMES = ("label", "labels", "target")


def dataset_from_table(table: Table, options: ReadOptions, template: Template) -> RawDataset:
    """Take the labels from the target columns, which are guessed if nobody has named them."""
    notes = Notes()
    targets = find_targets(table, options, template, notes)
    raw = table_with_labels(table.without(targets), labels_of(table, targets), options, template)
    return replace(
        raw,
        columns=tuple(table.columns),
        targets=tuple(targets),
        has_nominal_labels=table.columns[targets[0]].is_nominal,
        notes=notes.merge(raw.notes),
    )


def find_targets(table: Table, options: ReadOptions, template: Template, notes: Notes) -> list[str]:
    targets = table.resolve_all(options.targets or template.targets)
    if len(table.columns) <= max(len(targets), 1):
        hint = "if its cells ran together, give the --delimiter"
        if table.notes:
            hint = table.notes[-1].text
        raise DensefitError(f"the table needs a column of labels beside its inputs; {hint}")
    if targets:
        notes.detail(f"Target: {listing(targets)}")
    else:
        target, reason = _guess_target(table, options, template)
        targets = [target]
        notes.warn(f"Target: {target!r} ({reason}); --target names another")
    return targets


def table_with_labels(
    table: Table, labels: np.ndarray, options: ReadOptions, template: Template
) -> RawDataset:
    """Set any columns of weights, groups and folds apart from the inputs."""
    weight_name = _optional_column(table, options.weight_column, template.weight_column)
    group_name = _optional_column(table, options.group_column, template.group_column)
    fold_name = _fold_column(table, options, template)
    raw_rows = RawRows(
        table.without([weight_name, group_name, fold_name]),
        labels,
        required_numbers(table, weight_name) if weight_name else None,
        group_numbers(table.columns[group_name]) if group_name else None,
        table.columns[fold_name].row_texts() if fold_name else None,
    )
    return RawDataset(
        raw_rows,
        columns=tuple(table.columns),
        weight_column=weight_name,
        group_column=group_name,
        group_cells=table.columns[group_name] if group_name else None,
        fold_column=fold_name,
        notes=Notes(table.notes),
    )


def _optional_column(table: Table, asked: str | None, in_training: str | None) -> str | None:
    """Find the column of weights or of groups.

    One that the user names must exist, but one that training had may be absent from new data.
    """
    if asked:
        return table.resolve(asked)
    return table.find(in_training) if in_training else None


def _fold_column(table: Table, options: ReadOptions, template: Template) -> str | None:
    if not options.fold_column or template != Template():  # Only training has folds.
        return None
    try:
        return table.resolve(options.fold_column)
    except DensefitError as error:
        raise DensefitError(
            f"fold_column: {error}. If it comes from a config, give folds to replace it"
        ) from None


def labels_of(table: Table, names: list[str]) -> np.ndarray:
    """The labels in these columns: a vector for one column, and a matrix for several."""
    first = table.columns[names[0]]
    if len(names) == 1 and first.holds_vectors and first.vectors.common_length:
        # A vector of measurements or of 0/1 flags is several targets. Other lists name labels.
        matrix = first.vectors.matrix
        if has_fractions(matrix) or np.isin(matrix[first.vectors.lengths > 0], (0, 1)).all():
            return matrix[first.codes]
    is_file = bool(table.dialect.delimiter)
    columns = []
    for name in names:
        cells = table.columns[name]
        # Spaces in a file are layout. In memory, a prediction must equal the label as it was given.
        if is_file and cells.is_text and cells.typed_numbers is None:
            columns.append(cells.row_texts())
        else:
            columns.append(cells.as_given())
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def group_numbers(cells: Cells) -> np.ndarray:
    """A hash of each row's group, so that the groups of two tables can be matched.

    A row with no group is a group of its own, with a negative number that matches nothing.
    """
    numbers = (text_hashes(cells.texts) >> 1).astype(np.int64)[cells.codes]
    is_blank = np.array([not text for text in cells.texts])[cells.codes]
    return np.where(is_blank, -1 - np.arange(len(cells)), numbers)


def _guess_target(table: Table, options: ReadOptions, template: Template) -> tuple[str, str]:
    """Return the likeliest target column, and the reason to give the user."""
    pixels = PixelColumns.find(table)
    fold_name = _fold_column(table, options, template)
    roles = [options.id_column, options.weight_column, options.group_column, fold_name]
    taken = set(table.resolve_all(filter(None, [*roles, *(options.ignore or ())])))
    if pixels:
        taken.update(pixels.names)
    others = [name for name in table.columns if name not in taken and name not in template.columns]
    if not others:
        raise DensefitError("the table needs a column of labels beside its inputs")
    if named := [name for name in others if name.lower() in _TARGET_NAMES]:
        return named[-1], "by its name"
    if pixels and pixels.are_packed:
        return others[0], "the first column beside the pixels"
    return others[-1], "the last column"
