"""How a text table separates and quotes its cells, and blocks of whole rows in that syntax."""

import csv
import re
from collections.abc import Iterator
from typing import IO, NamedTuple, Self

from densefit.data.options import ReadOptions, Template
from densefit.data.spelling import as_text
from densefit.support import limits
from densefit.support.errors import DensefitError

_NO_DELIMITER = "\x1f"  # For a file of one column.
_RUNS = re.compile(r"""("[^"\n]*")|[ \t]+""")
_SPACED_NUMBERS = re.compile(
    r"(?:^|\s)[-.\d]+  +[-.\d]+(?:\s|$)|(?:^|\s)\d*\.\d+ -?\d*\.\d+(?:\s|$)"
)
_MARGINS = re.compile(r"^[ \t]+|[ \t]+$", re.MULTILINE)


class Syntax(NamedTuple):
    delimiter: str
    quote: str = '"'
    has_runs: bool = False  # Any run of spaces and tabs separates, and becomes one tab.

    @classmethod
    def detect(cls, start: str, options: ReadOptions, template: Template) -> Self:
        import clevercsv

        lines = [line[:20_000].replace("\0", "") for line in start.splitlines() if line.strip()]
        # Titles, which follow no dialect, come first.
        sample = lines[min(len(lines) // 4, 10) :][:50]
        if options.delimiter == "space":
            return cls("\t", has_runs=True)
        delimiter = options.delimiter and options.delimiter.replace("tab", "\t")
        if not delimiter and lines and as_text(lines[0]).strip('"') in template.columns:
            return cls(_NO_DELIMITER)
        if not delimiter:
            found = clevercsv.Detector().detect("\n".join(sample), delimiters=[",", ";", "\t", "|"])
            delimiter = found.delimiter if found else None
        if not options.delimiter and delimiter in (None, "", "\t") and _is_aligned(sample):
            return cls("\t", has_runs=True)
        return cls(delimiter or ",", _quote(sample, delimiter or ","))

    def blocks(self, file: IO[str], size: int) -> Iterator[str]:
        """Each block ends with a row, and its quotes are as a strict parser wants them."""
        carried, line = "", 1
        while fresh := file.read(size) + file.readline(limits.ROW.most + 1):
            limits.ROW.check(len(fresh) - fresh.rfind("\n") - 1, "a row")
            fresh = _with_tabs(fresh) if self.has_runs else fresh
            block, carried = self._whole_rows(carried + fresh.removesuffix("\n") + "\n", line)
            line += block.count("\n")
            if len(carried) > limits.ROW.most:
                break
            if block:
                yield block
        if carried:
            raise _misplaced_quote(line)

    def _whole_rows(self, text: str, line: int) -> tuple[str, str]:
        """Return the rows that end within the text, and the start of one that does not."""
        if self.quote not in text:
            return text, ""
        d, q = re.escape(self.delimiter), self.quote
        quoted, ends = f"{q}(?:[^{q}]++|{q}{q})*+{q}", f"(?=[{d}\n])"
        if self.delimiter == "\t":  # Between tabs, writers often leave quotes as they come.
            quoted = "|".join(f"{q}(?:[^{q}{c}]++|{q}{q})*+{q}" for c in "\t\n")
        regular_rows = re.compile(f"(?:(?:(?:{quoted})|(?! *{q})[^{d}\n]*+)[{d}\n])*+")
        padded = re.compile(f" *({quoted}) *{ends}")
        still_open = re.compile(
            f" *{q}(?:[^{q}{d if d == re.escape(chr(9)) else ''}]++|{q}{q})*+\\Z"
        )
        bare = re.compile(f"[^{d}\n]*")
        parts, place = [], 0
        while (end := _end(regular_rows, text, place)) < len(text):
            parts.append(text[place:end])
            if match := padded.match(text, end):
                cell, place = match[1], match.end()
            else:
                place = _end(bare, text, end)
                written = text[end:place].strip()
                if written.count(q) < 2 and still_open.match(text, end) and text[place] == "\n":
                    return self._cut("".join(parts), text[end:])
                if written.count(q) < 2 and self.delimiter != "\t":
                    if still_open.match(text, end):
                        return self._cut("".join(parts), text[end:])
                    raise _misplaced_quote(line + text.count("\n", 0, end))
                cell = q + written.replace(q, q + q) + q  # Such as "Big" one.
            parts.append(cell + text[place])
            place += 1
        return "".join(parts) + text[place:], ""

    def _cut(self, done: str, rest: str) -> tuple[str, str]:
        """Move the open cell's whole row over to the rest."""
        d, q = re.escape(self.delimiter), self.quote
        cell = f"(?:{q}(?:[^{q}]++|{q}{q})*+{q}|[^{d}\n]*+)"
        end = _end(re.compile(f"(?:(?:{cell}{d})*+{cell}\n)*+"), done, 0)
        return done[:end], done[end:] + rest


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _with_tabs(text: str) -> str:
    return _RUNS.sub(lambda match: match[1] or "\t", _MARGINS.sub("", text))


def _is_aligned(lines: list[str]) -> bool:
    """Whether runs of spaces and tabs cut the lines evenly, where single tabs do not."""
    widths = _widths(_with_tabs("\n".join(lines)).split("\n"), "\t", '"')
    by_tabs = _widths(lines, "\t", '"')
    are_tabs_wrong = (
        len(by_tabs) > 1 or by_tabs == {1} or all(map(_SPACED_NUMBERS.search, lines[1:] or lines))
    )
    return len(widths) == 1 and widths != {1} and are_tabs_wrong


def _widths(lines: list[str], delimiter: str, quote: str) -> set[int]:
    return {len(next(csv.reader([line], delimiter=delimiter, quotechar=quote))) for line in lines}


def _quote(lines: list[str], delimiter: str) -> str:
    """Single quotes count if most cells have them, or if they hide delimiters."""
    cells = [cell.strip() for line in lines for cell in line.split(delimiter)]
    opened = sum(cell.startswith("'") for cell in cells)
    if not opened or any(cell.startswith('"') for cell in cells):
        return '"'
    is_closed = sum(cell.endswith("'") for cell in cells) >= opened
    hides = max(_widths(lines, delimiter, "'")) < max(_widths(lines, delimiter, '"'))
    return "'" if is_closed and (hides or opened > len(cells) / 2) else '"'


def _misplaced_quote(line: int) -> DensefitError:
    return DensefitError(f"a quote is out of place in line {line}: nothing closes its cell")
