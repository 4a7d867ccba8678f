"""What the top of the report and the terminal both say about a model, in the same words."""

from typing import NamedTuple, Self

from densefit.features.schema import Schema
from densefit.support.errors import counted
from densefit.tasks.evaluation import Evaluation, Subject, Tile

PART_WORDS = {"train": "training", "validation": "validation", "test": "test"}
_WORTH = {
    "train": "The model learnt from them, so they flatter it.",
    "validation": "Each was predicted by a network that had not trained on it.",
    "test": "They played no part in training.",
}


class Summary(NamedTuple):
    """A model's results on one part of the data, for a reader who knows no machine learning."""

    purpose: str
    findings: list[str]
    basis: str  # Which rows the figures come from.
    scores: list[Tile]

    @classmethod
    def of(cls, evaluation: Evaluation, schema: Schema, part: str | None) -> Self:
        """`part` is "train", "validation" or "test", or None for rows that the user brings."""
        subject = subject_of(schema)
        rows = counted(
            len(evaluation), f"{PART_WORDS[part]} {subject.noun}" if part else subject.noun
        )
        sentences = [f"The figures are for {rows}.", _WORTH[part] if part else ""]
        sentences.append(f"Guessing means giving every {subject.noun} the same answer.")
        return cls(
            evaluation.purpose(subject),
            evaluation.findings(subject) + evaluation.threshold_findings(subject),
            " ".join(filter(None, sentences)),
            [*evaluation.tiles(), evaluation.loss_tile()],
        )


def subject_of(schema: Schema) -> Subject:
    target = schema.targets[0] if len(schema.targets) == 1 else ""
    return Subject(target, "image" if schema.image_shape else "row")
