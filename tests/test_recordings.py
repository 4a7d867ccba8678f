"""Predictions, metrics, notices and exports stay as recorded. `make recordings` renews them."""

import pytest

from tools.figures import differing_lines
from tools.recordings import CASES, FOLDER, record


@pytest.mark.parametrize("name", CASES)
def test_recording(name):
    stored = (FOLDER / f"{name}.txt").read_text("utf-8").splitlines()
    assert differing_lines(stored, record(name), share=0.02, floor=0.011) == []


def test_only_small_changes_to_figures_are_tolerated():
    stored = ["loss: 1,000.5", "verdict: good", "rows: 7"]
    new = ["loss:  1,001", "verdict: poor", "rows: 9"]
    assert differing_lines(stored, new, share=0.01, floor=0) == [
        "- verdict: good",
        "+ verdict: poor",
        "- rows: 7",
        "+ rows: 9",
    ]
