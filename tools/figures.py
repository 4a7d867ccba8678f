"""Comparing stored output with new output, with a tolerance for the figures in it."""

import difflib
import math
import re

_FIGURE = re.compile(r"-?\d[\d,]*(?:\.\d+)?(?:e[+-]?\d+)?")


def differing_lines(stored: list[str], new: list[str], share: float, floor: float) -> list[str]:
    """The lines that only one side has, as a diff shows them.

    Two lines are the same if their words are, and if each pair of their figures differs by at most
    this `share` of the larger, or by at most `floor`.
    """
    matcher = difflib.SequenceMatcher(
        None, list(map(without_figures, stored)), list(map(without_figures, new)), False
    )
    differing = []
    for change, start, end, new_start, new_end in matcher.get_opcodes():
        before = stored[start:end]
        after = new[new_start:new_end]
        if change != "equal":
            differing += [f"- {line}" for line in before] + [f"+ {line}" for line in after]
            continue
        for old_line, new_line in zip(before, after):
            pairs = zip(_figures(old_line), _figures(new_line))
            if not all(math.isclose(a, b, rel_tol=share, abs_tol=floor) for a, b in pairs):
                differing += [f"- {old_line}", f"+ {new_line}"]
    return differing


def without_figures(line: str) -> str:
    """A table's padding and rules change with the width of its figures, so they do not count."""
    masked = _FIGURE.sub("#", line)
    return " ".join(re.sub("─+", "─", masked).split())


def _figures(line: str) -> list[float]:
    return [float(figure.replace(",", "")) for figure in _FIGURE.findall(line)]
