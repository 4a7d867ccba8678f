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
        status = f"epoch {self.epoch:.0f}, loss {self.training_loss:.3f}"
        if self.score_name:
            status += f", validation {self.score_name} {self.validation_score:.3f}"
        return status


# In history.csv, these come first, and then the layers' gradient norms.
_FIGURES = (
    "step", "epoch", "seconds", "learning_rate", "training_loss", "validation_loss",
    "validation_score", "gradient_norm",
)  # fmt: skip


def history_csv(history: Sequence[HistoryEntry], score_name: str) -> str:
    """The text of a run folder's history.csv, with a column for each layer's gradient norm."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    header = [name.replace("score", score_name) for name in _FIGURES]
    if history:
        layer_count = len(history[0].layer_gradient_norms)
        header += [f"gradient_norm_{layer + 1}" for layer in range(layer_count)]
    writer.writerow(header)
    for entry in history:
        figures = [getattr(entry, name) for name in _FIGURES]
        figures += entry.layer_gradient_norms
        writer.writerow(f"{value:.6g}" if isinstance(value, float) else value for value in figures)
    return text.getvalue()


def read_history(text: str) -> list[HistoryEntry]:
    """The inverse of `history_csv`."""
    header, *rows = csv.reader(io.StringIO(text))
    score_place = _FIGURES.index("validation_score")
    score_name = header[score_place].removeprefix("validation_")
    history = []
    for row in rows:
        figures = [float(cell) if cell else None for cell in row]
        fields: dict[str, object] = dict(zip(_FIGURES, figures))
        fields["layer_gradient_norms"] = figures[len(_FIGURES) :]
        fields["score_name"] = score_name if row[score_place] else None
        history.append(msgspec.convert(fields, HistoryEntry, strict=False))
    return history
