"""From new labelled rows to a dataset that a trained model can go on learning from."""

from dataclasses import replace

import numpy as np

from densefit.data.labelled_table import group_numbers
from densefit.data.raw_dataset import Examples, RawDataset
from densefit.data.split import merged_groups
from densefit.features.rows import Rows
from densefit.features.tables.extension import extended_schema
from densefit.features.tables.schema import TableSchema
from densefit.model.predictor import Predictor
from densefit.model.settings.config import Config
from densefit.model.settings.folds import validation_share
from densefit.support.errors import DensefitError, counted, listing
from densefit.support.notices import Notes
from densefit.tasks.numbers import relax_bounds
from densefit.tasks.task import Task
from densefit.training.splits.audit import audit
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.observations import Observations
from densefit.training.splits.prepare import labelled_rows
from densefit.training.splits.splitter import Splitter

_FEWEST_ROWS = 20  # Fewer could neither calibrate a model nor show whether it has improved.
_FOLDS = 4
_MOST_ROWS_FOR_FOLDS = 5000
_MOST_CELLS_FOR_FOLDS = 5_000_000


def prepare_new_rows(raw: RawDataset, predictor: Predictor, config: Config) -> Dataset:
    """Encode and split the rows. The dataset's schema is the model's, extended to cover them."""
    examples = raw.train
    schema = predictor.schema
    task = predictor.task.uncalibrated()
    reading_notes = Notes()
    rows = labelled_rows(examples, schema, task, "the data", reading_notes)
    _check_can_learn(rows, examples, task)

    observed = Observations(rows, schema, task, examples.table)
    groups, dependence = audit(observed, examples.groups is not None, config)
    rows = replace(rows, groups=_with_known_ids(groups, observed))
    if isinstance(schema, TableSchema):
        inputs = schema.take(examples.inputs)[rows.index]
        schema = extended_schema(schema, inputs, rows.inputs(), rows.groups)
        # Only what is still unusual to the extended schema deserves a notice.
        reading_notes = Notes()
        read_again = labelled_rows(examples, schema, task, "the data", reading_notes)
        rows = replace(rows, encoded=read_again.encoded)

    is_small = len(rows) <= min(_MOST_ROWS_FOR_FOLDS, _MOST_CELLS_FOR_FOLDS // rows.encoded.width)
    share = validation_share(config, len(rows), observed.strata.max() + 1, len(rows))
    splitter = Splitter(rows, observed.strata, dependence, config.seed or 0)
    folds = splitter.folds(_FOLDS if is_small else 1, share, must_fold=False)
    if not folds[0].scored:
        raise DensefitError("no new rows can be held out: too many are copies, or of one group")
    return Dataset(
        raw.name,
        schema,
        relax_bounds(task, rows.labels),
        folds,
        validation_share=share if len(folds) == 1 else 0.0,
        notes=Notes(raw.notes).merge(reading_notes),
        dependence=dependence,
    )


def _check_can_learn(rows: Rows, examples: Examples, task: Task) -> None:
    is_known = task.is_known(rows.labels)
    if not is_known.all():
        new_labels = examples.labels[rows.index[~is_known]]
        new_classes = np.unique(new_labels.astype(str)).tolist()
        raise DensefitError(
            f"the model has no class {listing(new_classes)}, and an update cannot add one; leave "
            "those rows out, or train a new model"
        )
    if len(rows) < _FEWEST_ROWS:
        count = counted(len(rows), "labelled row")
        raise DensefitError(f"an update needs at least {_FEWEST_ROWS} labelled rows, not {count}")


def _with_known_ids(groups: np.ndarray, observed: Observations) -> np.ndarray:
    """Tie rows by the ids that training left out. A few new rows are too few to find them again."""
    if not (isinstance(observed.schema, TableSchema) and observed.table):
        return groups
    for name, reason in observed.schema.left_out.items():
        cells = observed.table.cells(name) if reason == "id" else None
        if cells is not None:
            groups = merged_groups(groups, group_numbers(cells)[observed.rows.index])
    return groups
