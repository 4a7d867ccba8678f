"""How a text table separates and quotes its cells, and blocks of whole rows in that syntax."""

import csv
import io
import re
from collections.abc import Iterator
from typing import IO, NamedTuple, Self

from densefit.data.options import ReadOptions, Template
from densefit.data.spelling import as_text
from densefit.support import limits
from densefit.support.errors import DensefitError

_NO_DELIMITER = "\x1f"  # A character that text does not use, for a file of one column.
_RUNS = re.compile(r"""("[^"\n]*")|[ \t]+""")
_SPACED_NUMBERS = re.compile(
    r"(?:^|\s)[-.\d]+  +[-.\d]+(?:\s|$)|(?:^|\s)\d*\.\d+ -?\d*\.\d+(?:\s|$)"
)
_MARGINS = re.compile(r"^[ \t]+|[ \t]+$", re.MULTILINE)


class Syntax(NamedTuple):
    """The characters that separate and quote the cells of one file."""

    delimiter: str
    quote: str = '"'
    has_runs: bool = False  # Whether any run of spaces and tabs separates two cells.

    @classmethod
    def detect(cls, start: str, options: ReadOptions, template: Template) -> Self:
        """Find the syntax from the start of a file. CleverCSV chooses the delimiter."""
        import clevercsv

        lines = [line[:20_000].replace("\0", "") for line in start.splitlines() if line.strip()]
        # The first lines are passed over, since titles follow no syntax.
        sample = lines[min(len(lines) // 4, 10) :][:50]
        if options.delimiter == "space":
            return cls("\t", has_runs=True)
        delimiter = "\t" if options.delimiter == "tab" else options.delimiter
        if not delimiter and lines and as_text(lines[0]).strip('"') in template.columns:
            return cls(_NO_DELIMITER)
        if not delimiter:
            found = clevercsv.Detector().detect("\n".join(sample), delimiters=[",", ";", "\t", "|"])
            delimiter = found.delimiter if found else None
        if not options.delimiter and delimiter in (None, "", "\t") and _is_aligned(sample):
            return cls("\t", has_runs=True)
        return cls(delimiter or ",", _quote(sample, delimiter or ","))

    def blocks(self, file: IO[str], size: int) -> Iterator[str]:
        """Yield blocks of about `size` characters that end with a row and have standard quotes."""
        line = 1
        while text := self._read_lines(file, size):
            block, unclosed = self._standardised(text, line)
            # A block that ends inside a quoted cell takes further lines, until its row ends.
            while unclosed:
                line_of_cell = line + block.count("\n")
                unclosed += self._rest_of_cell(file, line_of_cell)
                closed, unclosed = self._standardised(unclosed, line_of_cell)
                block += closed
            line += block.count("\n")
            yield block

    def _read_lines(self, file: IO[str], size: int) -> str:
        """Read `size` characters, and on to the end of that line."""
        if not (text := file.read(size) + file.readline(limits.ROW.most + 1)):
            return ""
        limits.ROW.check(len(text) - text.rfind("\n") - 1, "a row")
        return (_with_tabs(text) if self.has_runs else text).removesuffix("\n") + "\n"

    def _rest_of_cell(self, file: IO[str], line: int) -> str:
        """Read up to the first line that is not wholly inside the quoted cell."""
        inside = re.compile(self._inside_quotes)
        lines = io.StringIO()
        while (text := self._read_lines(file, 0)) and lines.tell() <= limits.ROW.most:
            lines.write(text)
            if not inside.fullmatch(text):
                return lines.getvalue()
        raise _misplaced_quote(line)

    @property
    def _inside_quotes(self) -> str:
        """The pattern of a quoted cell's content, if that runs over several lines."""
        # Between tabs, writers often leave quotes as they come, so such a cell may not hold a tab.
        stops = self.quote
        if self.delimiter == "\t":
            stops += "\t"
        return f"(?:[^{stops}]++|{self.quote * 2})*+"

    def _standardised(self, text: str, line: int) -> tuple[str, str]:
        """Return the text with standard quotes, and apart from it any last cell that is unclosed.

        No library does this. Arrow and the csv module both drop the quotes of `"Big" one`, and let
        an unclosed quote silently swallow the rows below it. Arrow also splits ` "a, b"` in two.
        """
        if self.quote not in text:
            return text, ""
        d = re.escape(self.delimiter)
        q = self.quote
        inside = self._inside_quotes
        quoted = f"{q}{inside}{q}|{q}(?:[^{q}\n]++|{q}{q})*+{q}"
        # Each match is a run of standard cells, and the one cell that ends the run.
        cells = re.compile(
            f"(?P<standard>(?:(?:{quoted}|(?! *{q})[^{d}\n]*+)[{d}\n])*+) *"
            f"(?:(?P<padded>{quoted}) *(?=[{d}\n])"
            f"|(?P<unclosed>{q}{inside}\\Z)|(?P<bare>[^{d}\n]*))"
        )
        parts = []
        for match in cells.finditer(text):
            parts.append(match["standard"])
            if match["unclosed"]:
                return "".join(parts), match["unclosed"]
            if match["padded"]:
                parts.append(match["padded"])
            elif bare := match["bare"].strip():  # Its quotes are part of its text.
                if bare.count(q) < 2 and self.delimiter != "\t":
                    raise _misplaced_quote(line + text.count("\n", 0, match.start("bare")))
                parts.append(q + bare.replace(q, q + q) + q)
        return "".join(parts), ""


def _with_tabs(text: str) -> str:
    """Turn each run of spaces and tabs outside quotes into one tab, since Arrow cannot do so."""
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
    """The quote is a single one if most cells are inside those, or if they enclose delimiters."""
    cells = [cell.strip() for line in lines for cell in line.split(delimiter)]
    opened = sum(cell.startswith("'") for cell in cells)
    if not opened or any(cell.startswith('"') for cell in cells):
        return '"'
    is_closed = sum(cell.endswith("'") for cell in cells) >= opened
    hides = max(_widths(lines, delimiter, "'")) < max(_widths(lines, delimiter, '"'))
    return "'" if is_closed and (hides or opened > len(cells) / 2) else '"'


def _misplaced_quote(line: int) -> DensefitError:
    return DensefitError(f"a quote is out of place in line {line}: nothing closes its cell")
