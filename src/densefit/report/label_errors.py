"""Finding likely label errors: the rows whose labels the model disagrees with most."""

import base64
import io
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from densefit.data.images.pictures import as_rgb, open_picture
from densefit.data.images.scale import PixelScale
from densefit.features.rows import Rows
from densefit.report.error_bands import describe_error
from densefit.report.outcome import Outcome
from densefit.report.parts import Breakdown
from densefit.support.formatting import format_number
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers

_MOST = 20
_THUMBNAIL_SIDE = 240
_LARGEST_PNG_SIDE = 64


class LabelError(NamedTuple):
    """A row whose label may be wrong, as the report shows it."""

    name: str  # Its file, or its number in the data.
    id: str  # Its cell in the id column, or empty if there is none.
    label: str
    answer: str
    picture: str  # A thumbnail as a data: URL, or empty if the row is not an image.


def find_label_errors(outcome: Outcome) -> list[LabelError]:
    """The misclassified or mispredicted rows with the highest losses.

    With folds, every training row has a validation prediction. A single network holds few rows out,
    so its training rows are searched too.
    """
    has_folds = len(outcome.dataset.validation_folds) > 1
    found = []
    for part, evaluation in outcome.model.evaluations.items():
        if part == "train" and has_folds:
            continue
        losses = evaluation.row_losses
        for index, answer in mistakes(evaluation, _MOST).items():
            found.append((losses[index], part, index, answer))
    found.sort(reverse=True)
    return [_label_error(outcome, part, index, answer) for _, part, index, answer in found[:_MOST]]


def label_error_table(outcome: Outcome, label_errors: list[LabelError]) -> Breakdown:
    if isinstance(outcome.evaluation.scored, ScoredNumbers):
        title = "Largest errors"
        text = "The model is furthest off for these rows. Either the value is wrong"
    else:
        title = "Labels worth checking"
        text = "The model disagrees most with these labels. Either the label is wrong"
    header = ["Where", "In the data", "Predicted"]
    rows = [[error.name, error.label, error.answer] for error in label_errors]
    ids = outcome.dataset.first_train.ids
    if ids:
        header.insert(0, ids.name)
        for row, error in zip(rows, label_errors):
            row.insert(0, error.id)
    return Breakdown(title, f"{text}, or the case is hard.", header, rows)


def mistakes(evaluation: Evaluation, most: int) -> dict[int, str]:
    """For the indices of the worst-predicted rows, the model's prediction as text."""
    scored = evaluation.scored

    def worst_rows(losses: np.ndarray, is_wrong: np.ndarray) -> list[int]:
        wrong = np.flatnonzero(is_wrong & (scored.row_weights > 0))
        worst_first = wrong[np.argsort(-losses[wrong], kind="stable")]
        return worst_first[:most].tolist()

    answers = {}
    if isinstance(scored, ScoredClasses):
        likeliest = scored.log_probabilities.argmax(axis=1)
        for row in worst_rows(scored.row_losses, (likeliest != scored.labels) & scored.is_known):
            probability = np.exp(scored.log_probabilities[row].max())
            answers[row] = f"{scored.names[likeliest[row]]} ({probability:.1%})"
    elif isinstance(scored, ScoredLabels):
        names = np.array(scored.names, object)
        is_given = scored.predictions
        for row in worst_rows(scored.row_losses, ~scored.is_right):
            answers[row] = ";".join(names[is_given[row]])
    elif isinstance(scored, ScoredNumbers):
        errors = np.nan_to_num(scored.errors / scored.deviations)
        for row in worst_rows((errors**2).sum(axis=1), np.any(errors, axis=1)):
            answers[row] = "; ".join(map(_with_error, scored.predictions[row], scored.labels[row]))
    return answers


def _with_error(prediction: float, label: float) -> str:
    error = prediction - label
    if abs(error) > 0:  # The error is NaN if the row lacks this label.
        return f"{format_number(prediction)} ({describe_error(error)})"
    return format_number(prediction)


def _label_error(outcome: Outcome, part: str, index: int, answer: str) -> LabelError:
    row = outcome.parts[part][index : index + 1]
    source = row.names[row.index[0]]
    if not isinstance(source, str):
        name = f"row {source}"
        if row.names is not outcome.dataset.first_train.names:
            name += f" of the {part} data"
    elif Path(source).is_absolute():  # The outer folders would reveal the user's own paths.
        name = str(Path(*Path(source).parts[-3:]))
    else:
        name = source
    schema = outcome.dataset.schema
    if "date" in schema.column_kinds:  # In a series, people know a row by its date.
        place = schema.kinds_by_column.index("date")
        [date] = schema.spell(place, row.column(place))
        if date:
            name += f" ({date})"
    id_cell = row.ids.cells[row.index].row_texts()[0] if row.ids else ""
    (label,) = outcome.dataset.task.captions(row.labels)
    return LabelError(name, id_cell, label, answer, _thumbnail(row))


def _thumbnail(row: Rows) -> str:
    picture = _picture(row)
    if picture is None:
        return ""
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    kind = "png" if max(picture.size) <= _LARGEST_PNG_SIDE else "jpeg"
    file = io.BytesIO()
    picture.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _picture(row: Rows) -> Image.Image | None:
    """The picture of one row, from its original file if possible, since that is sharper."""
    source = row.names[row.index[0]]
    if isinstance(source, str):
        with suppress(OSError):
            return as_rgb(open_picture(Path(source)), PixelScale())
    images = row.encoded.images
    if images is None:
        return None
    pixels = images[row.index[0]]
    colour_or_grey = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0]
    return Image.fromarray(np.ascontiguousarray(colour_or_grey))
