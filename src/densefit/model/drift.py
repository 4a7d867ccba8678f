"""Drift: how new rows differ from the training data, judged by the histograms in the model.

A column's *size* of drift is the largest change in the share of any of its events. For a number
that is the Kolmogorov-Smirnov distance, and for a category the L-infinity distance. A column has
drifted if some change is both too large for chance and large enough to matter.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.frames import frame_of_rows
from densefit.features.encoded import Encoded
from densefit.features.schema import Schema
from densefit.model.histograms import (
    AnyHistogram,
    Histogram,
    NumberHistogram,
    Speller,
    watched_values,
)
from densefit.support.display import html_table
from densefit.support.errors import counted, listing
from densefit.support.notices import continued
from densefit.targets.evaluation import format_number
from densefit.targets.target import Target

FALSE_ALARM_RATE = 0.05  # For all columns together.
LEAST_SIZE, MARKED_SIZE = 0.05, 0.2


class Reference(msgspec.Struct, frozen=True):
    """What a model stores about its training data, to compare new data with."""

    rows: int  # In the training data. The histograms may count only a sample of them.
    columns: tuple[AnyHistogram, ...]  # For each of `watched_values`.
    outputs: tuple[int, ...]  # The predicted quantities that the last two fields describe.
    predictions: tuple[NumberHistogram, ...]
    means: tuple[float, ...]


class Shift(NamedTuple):
    """How the distribution of one column, or of one predicted quantity, has changed."""

    name: str
    size: float  # From 0 to 1.
    is_significant: bool
    event: str  # What changed by that much, such as "above 90".
    before: float  # The event's share of the training rows, and then of the new rows.
    after: float
    bins: list[str]
    shares_before: list[float]
    shares_after: list[float]

    @property
    def has_drifted(self) -> bool:
        return self.is_significant and self.size >= LEAST_SIZE

    @property
    def change(self) -> str:
        return f"{self.event}: {self.before:.0%} of rows in training, {self.after:.0%} now"

    @property
    def verdict(self) -> str:
        if not self.is_significant:
            return "within chance"
        return "drifted" if self.has_drifted else "too small to matter"


class PredictionShift(NamedTuple):
    shift: Shift
    mean_before: float
    mean_after: float

    def __str__(self) -> str:
        before, after = (format_number(float(f"{mean:.3g}")) for mean in self[1:])
        return f"The mean {self.shift.name} was {before} in training, and is {after} now"


@dataclass(frozen=True, repr=False)
class Drift:
    """How new rows differ from the training data, from `Model.drift`.

    Attributes:
        rows: The number of new rows.
        columns: How each column has changed. Those that have drifted come first, the largest first.
        predictions: How each predicted quantity has changed. Those that moved most come first.
    """

    rows: int
    columns: list[Shift]
    predictions: list[PredictionShift]

    @property
    def drifted(self) -> list[str]:
        """The names of the columns that have drifted."""
        return [each.name for each in self.columns if each.has_drifted]

    @property
    def headline(self) -> str:
        """The finding, in one sentence."""
        rows, columns = counted(self.rows, "row"), counted(len(self.columns), "column")
        if not self.drifted:
            return f"No drift was found in {rows}, in any of {columns}"
        return f"In {rows}, {len(self.drifted)} of {columns} drifted: {listing(self.drifted)}"

    def summary(self) -> dict[str, object]:
        """What `densefit drift --json` prints."""
        return {
            "rows": self.rows,
            "drifted": self.drifted,
            "columns": [each._asdict() | {"drifted": each.has_drifted} for each in self.columns],
            "predictions": [
                {name: v for name, v in shift._asdict().items() if name != "is_significant"}
                | {"mean_before": before, "mean_after": after}
                for shift, before, after in self.predictions
            ],
        }

    def __repr__(self) -> str:
        return f"<densefit.Drift: {self.headline}>"

    def _repr_html_(self) -> str:
        rows = [(each.name, each.verdict, each.size, each.change) for each in self.columns]
        return html_table(self.headline, ("Column", "Verdict", "Size", "Largest change"), rows)

    def to_frame(self) -> IntoDataFrame:
        """A row for each column, with `column`, `drifted`, `size`, `event`, `before` and `after`.

        `size` is the largest change in the share of any event, such as being above 90. `before` and
        `after` are that event's shares of the training rows and of the new rows.
        """
        header = ("column", "drifted", "size", "event", "before", "after")
        rows = [(s.name, s.has_drifted, s.size, s.event, s.before, s.after) for s in self.columns]
        return frame_of_rows(header, rows)


class DriftCount:
    """Counts new rows into the reference's bins, a batch at a time."""

    def __init__(self, schema: Schema, target: Target, reference: Reference) -> None:
        self.schema, self.target, self.reference = schema, target, reference
        self.column_counts = [np.zeros(len(each.counts)) for each in reference.columns]
        self.prediction_counts = [np.zeros(len(each.counts)) for each in reference.predictions]
        self.prediction_sums = np.zeros(len(reference.predictions))
        self.names: tuple[str, ...] = ()
        self.rows = 0

    def add(self, rows: Encoded) -> None:
        watched = watched_values(self.schema, rows)
        self.names, self.rows = tuple(watched), self.rows + len(rows)
        for counts, each, values in zip(
            self.column_counts, self.reference.columns, watched.values()
        ):
            counts += each.count(values)

    def add_scores(self, scores: np.ndarray) -> None:
        quantities = self.target.quantities(scores)[:, self.reference.outputs]
        self.prediction_sums += quantities.sum(axis=0)
        for counts, each, values in zip(
            self.prediction_counts, self.reference.predictions, quantities.T
        ):
            counts += each.count(values)

    def result(self) -> Drift:
        reference, names = self.reference, self.target.quantity_names
        shifts = (
            self._shift(names[output], histogram, counts, _plain)
            for output, histogram, counts in zip(
                reference.outputs, reference.predictions, self.prediction_counts
            )
        )
        means = (self.prediction_sums / self.rows).tolist()
        predictions = list(map(PredictionShift, shifts, reference.means, means))
        columns = sorted(self._column_shifts(), key=lambda s: (not s.has_drifted, -s.size))
        return Drift(self.rows, columns, sorted(predictions, key=lambda each: -each.shift.size))

    def added_to(self, notices: list[str]) -> list[str]:
        """These notices, with a sentence on any marked drift. Dates always move, and get none."""
        kinds = dict(zip(self.schema.column_names, self.schema.kinds_by_column))
        marked = [
            each.name
            for each in sorted(self._column_shifts(), key=lambda each: -each.size)
            if each.has_drifted and each.size >= MARKED_SIZE and kinds.get(each.name) != "date"
        ]
        sentence = f"These rows have drifted from the training data, in {listing(marked, 5)}"
        return continued(notices, f"{sentence}; densefit drift shows how") if marked else notices

    def _column_shifts(self) -> list[Shift]:
        found = zip(self.names, self.reference.columns, self.column_counts)
        return [self._shift(*each, self._speller(place)) for place, each in enumerate(found)]

    def _speller(self, place: int) -> Speller:
        if not (self.schema.is_explainable and self.schema.columns):
            return _plain
        is_text = self.schema.columns[place].kind == "text"
        return _as_terms if is_text else partial(self.schema.spell, place)

    def _shift(self, name: str, histogram: Histogram, counts: np.ndarray, spell: Speller) -> Shift:
        sampled, events = sum(histogram.counts), histogram.events
        before, after = events @ histogram.counts / sampled, events @ counts / self.rows
        expected, effect = histogram.expected(after), histogram.design_effect
        # A sample has fewer rows of each group than the whole data, and than a new file may have.
        new_effect = 1 + (effect - 1) * self.reference.rows / sampled
        surprises = _log_likelihood_ratios(
            expected, sampled / effect, after, self.rows / new_effect
        )
        # Chance gives a ratio above t with a probability below 2 * exp(-t), at any sample size (the
        # Chernoff bound). The false alarm rate is shared among all events (Bonferroni).
        tests = len(events) * len(self.reference.columns)
        is_significant = surprises > math.log(2 * tests / FALSE_ALARM_RATE)
        sizes = np.abs(after - expected)
        event = int(np.argmax(sizes + (is_significant & (sizes >= LEAST_SIZE))))
        is_used = np.add(histogram.counts, counts) > 0
        return Shift(
            name,
            float(sizes[event]),
            bool(is_significant[event]),
            histogram.event_names(spell)[event],
            float(before[event]),
            float(after[event]),
            np.array(histogram.bin_names(spell), object)[is_used].tolist(),
            (np.array(histogram.counts)[is_used] / sampled).tolist(),
            (counts[is_used] / self.rows).tolist(),
        )


def _log_likelihood_ratios(
    before: np.ndarray, rows_before: float, after: np.ndarray, rows_after: float
) -> np.ndarray:
    """The evidence that two shares differ, which is half the statistic of the G-test."""
    pooled = (rows_before * before + rows_after * after) / (rows_before + rows_after)

    def divergence(shares: np.ndarray) -> np.ndarray:
        sides = np.array([[shares, 1 - shares], [pooled, 1 - pooled]]).clip(1e-12)
        return (sides[0] * np.log(sides[0] / sides[1])).sum(axis=0)

    return rows_before * divergence(before) + rows_after * divergence(after)


def _plain(values: np.ndarray) -> list[str]:
    return list(map(format_number, values))


def _as_terms(counts: np.ndarray) -> list[str]:
    return [f"{count:g} known terms" for count in counts]
