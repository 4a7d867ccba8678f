"""Fitting the histograms that a model keeps of its training data, to recognise drift by.

They hold only counts, rounded edges and the codes of common categories, and so no row's value.
"""

import numpy as np
from msgspec.structs import replace

from densefit.features.schema import Schema
from densefit.features.tables import privacy
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import UNSEEN, Boolean, Text
from densefit.model.drift import Reference
from densefit.model.histograms import (
    AnyHistogram,
    CategoryHistogram,
    NumberHistogram,
    watched_values,
)
from densefit.preparation.dataset import Part
from densefit.support.rounding import round_against, round_edges
from densefit.targets.target import Target

_BINS, _MOST_CATEGORIES, _MOST_OUTPUTS = 10, 12, 100
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 20_000, 1000, 2_000_000


def fit_reference(schema: Schema, target: Target, part: Part, scores: np.ndarray) -> Reference:
    """`scores` are the model's for some rows like those of `part`, if possible held-out ones."""
    sample = part.sample(int(np.clip(_MOST_CELLS // part.rows.width, _FEWEST_ROWS, _MOST_ROWS)))
    groups = np.unique(sample.groups, return_inverse=True)[1]
    watched = list(watched_values(schema, sample.rows[sample.index]).values())
    columns = schema.columns if schema.is_explainable and schema.columns else [None] * len(watched)
    histograms = []
    for place, (column, values) in enumerate(zip(columns, watched)):
        empty: AnyHistogram
        if isinstance(column, Category):
            # The saved model drops any category that no network uses, and reads it as new.
            values = np.where(np.isin(values, column.known_codes), values, UNSEEN)
            empty = _category_bins(column, values, groups, len(part) / len(sample))
        elif isinstance(column, Boolean):
            empty = CategoryHistogram((0, 1), 2)
        else:
            values = _terms_known_to_others(sample, place) if isinstance(column, Text) else values
            empty = _number_bins(values, is_even=False)
        histograms.append(_filled(empty, values, groups))

    outputs = target.main_outputs[:_MOST_OUTPUTS]
    some = scores[:: scores.size // _MOST_CELLS + 1]
    quantities, predictions, means = target.quantities(some)[:, outputs].T, [], []
    for values in quantities:
        bins = _number_bins(values, is_even=True)
        predictions.append(replace(bins, counts=tuple(bins.count(values).tolist())))
        means.append(round_against(values.mean(), values.std() or values.mean(), 4))
    return Reference(len(part), tuple(histograms), tuple(outputs), tuple(predictions), tuple(means))


def _terms_known_to_others(sample: Part, place: int) -> np.ndarray:
    """How many terms of each text the vocabulary would hold if that text had been left out.

    Training's own texts helped their rarest terms into the vocabulary, which new texts cannot do.
    """
    is_present = sample.rows.terms(place, sample.index) != 0
    texts = is_present.sum(axis=0)
    return is_present @ (texts > texts.min(initial=len(sample))).astype(int)


def _number_bins(values: np.ndarray, is_even: bool) -> NumberHistogram:
    """Bins of equal shares of the rows or, if `is_even`, of equal widths."""
    if not len(finite := np.sort(values[np.isfinite(values)])):
        return NumberHistogram(())
    low, *edges, high = finite[(np.linspace(0.02, 0.98, _BINS + 1) * len(finite)).astype(int)]
    spread = float(high) - float(low) or abs(float(low)) or 1.0
    if is_even:
        edges = list(np.linspace(low, high, _BINS + 1)[1:-1])
    elif edges[0] == low:
        # Many rows have the lowest value, and a move to below it must not stay in their bin.
        edges.append(low - spread / _BINS)
    rounded = round_edges(np.unique(np.array(edges, np.float64)), spread)
    return NumberHistogram(tuple(np.unique(rounded).tolist()))


def _category_bins(
    column: Category, codes: np.ndarray, groups: np.ndarray, sampling_ratio: float
) -> CategoryHistogram:
    known, least = codes[codes >= 0].astype(int), privacy.least_sources(groups)
    sources, rows = privacy.count_sources(known, groups[codes >= 0]), np.bincount(known)
    commonest = np.argsort(-rows, kind="stable")[:_MOST_CATEGORIES]
    listed = sorted(commonest[sources[commonest] >= least].tolist())
    # This is Good and Turing's estimate, doubled for its own noise: a category with the fewest
    # sources that count as common would have been rare without any one of them.
    allowance = 2 * rows[(sources > 0) & (sources * sampling_ratio < least + 1)].sum() / len(codes)
    first_rare_code = len(rows) if column.first_rare_code is None else column.first_rare_code
    return CategoryHistogram(tuple(listed), first_rare_code, round(float(allowance), 3))


def _filled(empty: AnyHistogram, values: np.ndarray, groups: np.ndarray) -> AnyHistogram:
    """Count the values, and measure how much the rows of a group resemble each other."""
    counts, effect = empty.count(values), 1.0
    if groups.max() + 1 < len(groups):
        cells = groups * len(counts) + empty.bins(values)
        by_group = np.bincount(cells, minlength=(groups.max() + 1) * len(counts))
        by_group, shares = by_group.reshape(-1, len(counts)), empty.events @ counts / len(values)
        residuals = by_group @ empty.events.T - np.outer(by_group.sum(axis=1), shares)
        independent = len(values) * shares * (1 - shares)
        effect = max(1.0, float(((residuals**2).sum(axis=0) / independent.clip(1)).max()))
    return replace(empty, counts=tuple(counts.tolist()), design_effect=round(effect, 2))
