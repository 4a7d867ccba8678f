"""`Encoded` behaves alike, whichever way its rows are stored."""

import numpy as np
import pandas as pd
import pytest
from helpers import quick
from scipy.sparse import csr_array

from densefit.features.encoded import BLANK_TEXT, Encoded

CELLS = np.random.default_rng(0).integers(2, size=(40, 4)).astype(np.float64)
CHOSEN = np.array([7, 3, 3, 21])


@pytest.mark.parametrize("store", [np.array, csr_array])
def test_a_matrix_gives_what_numpy_indexing_gives(store):
    rows = Encoded(store(CELLS))
    assert (len(rows), rows.width) == CELLS.shape
    np.testing.assert_array_equal(rows.cells(CHOSEN), CELLS[CHOSEN])
    np.testing.assert_array_equal(rows[CHOSEN].cells(), CELLS[CHOSEN])
    np.testing.assert_array_equal(rows.column(2, CHOSEN), CELLS[CHOSEN, 2])


@pytest.mark.parametrize("first", [np.array, np.float32, csr_array])
@pytest.mark.parametrize("second", [np.array, np.uint8, csr_array])
def test_joined_rows_have_equal_hashes_exactly_if_they_are_equal(first, second):
    joined = Encoded.concatenate([Encoded(first(CELLS[:25])), Encoded(second(CELLS[25:]))])
    np.testing.assert_array_equal(joined.cells(), CELLS)
    hashes = joined.hashes()
    np.testing.assert_array_equal(hashes[:, None] == hashes, (CELLS[:, None] == CELLS).all(axis=2))


def test_a_slice_of_images_stays_in_its_memory_map(tmp_path):
    stored = np.memmap(tmp_path / "images", np.uint8, "w+", shape=(9, 4, 5, 3))
    some = Encoded(stored)[2:6]
    assert (len(some), some.width, some.dense, some.sparse) == (4, 60, None, None)
    assert np.shares_memory(some.images, stored)


def test_texts_keep_their_terms_when_rows_are_joined_or_blanked():
    random, words = np.random.default_rng(0), ["red", "green", "blue", "cat", "dog", "owl", "sat"]
    texts = [" ".join(random.choice(words, 4)) for _ in range(80)]
    frame = pd.DataFrame({"note": texts, "y": np.arange(80) % 2})
    model = quick(frame, target="y", text=["note"], epochs=1, audit=False)
    whole = model.encode(frame)
    halves = [model.encode(frame[:30]), model.encode(frame[30:])]
    expected = whole.terms(0).toarray()
    assert expected.any(axis=1).all()
    np.testing.assert_array_equal(Encoded.concatenate(halves).terms(0).toarray(), expected)
    mixed = whole.with_blank_texts().with_cells(np.array([[BLANK_TEXT], whole.cells()[5]]))
    np.testing.assert_array_equal(mixed.terms(0).toarray(), [0 * expected[5], expected[5]])
