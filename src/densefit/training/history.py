"""What training recorded at each check."""

import csv
import io
from collections.abc import Sequence

import msgspec


class Check(msgspec.Struct, frozen=True):
    step: int
    epoch: float
    seconds: float
    learning_rate: float
    # The mean over the batches since the last check, so with augmentation, dropout and
    # smoothing, but without the L2 penalty.
    training_loss: float
    validation_loss: float | None
    validation_accuracy: float | None
    gradient_norm: float  # Of the weights: the root mean square over those batches.
    layer_gradient_norms: tuple[float, ...]


def history_csv(history: Sequence[Check]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    layers = range(1, len(history[0].layer_gradient_norms) + 1) if history else ()
    writer.writerow([*Check.__struct_fields__[:-1], *(f"gradient_norm_{n}" for n in layers)])
    for *figures, norms in map(msgspec.structs.astuple, history):
        writer.writerow(f"{v:.6g}" if isinstance(v, float) else v for v in (*figures, *norms))
    return text.getvalue()
