"""From the rows of a text file or a sheet to tables: titles, the header and empty rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from densefit.data.cells import as_text, choose_decimal, is_missing, looks_like_date, parse_number
from densefit.data.options import ReadOptions, Template
from densefit.data.table import Table, column_names, map_cells
from densefit.support import limits
from densefit.support.errors import DensefitError

Row = list[str]
NumberedRow = tuple[int, Row]

CELLS_PER_CHUNK = 200_000


def tables_from_rows(
    rows: Iterable[NumberedRow], delimiter: str, options: ReadOptions, template: Template
) -> Iterator[Table]:
    """Yield the table in chunks. The first chunk decides its layout."""
    filled = (row for row in rows if any(map(str.strip, row[1])))
    head = list(islice(filled, 1))
    if not head:
        raise DensefitError("the table is empty")
    head += islice(filled, 10)
    widest = max(len(row) for _, row in head)
    limits.COLUMNS.check(widest, "the table")
    chunk_rows = max(20, CELLS_PER_CHUNK // widest)
    head += islice(filled, chunk_rows)

    names, header, start = _layout([row for _, row in head[:500]], options, template)
    decimal = options.decimal or choose_decimal(
        {cell.strip() for _, row in head[start:] for cell in row}, delimiter
    )
    needed = max(position for position, name in enumerate(names, start=1) if name)
    # Files that were joined end to end repeat their header.
    body = (row for row in chain(head[start:], filled) if row[1] != header)
    while chunk := [_checked(*row, needed, len(names)) for row in islice(body, chunk_rows)]:
        columns = zip(names, zip(*chunk))
        texts = {name: map_cells(as_text, cells, object) for name, cells in columns if name}
        yield Table(texts, decimal)


def _layout(rows: list[Row], options: ReadOptions, template: Template) -> tuple[Row, Row, int]:
    """Return the columns' names (blank for margins), the header row, and where data starts."""
    width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]
    texts = [[as_text(cell) for cell in row] for row in rows]
    counts = [sum(map(bool, row)) for row in texts]
    # Titles come first. They are mostly empty, or end before the table's rows do.
    most = max(counts)
    start = next(
        i for i, n in enumerate(counts) if n == most or (n > most / 2 and len(rows[i]) >= width)
    )
    has_header = options.header
    if has_header is None:
        known = set(template.columns) & set(texts[start])
        has_header = bool(known) or _is_header(texts[start], texts[start + 1 :])
    if not has_header:
        start = next(
            i for i, n in enumerate(counts) if i == start or (n > 1 and len(rows[i]) >= width)
        )
        return _names_by_position(width, texts[start:], template), [], start

    header = texts[start] + [""] * (width - len(texts[start]))
    used = {place for row in texts[start:] for place, cell in enumerate(row) if cell}
    places = [place for place in range(len(header)) if place in used]
    names = dict(zip(places, column_names(header[place] for place in places)))
    return [names.get(place, "") for place in range(len(header))], rows[start], start + 1


def _names_by_position(width: int, rows: list[Row], template: Template) -> Row:
    inputs = [name for name in template.columns if name != template.target]
    last_used = max(place for row in rows for place, cell in enumerate(row[:width], 1) if cell)
    if not template.columns:
        return column_names([""] * last_used)
    for names in (list(template.columns), inputs):
        if last_used <= len(names) <= width:
            return names
    raise DensefitError(
        f"no row has the model's column names, and there are {width} columns where the model "
        f"needs {len(inputs)} (or {len(template.columns)} with the target)"
    )


def _is_header(first: Row, others: list[Row]) -> bool:
    """A header has words above columns of numbers, and cells that do not recur below."""
    body = [row for row in others if row != first]
    words_over_values = recurring = new_words = 0
    values = []
    for place, cell in enumerate(first):
        if is_missing(cell):
            continue
        below = [row[place] for row in body if place < len(row) and not is_missing(row[place])]
        if _is_value(cell):
            values.append(cell)
        elif cell in below:
            recurring += 1
        elif below and sum(map(_is_value, below)) > 0.8 * len(below):
            words_over_values += 1
        else:
            new_words += 1
    if words_over_values:
        return words_over_values + new_words > recurring + (0 if _count_up(values) else len(values))
    if values:
        return len(values) > 2 and _count_up(values) and not recurring
    return new_words > recurring


def _is_value(cell: str) -> bool:
    numbers = (parse_number(cell, decimal) for decimal in ("point", "comma"))
    return any(number is not None for number in numbers) or looks_like_date(cell)


def _count_up(cells: Row) -> bool:
    """Whether these are names such as 0, 1, 2 or 2023, 2024."""
    return all(map(str.isdecimal, cells)) and len({int(c) - i for i, c in enumerate(cells)}) <= 1


def _checked(line: int, row: Row, needed: int, width: int) -> Row:
    if len(row) != needed and (len(row) < needed or any(map(str.strip, row[needed:]))):
        raise DensefitError(
            f"line {line} has {len(row)} cells where {width} are expected; it may be cut short, "
            "have a stray quote or delimiter, or need --delimiter"
        )
    return row
