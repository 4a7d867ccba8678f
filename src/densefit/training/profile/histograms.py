"""Fitting the histograms that a model keeps of its training data, to recognise drift by.

They hold only counts, rounded edges and the codes of common categories, and so no row's value.
"""

from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from densefit.data.split import numbered
from densefit.features.encoded import Encoded
from densefit.features.rows import Rows
from densefit.features.schema import Schema
from densefit.features.tables import privacy
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import UNSEEN, Boolean, Column, Text
from densefit.model.drift import DriftReference
from densefit.model.histograms import (
    AnyHistogram,
    CategoryHistogram,
    NumberHistogram,
    watched_values,
)
from densefit.support.rounding import round_against, round_edges, round_significant
from densefit.tasks.quantities import main_quantities, observed_quantity
from densefit.tasks.task import Task
from densefit.tasks.weighting import known_mean
from densefit.training.design_effect import largest_ratio, periods_of, variances_of_series
from densefit.training.splits.dependence import Dependence

_BINS = 10
_MOST_CATEGORIES = 12
_MOST_BUCKETS = 256
_MOST_OUTPUTS = 100
_ALL_MAY_BE_NEW = 1.0  # The allowance for new categories in a column that names people.
_MOST_CELLS = 2_000_000


class _Tie(NamedTuple):
    """One way in which the rows depend on each other: by their times, or by their groups."""

    is_of_time: bool
    rows: np.ndarray  # The sampled rows that it ties to others, which for a time are all of them.
    keys: np.ndarray  # For each of those, the number of its period or its group.
    columns: tuple[str, ...]  # Those that hold the times or the groups.
    # Whether new rows are sure to be of other times or groups. If not, the columns will show it.
    is_certain: bool

    @classmethod
    def of_groups(cls, groups: np.ndarray, columns: tuple[str, ...], is_certain: bool) -> Self:
        groups = numbered(groups)
        rows = np.flatnonzero(np.bincount(groups)[groups] > 1)
        return cls(False, rows, numbered(groups[rows]), columns, is_certain)

    @classmethod
    def of_times(cls, times: np.ndarray, columns: tuple[str, ...], is_certain: bool) -> Self:
        return cls(True, np.arange(len(times)), periods_of(times), columns, is_certain)

    def design_effect(self, histogram: AnyHistogram, bins: np.ndarray) -> float:
        """The largest effect on the share of any event, given each sampled row's bin."""
        counts = np.array(histogram.counts)
        events = histogram.events.T
        # A row's residuals depend on its bin alone, so counting the rows is enough to sum them.
        residuals = events - counts @ events / len(bins)
        key_count = self.keys.max(initial=0) + 1
        cells = self.keys * len(counts) + bins[self.rows]
        tied = np.bincount(cells, minlength=key_count * len(counts)).reshape(key_count, -1)
        sums = tied.astype(np.float64) @ residuals
        if self.is_of_time:
            variances = variances_of_series(sums)
        else:
            alone = counts - tied.sum(axis=0)
            variances = (sums**2).sum(axis=0) + alone @ residuals**2
        return largest_ratio(variances, counts @ residuals**2)


def fit_reference(
    schema: Schema,
    task: Task,
    sample: Rows,
    cells: Encoded,
    row_count: int,
    outputs: np.ndarray,
    dependence: Dependence,
) -> DriftReference:
    """`sample`, with its `cells`, is of so many rows. `outputs` are the model's for such rows."""
    ties = _ties(sample, dependence)
    watched = watched_values(schema, cells)
    columns = schema.columns if schema.is_explainable else ()
    least = privacy.least_sources(sample.groups)
    histograms = []
    for place, (name, values) in enumerate(watched.items()):
        column = columns[place] if columns else None
        empty: AnyHistogram
        if isinstance(column, Category):
            # The saved model drops any category that no network uses, and reads it as new.
            is_known = np.isin(np.nan_to_num(values, nan=UNSEEN).astype(int), column.known_codes)
            values = np.where(is_known, values, UNSEEN)
            empty = _category_bins(column, values, sample.groups, least, row_count / len(sample))
        elif isinstance(column, Boolean) or _is_zero_or_one(column, values):
            empty = CategoryHistogram((0, 1), 2)
        else:
            if isinstance(column, Text):
                values = _terms_known_to_others(sample, place)
            empty = _number_bins(values, is_even=False, has_far_edges=bool(ties))
        histograms.append(_filled(empty, name, values, ties))
    key_names = {name for tie in ties if not tie.is_certain for name in tie.columns}
    keys = [place for place, name in enumerate(watched) if name in key_names]

    watched_outputs = main_quantities(task)[:_MOST_OUTPUTS]
    stride = outputs.size // _MOST_CELLS + 1
    quantities = task.quantities(outputs[::stride])
    predictions = []
    means = []
    for values in quantities[:, watched_outputs].T:
        bins = _number_bins(values, is_even=True)
        predictions.append(replace(bins, counts=tuple(bins.count(values).tolist())))
        scale = values.std() if values.std() else values.mean()
        means.append(round_against(values.mean(), scale, 4))
    shares = [round_significant(share, 3) for share in outcome_shares(task, sample)]
    return DriftReference(
        row_count,
        tuple(histograms),
        tuple(watched_outputs),
        tuple(predictions),
        tuple(means),
        tuple(shares),
        tuple(keys),
    )


def _is_zero_or_one(column: Column | None, values: np.ndarray) -> bool:
    """Whether this is a yes/no column that is written as numbers."""
    if isinstance(column, Text):
        return False
    return np.unique(values[~np.isnan(values)]).tolist() == [0, 1]


def with_dependence_of(earlier: DriftReference, reference: DriftReference) -> DriftReference:
    """Keep what training measured of the rows' dependence, which a few new rows cannot show."""
    columns = []
    for old, new in zip(earlier.columns, reference.columns):
        histogram = replace(
            new,
            design_effect=max(old.design_effect, new.design_effect),
            effect_elsewhere=max(old.effect_elsewhere, new.effect_elsewhere),
        )
        if isinstance(old, CategoryHistogram) and old.allowance == _ALL_MAY_BE_NEW:
            histogram = replace(histogram, allowance=_ALL_MAY_BE_NEW, by_code=())
        columns.append(histogram)
    keys = sorted({*earlier.keys, *reference.keys})
    return replace(reference, columns=tuple(columns), keys=tuple(keys))


def outcome_shares(task: Task, rows: Rows) -> np.ndarray:
    """The share of the rows that have each class or label, or each number other than 0."""
    shares = []
    for output in main_quantities(task):
        has_outcome = np.abs(np.sign(observed_quantity(task, rows.labels, output)))
        shares.append(known_mean(has_outcome, rows.weights))
    return np.nan_to_num(shares)


def _ties(sample: Rows, dependence: Dependence) -> list[_Tie]:
    ties = []
    of_given_groups = _Tie.of_groups(sample.groups, (dependence.group_column,), is_certain=True)
    if len(of_given_groups.rows):
        ties.append(of_given_groups)
    grouping = dependence.recurring
    if grouping:
        groups = grouping.groups[sample.index]
        # New people keep coming, whereas new cities or shops are a change.
        is_certain = grouping.expects_new_groups or privacy.is_personal_header(grouping.name)
        ties.append(_Tie.of_groups(groups, (grouping.name,), is_certain))
    for clock in dependence.clocks:
        is_certain = clock is dependence.times or not clock.names
        ties.append(_Tie.of_times(clock.values[sample.index], clock.names, is_certain))
    return ties


def _terms_known_to_others(sample: Rows, place: int) -> np.ndarray:
    """How many terms of each text the vocabulary would hold if that text had been left out.

    Training's own texts helped their rarest terms into the vocabulary, which new texts cannot do.
    """
    is_present = sample.encoded.terms(place, sample.index) != 0
    texts = is_present.sum(axis=0)
    return is_present @ (texts > texts.min(initial=len(sample))).astype(int)


def _number_bins(values: np.ndarray, is_even: bool, has_far_edges: bool = False) -> NumberHistogram:
    """Bins of equal shares of the rows or, if `is_even`, of equal widths.

    Dependent rows wander over the usual range, so a change shows best at edges outside it.
    """
    finite = np.sort(values[np.isfinite(values)])
    if not len(finite):
        return NumberHistogram(())
    levels = np.linspace(0.02, 0.98, _BINS + 1)
    low, *edges, high = finite[(levels * len(finite)).astype(int)]
    spread = float(high) - float(low)
    if not spread:
        spread = abs(float(low)) if low else 1.0
    if is_even:
        edges = list(np.linspace(low, high, _BINS + 1)[1:-1])
    elif edges[0] in (low, high):
        # Many rows have the first edge's value, and a move to below it must not stay in their bin.
        edges.append(edges[0] - spread / _BINS)
    if has_far_edges:
        edges += [low - spread / 2, low, high, high + spread / 2]
    rounded = round_edges(np.unique(np.array(edges, np.float64)), spread)
    return NumberHistogram(tuple(np.unique(rounded).tolist()))


def _category_bins(
    column: Category, codes: np.ndarray, groups: np.ndarray, least: int, sampling_ratio: float
) -> CategoryHistogram:
    """Only a category that has at least `least` sources gets a bin of its own."""
    known = codes[codes >= 0].astype(int)
    rows = np.bincount(known)
    sources = privacy.count_sources(known, groups[codes >= 0])
    commonest = np.argsort(-rows, kind="stable")[:_MOST_CATEGORIES]
    listed = sorted(commonest[sources[commonest] >= least].tolist())
    # This is Good and Turing's estimate, doubled for its own noise: a category with the fewest
    # sources that count as common would have been rare without any one of them.
    is_barely_common = (sources > 0) & (sources * sampling_ratio < least + 1)
    allowance = 2 * rows[is_barely_common].sum() / len(codes)
    first_rare_code = len(rows) if column.first_rare_code is None else column.first_rare_code
    histogram = CategoryHistogram(tuple(listed), first_rare_code, round(float(allowance), 3))
    buckets = _bucket_count(sources, least)
    if buckets <= 2:
        return histogram
    by_code = np.bincount(known % buckets)
    lucky_share = rows[sources * sampling_ratio <= 2].sum() / len(known)
    return replace(
        histogram, by_code=tuple(by_code.tolist()), lucky_share=round(float(lucky_share), 3)
    )


def _bucket_count(sources: np.ndarray, least: int) -> int:
    """The most buckets to fold these categories into, if each must hold none or enough sources."""
    count = min(len(sources), _MOST_BUCKETS)
    while count > 2:
        totals = np.bincount(np.arange(len(sources)) % count, sources)
        if totals[totals > 0].min() >= least:
            break
        count -= 1
    return count


def _filled(empty: AnyHistogram, name: str, values: np.ndarray, ties: list[_Tie]) -> AnyHistogram:
    """Count the values of one column, and measure how much tied rows resemble each other in it."""
    bins = empty.bins(values)
    counts = np.bincount(bins, minlength=empty.events.shape[1])
    histogram = replace(empty, counts=tuple(counts.tolist()))
    for tie in ties:
        is_own_grouping = not tie.is_of_time and name in tie.columns
        if is_own_grouping and not tie.is_certain:
            continue  # Other groups are a change in this column, and not an excuse for one.
        if is_own_grouping and isinstance(histogram, CategoryHistogram):
            histogram = replace(histogram, allowance=_ALL_MAY_BE_NEW, by_code=())
        effect = round(tie.design_effect(histogram, bins), 2)
        if tie.is_certain:
            histogram = replace(histogram, design_effect=max(effect, histogram.design_effect))
        else:
            histogram = replace(histogram, effect_elsewhere=max(effect, histogram.effect_elsewhere))
    return histogram
