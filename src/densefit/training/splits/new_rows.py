"""From new labelled rows to a dataset that a trained model can go on learning from."""

from dataclasses import replace

import numpy as np

from densefit.data.labelled_table import group_numbers
from densefit.data.raw_dataset import RawDataset
from densefit.data.split import merged_groups
from densefit.features.tables.extension import extended_schema
from densefit.features.tables.schema import TableSchema
from densefit.model.record import ModelRecord
from densefit.model.settings.config import Config
from densefit.model.settings.folds import validation_share
from densefit.support.errors import DensefitError, counted, listing
from densefit.support.notices import Notes
from densefit.training.splits.audit import audit
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.observations import Observations
from densefit.training.splits.prepare import labelled_part
from densefit.training.splits.splitter import Splitter

_FEWEST_ROWS = 20  # Fewer could neither calibrate a model nor show whether it has improved.
_FOLDS, _MOST_CELLS_FOR_FOLDS, _MOST_ROWS_FOR_FOLDS = 4, 5_000_000, 5000


def prepare_new_rows(raw: RawDataset, record: ModelRecord, config: Config) -> Dataset:
    """Encode and split the rows. The dataset's schema is the model's, extended to cover them."""
    examples, schema, target = raw.train, record.schema, record.target.uncalibrated()
    part = labelled_part(examples, schema, target, "the data", found_notes := Notes())
    if not (is_known := target.is_known(part.labels)).all():
        new = np.unique(examples.labels[part.index[~is_known]].astype(str)).tolist()
        raise DensefitError(
            f"the model has no class {listing(new)}, and an update cannot add one; leave those "
            "rows out, or train a new model"
        )
    if len(part) < _FEWEST_ROWS:
        rows = counted(len(part), "labelled row")
        raise DensefitError(f"an update needs at least {_FEWEST_ROWS} labelled rows, not {rows}")

    observed = Observations(part, schema, target, examples.table)
    groups, dependence = audit(observed, examples.groups is not None, config)
    part = replace(part, groups=_with_known_ids(groups, observed))
    if isinstance(schema, TableSchema):
        inputs = schema.take(examples.inputs)[part.index]
        schema = extended_schema(schema, inputs, part.inputs(), part.groups)
        # Only what is still unusual to the extended schema deserves a notice.
        rows_read = labelled_part(examples, schema, target, "the data", found_notes := Notes())
        part = replace(part, rows=rows_read.rows)

    is_small = len(part) <= min(_MOST_ROWS_FOR_FOLDS, _MOST_CELLS_FOR_FOLDS // part.rows.width)
    share = validation_share(config, len(part), observed.strata.max() + 1, len(part))
    splitter = Splitter(part, observed.strata, dependence, config.seed or 0)
    folds = splitter.folds(_FOLDS if is_small else 1, share, must_fold=False)
    if not folds[0].scored:
        raise DensefitError("no new rows can be held out: too many are copies, or of one group")
    notes = Notes(raw.notes).merge(found_notes)
    target, share = target.admitting(part.labels), share * (len(folds) == 1)
    return Dataset(raw.name, schema, target, folds, None, share, notes, dependence)


def _with_known_ids(groups: np.ndarray, observed: Observations) -> np.ndarray:
    """Tie rows by the ids that training left out. A few new rows are too few to find them again."""
    schema, table = observed.schema, observed.table
    if not (isinstance(schema, TableSchema) and table):
        return groups
    for name, reason in schema.left_out.items():
        if reason == "id" and (cells := table.cells(name)) is not None:
            groups = merged_groups(groups, group_numbers(cells)[observed.part.index])
    return groups
