"""The file of out-of-fold predictions, from which the validation figures can be recomputed."""

import io

import numpy as np

from densefit.model.writers import Answered, write_csv
from densefit.targets.target import Answers
from densefit.training.fit import TrainedModel


def out_of_fold_csv(model: TrainedModel) -> str:
    assert model.held_out
    held, target, text = model.held_out, model.record.target, io.StringIO()
    order = np.argsort(held.part.index)
    found = held.answers(target)
    columns = {name: column[order] for name, column in found.columns.items()}
    labels = target.true_columns(held.part.labels[order])
    answers = Answers({"fold": held.folds[order] + 1} | labels | columns, found.groups)
    names = held.part.names[held.part.index[order]]
    write_csv([Answered("file" if names.dtype == object else "row", names, answers)], text)
    return text.getvalue()
