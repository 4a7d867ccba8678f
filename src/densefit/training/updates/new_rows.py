"""From new labelled rows to a dataset that a trained model can go on learning from."""

from dataclasses import replace

import numpy as np

from densefit.data.checksum import DataChecksum
from densefit.data.labelled_table import group_numbers
from densefit.data.raw_dataset import RawDataset
from densefit.data.split import merged_groups, numbered
from densefit.features.tables.extension import extended_schema
from densefit.features.tables.schema import TableSchema
from densefit.model.predictor import Predictor
from densefit.model.settings.config import Config
from densefit.model.settings.folds import validation_share
from densefit.support.errors import DensefitError, counted, listing
from densefit.support.notices import Notes
from densefit.tasks.numbers import relax_bounds
from densefit.training.splits.audit import audit
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.dependence import Times
from densefit.training.splits.folds import Fold, Folds
from densefit.training.splits.reading import Reading, ranks
from densefit.training.splits.splitter import Splitter

_FEWEST_ROWS = 20  # Fewer could neither calibrate a model nor show whether it has improved.
_FOLDS = 4
_MOST_ROWS_FOR_FOLDS = 5000
_MOST_CELLS_FOR_FOLDS = 5_000_000


def prepare_new_rows(raw: RawDataset, predictor: Predictor, request: Config) -> Dataset:
    """Encode and split the rows. The dataset's schema is the model's, extended to cover them."""
    if request.fold_column:
        raise DensefitError("an update holds out rows of its own choice, so give no fold_column")
    schema = predictor.schema
    task = predictor.task.uncalibrated()
    reading = Reading.of(raw, schema, task, "the data")
    _check_can_learn(reading)

    dependence = audit(reading, request, is_audited=request.audit is not False)
    groups = _with_known_ids(dependence.groups, reading)
    if isinstance(schema, TableSchema):
        inputs = schema.take(raw.train.inputs)[reading.rows.index]
        schema = extended_schema(schema, inputs, reading.rows.inputs(), groups)
        # Only what is still unusual to the extended schema deserves a notice.
        reading = Reading.of(raw, schema, task, "the data")
    rows = replace(reading.rows, groups=groups)

    is_small = len(rows) <= min(_MOST_ROWS_FOR_FOLDS, _MOST_CELLS_FOR_FOLDS // rows.encoded.width)
    share = validation_share(request, len(rows), reading.strata.max() + 1, len(rows))
    splitter = Splitter(rows, reading.strata, dependence, request.seed or 0)
    count = _FOLDS if is_small else 1
    folds = splitter.folds(count, count, share, must_fold=False)
    if not folds[0].scored:
        raise DensefitError("no new rows can be held out: too many are copies, or of one group")
    if dependence.clocks:
        folds = _by_time(folds, dependence.clocks[0])
    return Dataset(
        raw.name,
        schema,
        relax_bounds(task, rows.labels),
        folds,
        validation_share=share if len(folds) == 1 else 0.0,
        notes=Notes(raw.notes).merge(reading.notes),
        dependence=dependence,
        checksum=DataChecksum.of(raw.train, rows.index),
    )


def _check_can_learn(reading: Reading) -> None:
    if new_classes := reading.unknown_labels:
        raise DensefitError(
            f"the model has no class {listing(new_classes)}, and an update cannot add one; leave "
            "those rows out, or train a new model"
        )
    if len(reading) < _FEWEST_ROWS:
        count = counted(len(reading), "labelled row")
        raise DensefitError(f"an update needs at least {_FEWEST_ROWS} labelled rows, not {count}")


def _by_time(folds: Folds, clock: Times) -> Folds:
    """Hold out stretches of time in place of random rows.

    A random row's neighbours would be in training, and reward a network for memorising them.
    """
    rows = folds[0].fitted
    places = ranks(clock.values[rows.index])
    # A group stays whole, at the mean place of its rows.
    groups = numbered(rows.groups)
    group_places = np.bincount(groups, places) / np.bincount(groups)
    blocks = (ranks(group_places[groups]) * _FOLDS).astype(int)
    stretches = [Fold(rows[blocks != block], rows[blocks == block]) for block in np.unique(blocks)]
    if len(stretches) < _FOLDS:
        return folds
    return folds.with_folds(stretches[: len(folds)])


def _with_known_ids(groups: np.ndarray, reading: Reading) -> np.ndarray:
    """Tie rows by the ids that training left out. A few new rows are too few to find them again."""
    if not (isinstance(reading.schema, TableSchema) and reading.table):
        return groups
    for name, reason in reading.schema.left_out.items():
        cells = reading.table.cells(name) if reason == "id" else None
        if cells is not None:
            groups = merged_groups(groups, group_numbers(cells)[reading.rows.index])
    return groups
