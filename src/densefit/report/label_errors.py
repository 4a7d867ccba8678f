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
from densefit.report.outcome import Outcome
from densefit.training.splits.dataset import Rows

_MOST = 20
_SIDE = 240


class LabelError(NamedTuple):
    """A row whose label may be wrong, as the report shows it."""

    name: str  # Its file, or its number in the data.
    id: str  # Its cell in the id column, or empty if there is none.
    label: str
    answer: str
    picture: str  # A thumbnail as a data: URL, or empty if the row is not an image.


def find_label_errors(outcome: Outcome) -> list[LabelError]:
    """The misclassified or mispredicted rows with the highest losses.

    With folds, every training row has a held-out prediction. A single network holds few rows out,
    so its training rows are searched too.
    """
    found, is_folded = [], len(outcome.dataset.splits) > 1
    for title, evaluation in outcome.model.evaluations.items():
        if title != "train" or not is_folded:
            losses = evaluation.row_losses
            found += [
                (losses[row], title, row, prediction)
                for row, prediction in evaluation.mistakes(_MOST)
            ]
    label_errors = []
    for _, title, row, prediction in sorted(found, reverse=True)[:_MOST]:
        part = outcome.parts[title][row : row + 1]
        name, (label,) = part.names[part.index[0]], outcome.dataset.target.captions(part.labels)
        if not isinstance(name, str):
            is_apart = part.names is not outcome.dataset.train.names
            name = f"row {name}" + f" of the {title} data" * is_apart
        elif Path(name).is_absolute():  # The outer folders would reveal the user's own paths.
            name = str(Path(*Path(name).parts[-3:]))
        id_ = part.ids.cells[part.index].row_texts()[0] if part.ids else ""
        label_errors.append(LabelError(name, id_, label, prediction, _picture(part)))
    return label_errors


def _picture(part: Rows) -> str:
    """A thumbnail of one row, from its original file if possible, since that is sharper."""
    picture, name = None, part.names[part.index[0]]
    if (images := part.rows.images) is not None:
        pixels = images[part.index[0]]
        picture = Image.fromarray(
            np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0])
        )
    if isinstance(name, str):
        with suppress(OSError):
            picture = as_rgb(open_picture(Path(name)), PixelScale())
    if picture is None:
        return ""
    picture.thumbnail((_SIDE, _SIDE))
    kind, file = "png" if max(picture.size) <= 64 else "jpeg", io.BytesIO()
    picture.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
