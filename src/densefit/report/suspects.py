"""The rows whose labels are likeliest to be wrong."""

import base64
import io
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from densefit.data.images.pictures import as_rgb, open_picture
from densefit.data.images.scale import PixelScale
from densefit.preparation.dataset import Part
from densefit.report.outcome import Outcome

_MOST = 20
_SIDE = 240


class Suspect(NamedTuple):
    name: str
    label: str
    answer: str
    picture: str  # A data: address, or nothing.


def find_suspects(outcome: Outcome) -> list[Suspect]:
    """A single network holds few rows out, so the rows that it trained on are searched too."""
    found, is_folded = [], len(outcome.dataset.splits) > 1
    for title, scored in outcome.model.evaluations.items():
        if title != "train" or not is_folded:
            losses = scored.row_losses
            found += [(losses[row], title, row, said) for row, said in scored.mistakes(_MOST)]
    suspects = []
    for _, title, row, said in sorted(found, reverse=True)[:_MOST]:
        part = outcome.parts[title][row : row + 1]
        name, (label,) = part.names[part.index[0]], outcome.dataset.target.captions(part.labels)
        if not isinstance(name, str):
            is_apart = part.names is not outcome.dataset.train.names
            name = f"row {name}" + f" of the {title} data" * is_apart
        elif Path(name).is_absolute():  # The folders above tell only of the user's machine.
            name = str(Path(*Path(name).parts[-3:]))
        suspects.append(Suspect(name, label, said, _picture(part)))
    return suspects


def _picture(part: Part) -> str:
    """From its own file if it has one, since the model's copy is too small to judge."""
    picture, name = None, part.names[part.index[0]]
    if len(part.rows.shape) == 4:
        levels = part.inputs()[0]
        picture = Image.fromarray(
            np.ascontiguousarray(levels[..., :3] if levels.shape[2] > 2 else levels[..., 0])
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
