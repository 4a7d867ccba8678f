"""Whether a target of numbers is a quantity to regress on, or the codes of classes."""

import numpy as np

from densefit.data.cells import Cells
from densefit.data.headings import last_word, words
from densefit.support.notices import Notes

_MANY = 20
_LONGEST_RATING = 11  # From 0 to 10.
_COUNT_WORDS = {"count", "counts", "cnt", "qty", "quantity"}
_COUNT_PREFIXES = {"n", "nb", "num", "number"}
_RATING_WORDS = {"rating", "stars", "grade", "quality", "rank", "level", "stage", "severity"}
_CLASS_WORDS = {"label", "class", "category", "id", "code", "type", "digit", "letter", "species"}


def is_quantity(cells: Cells, name: str, inputs: np.ndarray | None, notes: Notes) -> bool:
    """`inputs` are the rows' columns as numbers, if they have any. A guess gets a note."""
    numbers = cells.numerals.values[cells.codes]
    is_number = np.isfinite(numbers)
    values, ranks, rows = np.unique(numbers[is_number], return_inverse=True, return_counts=True)
    has_many = len(values) > _MANY
    # A few words among many numbers are typing errors, which regression will then report.
    least_share_of_numbers = 0.5 if has_many else 1
    if len(values) <= 2 or is_number.mean() < least_share_of_numbers:
        return False
    if _cannot_be_classes(values, rows) or (has_many and cells.numerals.units):
        return True

    answer = None
    if has_many and inputs is not None:
        answer = _close_values_have_similar_inputs(inputs[is_number], ranks, rows)
    if answer is None:
        answer = _break_tie(name, values, rows)
    taken = f"Took the target's {len(values):,} different numbers as"
    if answer:
        notes.warn(f"{taken} a quantity; else say --task classification")
    elif has_many and not _counts_up(values):
        notes.warn(f"{taken} classes; else say --task regression")
    else:
        notes.tell(f"{taken} classes; else say --task regression")
    return answer


def _cannot_be_classes(values: np.ndarray, rows: np.ndarray) -> bool:
    """Classes recur. Only a few of them have fractions, as a price list's might."""
    if len(values) <= 4:
        return False
    has_many = len(values) > _MANY
    are_most_rare = bool(np.median(rows) <= 3)
    if (values % 1).any():
        return has_many or are_most_rare
    is_scattered = bool(np.ptp(values) > 2 * len(values))
    if rows.mean() < 1.5:
        return has_many or is_scattered
    return has_many and is_scattered and are_most_rare


def _close_values_have_similar_inputs(
    inputs: np.ndarray, ranks: np.ndarray, rows: np.ndarray
) -> bool | None:
    """That is true of a quantity, but not of class codes, whose order is arbitrary.

    `ranks` has each row's place among the target's values, and `rows` the number with each value.
    The answer is None if even distant values have similar inputs, since those then show nothing.
    """
    places = np.arange(len(rows))
    others = np.array([places + 1, places + len(rows) // 3]) % len(rows)  # Next, and distant.
    # The squared distances between the mean inputs of these pairs of values, less their noise.
    distances = np.zeros(others.shape)
    noise_of_pairs = 1 / rows + 1 / rows[others]
    for column in inputs.T:
        standardised = _standardised(column)
        means = np.bincount(ranks, standardised) / rows
        variance = ((standardised - means[ranks]) ** 2).sum() / (len(ranks) - len(rows))
        distances += (means - means[others]) ** 2 - variance * noise_of_pairs

    weights = 1 / noise_of_pairs
    terms = weights[1] * distances[1]
    if terms.mean() <= 3 * terms.std() / np.sqrt(len(terms)):
        return None
    # The largest value has no next one.
    to_next = np.average(distances[0, :-1], weights=weights[0, :-1])
    to_distant = np.average(distances[1], weights=weights[1])
    return bool(to_next < to_distant / 2)


def _standardised(column: np.ndarray) -> np.ndarray:
    """With a mean of 0, which missing values also get, and a variance of 1."""
    is_known = np.isfinite(column)
    known = column[is_known].astype(np.float64)
    standardised = np.zeros(len(column))
    if len(known) and np.ptp(known):
        standardised[is_known] = (known - known.mean()) / known.std()
    return standardised


def _break_tie(name: str, values: np.ndarray, rows: np.ndarray) -> bool:
    """Decide by the heading, or else by how common each value is."""
    heading = words(name)
    starts_as_count = heading[:2] == ["no", "of"] or (
        len(heading) > 1 and heading[0] in _COUNT_PREFIXES
    )
    could_count = values[0] >= 0 and not (values % 1).any()
    if could_count and (starts_as_count or _COUNT_WORDS.intersection(heading)):
        return True
    if last_word(name) in _CLASS_WORDS:
        return False
    if len(values) > _MANY and not _counts_up(values):
        return True
    if len(values) > _LONGEST_RATING and not _counts_up(values) and _have_rare_ends(rows):
        return True
    if not could_count or _RATING_WORDS.intersection(heading):
        return False
    return _thin_out(values, rows)


def _counts_up(values: np.ndarray) -> bool:
    """Whether they run from 0 or 1 with hardly a gap, as the codes of classes usually do."""
    return bool(values[0] in (0, 1) and np.ptp(values) < 1.05 * len(values))


def _have_rare_ends(rows: np.ndarray) -> bool:
    """Whether they are commonest in the middle and rare at both ends, as measurements are."""
    low, middle, high = (part.mean() for part in np.array_split(rows, 3))
    return bool(max(low, high) < middle / 2 and _has_one_peak(rows))


def _has_one_peak(rows: np.ndarray) -> bool:
    away_from_peak = np.where(np.arange(len(rows) - 1) < rows.argmax(), -1, 1)
    standard_errors = np.sqrt(rows[1:] + rows[:-1])
    return bool((away_from_peak * np.diff(rows) <= 3 * standard_errors).all())


def _thin_out(values: np.ndarray, rows: np.ndarray) -> bool:
    """Counts have no upper limit, so they rise to one peak and then thin out to a few rows.

    A rating's scale has an end, and the codes of classes are common or rare in no particular order.
    """
    is_open_ended = len(values) > 3 and (values[0] == 0 or values[-1] > 10)
    are_consecutive = np.median(np.diff(values)) == 1
    has_one_peak = _has_one_peak(rows)
    ends_rare = rows[-1] <= min(max(3, rows.sum() / 100), rows.max() / 15)
    # Several common values and then one rare value are probably classes.
    falls_gradually = rows[-2] <= rows.max() / 2
    return bool(
        is_open_ended and are_consecutive and has_one_peak and ends_rare and falls_gradually
    )
