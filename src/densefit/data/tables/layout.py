"""Finding where a table starts, from the first rows of a text file or a sheet.

People put titles above the header, put units below it, and leave the header out. The rules here
tell those rows from data. A cell is called a value if it is a number or a date.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from densefit.data.batches import column_names
from densefit.data.dates import looks_like_date
from densefit.data.numerals import BOOLEANS, is_known_unit, parse_numeral
from densefit.data.options import ReadOptions, Template
from densefit.data.spelling import is_missing
from densefit.support import limits
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes

Row = list[str]  # Cells as text, without spaces around them.

ROWS_TO_JUDGE = 500
_MOST_CELLS_TO_JUDGE = 50_000
_MANY_ROWS = 20
_MOST_HEADER_ROWS = 4  # Survey tools write the questions in a second row, and their ids in a third.
# What Orange writes in the two rows below its header.
_TYPES_AND_ROLES = frozenset(
    ["", "c", "d", "s", "t", "continuous", "discrete", "string", "time", "class", "meta", "ignore"]
)
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
# What survey tools write below the header: each question in full, or the word "Response".
_SURVEY_PROMPT = re.compile(r"\?|\bResponse$|(\S+ ){4}")


class Layout(NamedTuple):
    """Which rows and columns of a file hold its table."""

    names: Row  # The name of each column, or an empty string for an empty column beside the table.
    # The header as it is written, so that its repeats further down can be left out. This is empty
    # if there is no header, or if it has only numbers.
    header: Row
    start: int  # The index of the first row of data.
    notes: Notes


def find_layout(
    all_rows: list[Row], options: ReadOptions, template: Template, rows_above: int = 0
) -> Layout:
    """`rows_above` counts the empty rows of a sheet that come before `all_rows`."""
    top = options.header_row - 1 - rows_above if options.header_row else 0
    indices = [index for index, row in enumerate(all_rows) if any(row) and index >= top]
    if not indices:
        raise DensefitError("the table is empty")
    widest = max(map(len, all_rows))
    limits.COLUMNS.check(widest, "the table")
    indices = indices[: max(_MANY_ROWS, _MOST_CELLS_TO_JUDGE // widest)]
    rows = [all_rows[index] for index in indices]
    lines = [rows_above + index + 1 for index in indices]
    width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]

    first, has_header = _first_row(rows, width, options, template)
    header = rows[first]
    body = rows[first + 1 :]
    if len(header) == width - 1 and all(row[-1] for row in body[:3]):
        header = ["", *header]  # R writes no name above its row names.
    if has_header is None:
        has_header = _is_header(header, body, lines[first])
    if not has_header:
        # What looked like a title above a header may be a row of data with many gaps.
        first = next((index for index in range(first) if _may_be_data(rows[index], width)), first)
        last_used = max(_filled_places(row[:width] for row in rows[first:])) + 1
        return Layout(names_by_position(last_used, width, template), [], indices[first], Notes())

    header = header + [""] * (width - len(header))
    descriptions = [] if options.all_rows else _rows_of_units(body)
    long_names = _names_in_two_rows(header, descriptions, template)
    notes = Notes()
    for place in range(1 if long_names else 0, len(descriptions)):
        notes.warn(
            f"Left out a row of units or descriptions at line {lines[first + 1 + place]}: "
            f"{descriptions[place][:8]}; --all-rows keeps it"
        )
    names = _names_of_filled_columns(long_names or header, [header, *body])
    # A row that equals a header such as 0, 1, 2 may well be data.
    repeated = [] if all(map(_is_value, filter(None, header))) else header
    return Layout(names, repeated, indices[first + len(descriptions)] + 1, notes)


def _first_row(
    rows: list[Row], width: int, options: ReadOptions, template: Template
) -> tuple[int, bool | None]:
    """The index of the table's first row, and whether it is a header, if that is known."""
    if options.header_row:
        return 0, True
    first = _below_titles(rows, width)
    if options.header is not False:
        named = _row_with_known_names(rows, first, options, template)
        if named is not None:
            return named, True
    return first, options.header


def _filled_places(rows: Iterable[Row]) -> set[int]:
    return {place for row in rows for place, cell in enumerate(row) if cell}


def _names_of_filled_columns(headings: Row, rows: list[Row]) -> Row:
    """A unique name for each column, or an empty string for one that is empty in all rows."""
    filled = _filled_places(rows)
    places = [place for place in range(len(headings)) if place in filled]
    by_place = dict(zip(places, column_names(headings[place] for place in places)))
    return [by_place.get(place, "") for place in range(len(headings))]


def find_remarks(
    is_lone: np.ndarray, is_blank: np.ndarray, is_header: np.ndarray, first_line: int, notes: Notes
) -> np.ndarray:
    """Mark the rows of one cell that are a second table's title, or notes below the table.

    A title comes before a repeat of the header, and notes come after an empty row, at the end.
    """
    filled = np.flatnonzero(~(is_lone | is_blank))
    following = np.searchsorted(filled, np.arange(len(is_lone)))
    is_title = np.append(is_header[filled], False)[following]
    is_note = np.cumsum(is_blank & (following == len(filled))) > 0
    is_remark = is_lone & (is_title | is_note)
    if is_remark.any():
        lines = first_line + np.flatnonzero(is_remark)
        notes.warn(f"Left out titles or notes {at_lines(lines.tolist())}")
    return is_remark


def at_lines(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"at line {lines[0]}"
    return f"at lines {listing(lines)}"


def _names_in_two_rows(header: Row, below: list[Row], template: Template) -> Row:
    """The names, if the header groups the columns and the row below names each. Else empty."""
    has_groups = any(left and left == right for left, right in pairwise(header))
    if not (below and has_groups):
        return []
    pairs = zip_longest(header, below[0][: len(header)], fillvalue="")
    names = [" ".join(dict.fromkeys(filter(None, pair))) for pair in pairs]
    new_names = set(names) - set(header)
    if template.columns and new_names.isdisjoint(template.columns):
        return []  # The model was trained with the first row's names alone.
    return names


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _below_titles(rows: list[Row], width: int) -> int:
    """The index of the first row below any titles, which are mostly empty or too short."""
    most = max(map(_filled, rows))
    for index, row in enumerate(rows):
        below = rows[index + 1 :]
        if len(below) > 1 and (_is_merged_title(row) or _numbers_columns(row, *below[:2])):
            continue
        is_full = _filled(row) == most or (_filled(row) > most / 2 and len(row) >= width)
        if is_full or _heads_named_rows(row, below, width):
            return index
    return 0


def _heads_named_rows(row: Row, below: list[Row], width: int) -> bool:
    """Whether this is a header that is one name short, since R writes none above its row names."""
    has_only_names = _filled(row) == len(row) and not any(map(_is_value, row))
    if not (below and has_only_names and 1 < len(row) == width - 1):
        return False
    has_row_names = len({cells[0] for cells in below}) == len(below)
    return has_row_names and any(map(_is_value, below[0]))


def _is_merged_title(row: Row) -> bool:
    texts = set(row) - {""}
    if len(texts) != 1 or _filled(row) <= 2:
        return False
    (text,) = texts
    return len(text) > 5 and not _is_value(text)


def _numbers_columns(row: Row, below: Row, data: Row) -> bool:
    """Whether this row only counts the columns, and the one below it names them."""
    numbers = [int(cell) for cell in row if cell.isdecimal()]
    is_count = len(numbers) == _filled(row) > 2 and set(np.diff(numbers)) == {1}
    has_names = len(set(below) - {""}) == _filled(below) and not any(map(_is_value, below))
    return is_count and has_names and any(map(_is_value, data))


def _may_be_data(row: Row, width: int) -> bool:
    return len(row) >= width and (_filled(row) > 1 or any(map(_is_value, row)))


def _row_with_known_names(
    rows: list[Row], likeliest: int, options: ReadOptions, template: Template
) -> int | None:
    """The index of the row that has the model's column names, or the target that the user named."""
    known = {name.casefold() for name in template.columns or options.targets}
    for index in range(likeliest, min(likeliest + _MOST_HEADER_ROWS, len(rows))):
        matches = {cell for cell in rows[index] if cell.casefold() in known}
        # A name such as 400 could also be a cell of data, so it counts only if most cells match.
        is_mostly_known = bool(template.columns) and len(matches) > len(rows[index]) / 2
        has_word = not all(map(_is_value, matches))
        if index == likeliest and (has_word or is_mostly_known):
            return index
        # A logger writes a line about itself above the header, which can pass for one.
        recurs = any(matches.intersection(row) for row in rows[index + 1 :])
        if has_word and not recurs and (is_mostly_known or not template.columns):
            return index
    return None


def names_by_position(last_used: int, width: int, template: Template) -> Row:
    """Name the columns of a file that has no header, as they were in training if there was any."""
    inputs = [name for name in template.columns if name not in template.targets]
    if not template.columns:
        return column_names([""] * last_used)
    for names in (list(template.columns), inputs):
        if last_used <= len(names) <= width:
            return names
    raise DensefitError(
        f"no row has the model's column names, and there are {width} columns where the model "
        f"needs {len(inputs)} (or {len(template.columns)} with the target)"
    )


def _below(rows: list[Row], index: int) -> Row:
    return [row[index] for row in rows if index < len(row) and not is_missing(row[index])]


def _holds_values(cells: Row) -> bool:
    value_count = sum(count for cell, count in Counter(cells).items() if _is_value(cell))
    return value_count > 0.8 * len(cells)


def _is_header(first: Row, others: list[Row], line: int) -> bool:
    """A header has words above columns of numbers, and cells that do not recur below.

    Each cell is compared with its column. If the cells disagree, only the user can decide.
    """
    body = [row for row in others if row != first]
    words_over_values = 0
    new_words = 0  # Above other words, among which they do not recur.
    recurring_words = 0
    heads_categories = False  # Whether one of the new words stands above a few that all recur.
    values: list[tuple[str, Row]] = []  # Each with the cells below it.
    for index, cell in enumerate(first):
        if is_missing(cell):
            continue
        below = _below(body, index)
        if _is_value(cell) and not _is_date_over_numbers(cell, below):
            values.append((cell, below))
        elif cell in below:
            recurring_words += 1
        elif _holds_values(below):
            words_over_values += 1
        else:
            new_words += 1
            heads_categories |= len(set(below)) < len(below) / 4

    has_a_name = words_over_values > 0 or heads_categories
    values_are_names = _are_numbered_names([cell for cell, _ in values], is_expected=has_a_name)
    if words_over_values:
        data_cells = recurring_words if values_are_names else recurring_words + len(values)
        is_header = words_over_values + new_words > data_cells
    elif values:
        is_header = len(values) > 2 and values_are_names and not recurring_words
    else:
        is_header = new_words > recurring_words

    if not is_header:
        # A header such as `class,400,410,455` has a name, and numbers unlike those below them.
        could_be_header = has_a_name and not recurring_words
        is_in_doubt = could_be_header and all(_is_unlike(cell, below) for cell, below in values)
    elif has_a_name:
        is_in_doubt = False
    elif values:
        is_in_doubt = all(cell in below for cell, below in values)
    else:
        is_in_doubt = recurring_words > 0
    if is_in_doubt:
        raise DensefitError(
            f"line {line} could name the columns, or be a row of data; say --header or --no-header"
        )
    return is_header


def _is_date_over_numbers(cell: str, below: Row) -> bool:
    """Such a date is a name, as in a table with a column for each month."""
    return looks_like_date(cell) and _holds_values(below) and not any(map(looks_like_date, below))


def _is_unlike(cell: str, below: Row) -> bool:
    """Whether this number has a unit that none below it has, or lies outside their range."""
    numeral = parse_numeral(cell)
    others = list(filter(None, map(parse_numeral, below)))
    if not numeral or len(others) <= _MANY_ROWS:
        return False
    if all(other.unit != numeral.unit for other in others):
        return True
    numbers = [other.value for other in others]
    return not min(numbers) <= numeral.value <= max(numbers)


def _is_value(cell: str) -> bool:
    if _PLAIN_NUMBER.fullmatch(cell):  # Most cells are, and this is far quicker than parsing them.
        return True
    if cell.lower() in BOOLEANS:
        return False
    numeral = parse_numeral(cell)
    if numeral and (not numeral.unit or is_known_unit(numeral.unit)):
        return True
    return looks_like_date(cell)


def _are_numbered_names(cells: Row, is_expected: bool) -> bool:
    """Whether these values in the first row are column names, such as 0, 1, 2 or wavelengths.

    Consecutive numbers always are. Other ordered numbers, and dates, are names only if
    `is_expected`, which says that another cell of the row already looks like a name.
    """
    if cells and all(map(looks_like_date, cells)):
        return is_expected and len(cells) > 2
    steps = np.diff([numeral.value for cell in cells if (numeral := parse_numeral(cell))])
    if (steps == 1).all():
        return True
    is_monotonic = (steps > 0).all() or (steps < 0).all()
    is_even = len(steps) > 1 and np.ptp(steps) <= 0.1 * abs(steps[0])
    return bool(is_expected and is_monotonic and (is_even or len(steps) > 4))


def _rows_of_units(body: list[Row]) -> list[Row]:
    """The rows below a header that describe the columns, and are not data."""
    if _has_types_and_roles(body):
        return body[:2]
    count = 0
    while count < _MOST_HEADER_ROWS - 1 and _describes_columns(body[count:], is_further=count > 0):
        count += 1
    return body[:count]


def _has_types_and_roles(body: list[Row]) -> bool:
    """Orange writes a type for every column below the header, and below that a role for some."""
    if len(body) <= 2:
        return False
    types, roles, *data = body
    if not _TYPES_AND_ROLES.issuperset(types + roles):
        return False
    return all(types) and _filled(roles) < len(types) and types not in data


def _describes_columns(body: list[Row], is_further: bool) -> bool:
    """Whether the first row gives units or descriptions, and is not data.

    Such a row has no number, and no cell that recurs below it. It has words above columns of
    numbers, or above columns that otherwise keep to a fixed list of choices.
    `is_further` says that the row above it describes the columns too.
    """
    if len(body) < 2:
        return False
    over_values = []
    over_choices = []
    has_values = False
    for index, cell in enumerate(body[0]):
        below = _below(body[1:], index)
        if _is_value(cell) or (cell and cell in below):
            return False
        holds_values = _holds_values(below)
        has_values = has_values or holds_values
        if is_missing(cell):
            continue
        if holds_values:
            over_values.append(cell)
        elif len(below) > _MANY_ROWS and min(Counter(below).values()) > 1:
            over_choices.append(cell)
    if not has_values:
        # In a table without numbers, a real row of rare categories looks just the same. So only
        # cells that read like a survey's prompts count.
        over_choices = [cell for cell in over_choices if _SURVEY_PROMPT.search(cell)]
    if any(word[0] in "([°" or is_known_unit(word) for word in over_values):
        return True
    # One word above all columns of numbers may be a real row's mark for "not measured".
    misfits = len(over_values) if is_further else len(set(over_values))
    return misfits + len(over_choices) > 1
