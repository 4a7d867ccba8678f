"""Drift: how new rows differ from the training data, judged by the histograms in the model.

A column's *size* of drift is the largest change in the share of any of its events. For a number
that is the Kolmogorov-Smirnov distance, and for a category the L-infinity distance. A column has
drifted if some change is both too large for chance and large enough to matter.

Chance is judged by the effective number of rows, which is smaller if they depend on each other.
"""

import math
from collections.abc import Collection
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
    CategoryHistogram,
    Histogram,
    NumberHistogram,
    Speller,
    watched_values,
)
from densefit.model.training_range import OutsideRows
from densefit.support.display import html_table
from densefit.support.errors import counted, listing
from densefit.support.formatting import format_number
from densefit.support.notices import continued
from densefit.tasks.task import Task

FALSE_ALARM_RATE = 0.05  # For all columns together.
LEAST_SIZE = 0.05
MARKED_SIZE = 0.2
# These three are shares of the rows.
_HARDLY_EVER = 0.01
_LATEST_SHARE = 0.2
_MOST = 0.5
_LEAST_IN_BUCKET = 5
_ONLY_OF_COLUMNS = ("is_significant", "has_advanced")


class DriftReference(msgspec.Struct, frozen=True):
    """What a model stores about its training data, to compare new data with."""

    rows: int  # In the training data. The histograms may count only a sample of them.
    columns: tuple[AnyHistogram, ...]  # For each of `watched_values`.
    outputs: tuple[int, ...]  # The predicted quantities that the next two fields describe.
    predictions: tuple[NumberHistogram, ...]
    means: tuple[float, ...]
    # For each of the task's main outputs, the share of rows in which its label was not 0.
    outcome_shares: tuple[float, ...] = ()
    # The places of columns that say when a row happened or whose it is, where new rows may well be
    # a fair sample of the same times or groups. If one has moved, they are not.
    keys: tuple[int, ...] = ()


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
    has_advanced: bool = False  # Whether the column is a clock that shows a later time.

    @property
    def has_drifted(self) -> bool:
        return self.is_significant and self.size >= LEAST_SIZE and not self.has_advanced

    @property
    def change(self) -> str:
        if round(self.size, 2) == 0:
            return "no change"
        return f"{self.event}: {self.before:.0%} of rows in training, {self.after:.0%} now"

    @property
    def verdict(self) -> str:
        if self.has_advanced:
            return "a later time"
        if not self.is_significant:
            return "within chance"
        return "drifted" if self.has_drifted else "too small to matter"


class PredictionShift(NamedTuple):
    shift: Shift
    mean_before: float
    mean_after: float

    def __str__(self) -> str:
        before = format_number(float(f"{self.mean_before:.3g}"))
        after = format_number(float(f"{self.mean_after:.3g}"))
        return f"The mean {self.shift.name} was {before} in training, and is {after} now"

    def summary(self) -> dict[str, object]:
        fields = self.shift._asdict()
        for name in _ONLY_OF_COLUMNS:
            del fields[name]
        return fields | {"mean_before": self.mean_before, "mean_after": self.mean_after}


@dataclass(frozen=True, repr=False)
class Drift:
    """How new rows differ from the training data, from `Model.drift`.

    Each column is judged alone, so a change in only the relation between columns goes unnoticed.
    A shift in the predictions is reported, but does not count as drift.

    Attributes:
        rows: The number of new rows.
        columns: How each column has changed. Those that have drifted come first, the largest first.
        predictions: How each predicted quantity has changed. Those that moved most come first.
        outside_training: How many `rows` have a value beyond the training data's range or an
            unknown category, and in `columns`, how many have one in each column.
    """

    rows: int
    columns: list[Shift]
    predictions: list[PredictionShift]
    outside_training: OutsideRows

    @property
    def drifted(self) -> list[str]:
        """The names of the columns that have drifted."""
        return [shift.name for shift in self.columns if shift.has_drifted]

    @property
    def headline(self) -> str:
        """The finding, in one sentence."""
        rows = counted(self.rows, "row")
        columns = counted(len(self.columns), "column")
        if not self.drifted:
            return f"No drift was found in {rows}, in any of {columns}"
        return f"In {rows}, {len(self.drifted)} of {columns} drifted: {listing(self.drifted)}"

    def summary(self) -> dict[str, object]:
        """What `densefit drift --json` prints."""
        return {
            "rows": self.rows,
            "drifted": self.drifted,
            "columns": [shift._asdict() | {"drifted": shift.has_drifted} for shift in self.columns],
            "predictions": [prediction.summary() for prediction in self.predictions],
            "outside_training": self.outside_training._asdict(),
        }

    def __repr__(self) -> str:
        return f"<densefit.Drift: {self.headline}>"

    def _repr_html_(self) -> str:
        rows = [(shift.name, shift.verdict, shift.size, shift.change) for shift in self.columns]
        return html_table(self.headline, ("Column", "Verdict", "Size", "Largest change"), rows)

    def to_frame(self) -> IntoDataFrame:
        """A row for each column, with `column`, `drifted`, `size`, `event`, `before` and `after`.

        `size` is the largest change in the share of any event, such as being above 90. `before` and
        `after` are that event's shares of the training rows and of the new rows.
        """
        header = ("column", "drifted", "size", "event", "before", "after")
        rows = [
            (shift.name, shift.has_drifted, shift.size, shift.event, shift.before, shift.after)
            for shift in self.columns
        ]
        return frame_of_rows(header, rows)


class DriftCount:
    """Counts new rows into the reference's bins, a batch at a time.

    `clocks` are the places of the columns that run with time. Dates always do.
    """

    def __init__(
        self, schema: Schema, task: Task, reference: DriftReference, clocks: Collection[int]
    ) -> None:
        self.schema = schema
        self.task = task
        self.reference = reference
        dates = [place for place, kind in enumerate(schema.kinds_by_column) if kind == "date"]
        self.clocks = {*clocks, *dates}
        self.column_counts = [np.zeros(len(column.counts)) for column in reference.columns]
        self.code_counts: dict[int, np.ndarray] = {}  # By the place of each column that has them.
        self.prediction_counts = [np.zeros(len(output.counts)) for output in reference.predictions]
        self.prediction_sums = np.zeros(len(reference.predictions))
        self.names: tuple[str, ...] = ()
        self.rows = 0

    def add(self, rows: Encoded) -> None:
        watched = watched_values(self.schema, rows)
        self.names = tuple(watched)
        self.rows += len(rows)
        for place, (histogram, values) in enumerate(zip(self.reference.columns, watched.values())):
            self.column_counts[place] += histogram.count(values)
            if isinstance(histogram, CategoryHistogram) and histogram.by_code:
                counts = histogram.count_by_code(values)
                self.code_counts[place] = self.code_counts.get(place, 0) + counts

    def add_outputs(self, outputs: np.ndarray) -> None:
        quantities = self.task.quantities(outputs)[:, self.reference.outputs]
        self.prediction_sums += quantities.sum(axis=0)
        for place, histogram in enumerate(self.reference.predictions):
            self.prediction_counts[place] += histogram.count(quantities[:, place])

    def result(self, outside: OutsideRows) -> Drift:
        columns = self._column_shifts()
        columns.sort(key=lambda shift: (not shift.has_drifted, -shift.size))
        predictions = [self._prediction_shift(place) for place in range(len(self.prediction_sums))]
        predictions.sort(key=lambda prediction: -prediction.shift.size)
        return Drift(self.rows, columns, predictions, outside)

    def added_to(self, notices: list[str]) -> list[str]:
        """These notices, with a sentence on any marked drift. Clocks always move, and get none."""
        marked = []
        for place, shift in enumerate(self._column_shifts()):
            if place not in self.clocks and shift.has_drifted and shift.size >= MARKED_SIZE:
                marked.append(shift)
        if not marked:
            return notices
        marked.sort(key=lambda shift: -shift.size)
        names = listing([shift.name for shift in marked], 5)
        sentence = f"These rows have drifted from the training data, in {names}"
        return continued(notices, f"{sentence}; densefit drift shows how")

    def _prediction_shift(self, place: int) -> PredictionShift:
        name = self.task.quantity_names[self.reference.outputs[place]]
        histogram = self.reference.predictions[place]
        shift = self._shift(name, histogram, self.prediction_counts[place], _plain, 1.0)
        mean = float(self.prediction_sums[place] / self.rows)
        return PredictionShift(shift, self.reference.means[place], mean)

    def _column_shifts(self) -> list[Shift]:
        keys = [self._column_shift(place, 1.0) for place in self.reference.keys]
        is_elsewhere = any(key.is_significant and key.size >= MARKED_SIZE for key in keys)
        shifts = []
        for place, histogram in enumerate(self.reference.columns):
            effect = histogram.design_effect
            if is_elsewhere:
                effect = max(effect, histogram.effect_elsewhere)
            shifts.append(self._column_shift(place, effect))
        return shifts

    def _column_shift(self, place: int, effect: float) -> Shift:
        histogram = self.reference.columns[place]
        counts = self.column_counts[place]
        shift = self._shift(self.names[place], histogram, counts, self._speller(place), effect)
        if isinstance(histogram, NumberHistogram):
            has_advanced = place in self.clocks and _is_later(histogram, counts)
            return shift._replace(has_advanced=has_advanced)
        if shift.has_drifted or not histogram.by_code:
            return shift
        return self._with_all_categories(shift, histogram, self.code_counts[place], effect)

    def _speller(self, place: int) -> Speller:
        has_columns = self.schema.is_explainable and self.schema.columns
        is_number = not has_columns or self.schema.columns[place].kind == "number"
        if is_number and isinstance(self.reference.columns[place], CategoryHistogram):
            return _as_equalities
        if not has_columns:
            return _plain
        is_text = self.schema.columns[place].kind == "text"
        return _as_terms if is_text else partial(self.schema.spell, place)

    def _effective_shares(self, histogram: Histogram, effect: float) -> tuple[float, float]:
        """How much of an independent row a counted training row is worth, and then a new one."""
        # A sample has fewer rows of each group or time than the whole data, and than a new file.
        new_effect = 1 + (effect - 1) * self.reference.rows / sum(histogram.counts)
        return 1 / effect, 1 / new_effect

    def _least_evidence(self, histogram: Histogram) -> float:
        # Chance gives a ratio above t with a probability below 2 * exp(-t), at any sample size (the
        # Chernoff bound). The false alarm rate is shared among all events (Bonferroni).
        tests = len(histogram.events) * len(self.reference.columns)
        return math.log(2 * tests / FALSE_ALARM_RATE)

    def _with_all_categories(
        self, shift: Shift, histogram: CategoryHistogram, counts: np.ndarray, effect: float
    ) -> Shift:
        """Look for many small changes, which add up to a large one."""
        stored = np.array(histogram.by_code)
        worth_before, worth_after = self._effective_shares(histogram, effect)
        rows_before = stored.sum() * worth_before
        rows_after = counts.sum() * worth_after
        bucket_count = int(min(rows_before, rows_after) / _LEAST_IN_BUCKET)
        if bucket_count < 2:
            return shift
        buckets = np.arange(len(stored)) % bucket_count
        before = np.bincount(buckets, stored) / stored.sum()
        after = np.bincount(buckets, counts) / counts.sum()
        evidence = _evidence_of_any_change(before, rows_before, after, rows_after)
        is_rarer = after < before
        moved = (before - after)[is_rarer].sum()
        known_share = stored.sum() / sum(histogram.counts)
        is_large = (moved - histogram.lucky_share) * known_share >= LEAST_SIZE
        if not is_large or evidence <= self._least_evidence(histogram):
            return shift
        share_before = float(before[is_rarer].sum() * known_share)
        share_after = float(after[is_rarer].sum() * counts.sum() / self.rows)
        return shift._replace(
            size=float(moved * known_share),
            is_significant=True,
            event="the categories that have become rarer",
            before=share_before,
            after=share_after,
            bins=["have become rarer", "all others"],
            shares_before=[share_before, 1 - share_before],
            shares_after=[share_after, 1 - share_after],
        )

    def _shift(
        self, name: str, histogram: Histogram, counts: np.ndarray, spell: Speller, effect: float
    ) -> Shift:
        sampled = sum(histogram.counts)
        events = histogram.events
        before = events @ histogram.counts / sampled
        after = events @ counts / self.rows
        expected = histogram.expected(after)
        # No dependence explains it if most rows do what those of training hardly ever did.
        is_unheard_of = np.minimum(expected, 1 - expected) < _HARDLY_EVER
        is_unheard_of &= np.abs(after - expected) > _MOST
        worth_before, worth_after = self._effective_shares(histogram, effect)
        evidence = log_likelihood_ratios(
            expected,
            sampled * np.where(is_unheard_of, 1, worth_before),
            after,
            self.rows * np.where(is_unheard_of, 1, worth_after),
        )
        is_significant = evidence > self._least_evidence(histogram)
        sizes = np.abs(after - expected)
        # No size is above 1, so an event that has drifted comes before any that has not.
        has_drifted = is_significant & (sizes >= LEAST_SIZE)
        ranks = np.where(has_drifted, sizes + 1, sizes)
        # The two values of a yes/no column change alike, and the one that has grown is named.
        event = int(np.argmax(ranks + 1e-9 * (after > expected)))
        is_used = np.add(histogram.counts, counts) > 0
        return Shift(
            name,
            float(sizes[event]),
            bool(is_significant[event]),
            histogram.event_names(spell)[event],
            float(before[event]),
            float(after[event]),
            histogram.bin_names(spell, is_used),
            (np.array(histogram.counts)[is_used] / sampled).tolist(),
            (counts[is_used] / self.rows).tolist(),
        )


def log_likelihood_ratios(
    before: np.ndarray,
    rows_before: float | np.ndarray,
    after: np.ndarray,
    rows_after: float | np.ndarray,
) -> np.ndarray:
    """The evidence that two shares differ, which is half the statistic of the G-test."""
    pooled = (rows_before * before + rows_after * after) / (rows_before + rows_after)

    def divergence(shares: np.ndarray) -> np.ndarray:
        found = np.array([shares, 1 - shares]).clip(1e-12)
        expected = np.array([pooled, 1 - pooled]).clip(1e-12)
        return (found * np.log(found / expected)).sum(axis=0)

    return rows_before * divergence(before) + rows_after * divergence(after)


def _evidence_of_any_change(
    before: np.ndarray, rows_before: float, after: np.ndarray, rows_after: float
) -> float:
    """Pearson's test that two distributions differ, as the exponent of its Chernoff bound."""
    pooled = (rows_before * before + rows_after * after) / (rows_before + rows_after)
    # A category that was lucky in training would have too small a variance by its pooled share.
    variances = np.maximum(before, pooled) * (1 / rows_before + 1 / rows_after)
    is_used = variances > 0
    statistic = ((after - before)[is_used] ** 2 / variances[is_used]).sum()
    freedom = max(int(is_used.sum()) - 1, 1)
    ratio = max(statistic / freedom, 1.0)
    return freedom * (ratio - 1 - math.log(ratio)) / 2


def _is_later(histogram: NumberHistogram, counts: np.ndarray) -> bool:
    """Whether most new rows come after all but the latest of training's."""
    above_edges = histogram.events[:-1]
    is_late_edge = above_edges @ histogram.counts < _LATEST_SHARE * sum(histogram.counts)
    return bool((above_edges[is_late_edge] @ counts > _MOST * counts.sum()).any())


def _plain(values: np.ndarray) -> list[str]:
    return list(map(format_number, values))


def _as_equalities(values: np.ndarray) -> list[str]:
    return [f"equal to {value:g}" for value in values]


def _as_terms(counts: np.ndarray) -> list[str]:
    return [f"{count:g} known terms" for count in counts]
