"""The parts that pages are made of, and the words that they share with the terminal."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from densefit.features.schema import Schema

# In inches. A wider plot would shrink on a phone until its text was too small to read.
PLOT_WIDTH = 3.8
PLOT_HEIGHT = 3.0

MOST_LISTED = 12  # Of more classes, labels or targets, a list has only the hardest or the first.
PART_WORDS = {"train": "training", "validation": "validation", "test": "test"}


class Subject(NamedTuple):
    """What sentences about a model call its target and its examples."""

    target: str = ""  # The target column, if there is exactly one and it has a name.
    noun: str = "row"

    @classmethod
    def of(cls, schema: Schema) -> Self:
        target = schema.targets[0] if len(schema.targets) == 1 else ""
        return cls(target, "image" if schema.image_shape else "row")

    @property
    def class_name(self) -> str:
        """What to call a classifier's target."""
        return repr(self.target) if self.target else "the class"


class Tile(NamedTuple):
    """One score, as the top of the report shows it."""

    title: str
    figure: str
    meaning: str  # What the score measures, for a reader who has not met it before.
    context: str = ""  # What to compare it with.


class Breakdown(NamedTuple):
    """A table in the report, such as that of the metrics for each class, label or target."""

    title: str
    text: str  # What the columns mean, or what the table shows.
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    bars: Sequence[float] = ()  # For each row, its last cell from 0 to 1, or NaN.


class Figure(NamedTuple):
    """A plot in the report, which is drawn only when the page is rendered."""

    title: str
    caption: str
    draw: Callable[..., object]  # Draws on the Matplotlib axes given as `ax`.
    height: float = PLOT_HEIGHT


class Section(NamedTuple):
    """What a search or a learning curve adds to the report."""

    title: str
    text: str
    figures: Sequence[Figure]
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    command: str = ""  # One that the end of the text introduces.


def paragraph(*sentences: str) -> str:
    """Join sentences, leaving out any that are empty."""
    return " ".join(sentence for sentence in sentences if sentence)
