"""A model's training history, with an entry for each evaluation, and its form as a CSV file."""

import csv
import io
from collections.abc import Sequence

import msgspec


class HistoryEntry(msgspec.Struct, frozen=True):
    """What training measured at one evaluation. Without held-out rows, validation has None."""

    step: int
    epoch: float
    seconds: float
    learning_rate: float
    # The mean over the batches since the last evaluation. It includes the effects of augmentation,
    # dropout and label smoothing, but not the L2 penalty.
    training_loss: float
    validation_loss: float | None
    validation_score: float | None
    gradient_norm: float  # The norm of the weights' gradient, as its RMS over those batches.
    layer_gradient_norms: tuple[float, ...]
    score_name: str | None = "accuracy"

    @property
    def validation_accuracy(self) -> float | None:
        return self.validation_score if self.score_name == "accuracy" else None

    @property
    def status(self) -> str:
        """A few words for the progress bar."""
        score = (
            f", validation {self.score_name} {self.validation_score:.3f}" if self.score_name else ""
        )
        return f"epoch {self.epoch:.0f}, loss {self.training_loss:.3f}{score}"


def history_csv(history: Sequence[HistoryEntry], score_name: str) -> str:
    """The text of a run folder's history.csv, with a column for each layer's gradient norm."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    names = [name.replace("score", score_name) for name in HistoryEntry.__struct_fields__[:-2]]
    layers = range(1, len(history[0].layer_gradient_norms) + 1) if history else ()
    writer.writerow([*names, *(f"gradient_norm_{n}" for n in layers)])
    for *figures, norms, _ in map(msgspec.structs.astuple, history):
        writer.writerow(f"{v:.6g}" if isinstance(v, float) else v for v in (*figures, *norms))
    return text.getvalue()


def read_history(text: str) -> list[HistoryEntry]:
    """The inverse of `history_csv`."""
    header, *rows = csv.reader(io.StringIO(text))
    history, score_name = [], header[6].removeprefix("validation_")
    for row in rows:
        figures = [float(cell) if cell else None for cell in row]
        values = *figures[:8], figures[8:], score_name if row[6] else None
        named = dict(zip(HistoryEntry.__struct_fields__, values))
        history.append(msgspec.convert(named, HistoryEntry, strict=False))
    return history
