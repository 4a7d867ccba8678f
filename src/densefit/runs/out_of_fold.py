"""The file of out-of-fold predictions, from which the validation figures can be recomputed."""

import io

import numpy as np

from densefit.data.batches import column_names
from densefit.model.writers import Answered, write_csv
from densefit.tasks.task import Answers
from densefit.training.fit import TrainedModel


def out_of_fold_csv(model: TrainedModel) -> str:
    assert model.held_out
    held, target, text = model.held_out, model.record.target, io.StringIO()
    order = np.argsort(held.part.index)
    found = held.answers(target)
    columns = {name: column[order] for name, column in found.columns.items()}
    labels = target.true_columns(held.part.labels[order])
    columns = {"fold": held.folds[order] + 1} | labels | columns
    index = held.part.index[order]
    names = held.part.names[index]
    first = "file" if names.dtype == object else "row"
    if ids := held.part.ids:
        # The id comes last, and is renamed if its name is taken, so no other column changes.
        columns[column_names([first, *columns, ids.name])[-1]] = ids.cells.row_texts()[index]
    write_csv([Answered(first, names, Answers(columns, found.groups))], text)
    return text.getvalue()
