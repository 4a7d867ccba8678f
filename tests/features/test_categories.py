"""A category is itself, whether the model stores its name or its hash."""

import numpy as np
import pandas as pd
import pytest
from helpers import quick
from spelling_cases import SPELLINGS, UNKNOWN, spelling_cases

from densefit.data.cells import Cells, Tally
from densefit.data.options import Dialect
from densefit.features.tables.categories import Category
from densefit.support.limits import Limit


def fitted(texts, heading="thing"):
    return Category.fit(heading, Cells.from_objects(texts), Dialect(), np.arange(len(texts)))


def codes(column, texts):
    return column.encode(Cells.from_objects(texts), Tally())


def test_hashing_changes_only_how_a_category_is_displayed():
    model, asked = spelling_cases()
    named, hashed = model.schema.columns
    assert set(named.categories) == set(SPELLINGS)
    assert not hashed.categories

    def codes_by_column(texts):
        return model.encode(pd.DataFrame({"thing": texts, "user_name": texts})).T

    assert [len(set(found)) for found in codes_by_column([*SPELLINGS])] == [len(SPELLINGS)] * 2
    for text, others in SPELLINGS.items():
        assert [len(set(found)) for found in codes_by_column([text, *others])] == [1, 1]
    assert (codes_by_column(UNKNOWN) == -1).all()
    flags = model.predict_frame(asked)["outside_training"].tolist()
    assert flags == [""] * (len(asked) - len(UNKNOWN)) + ["thing;user_name"] * len(UNKNOWN)


def test_a_named_category_does_not_take_the_cells_of_a_hashed_look_alike():
    texts = [a + b for a in "abcdeABCDE" for b in "abcdeABCDE"]
    column = fitted(texts * 5 + ["aB"] * 100)
    assert len(set(codes(column, texts))) == 100


def test_new_categories_stay_new_however_many_updates_have_added_others():
    known = [f"city {n}" for n in range(3000)]
    column = fitted(known * 2)
    for update in range(15):
        added = [f"town {update} {n}" for n in range(50)]
        column = column.extended(Cells.from_objects(added * 2), np.arange(100))
        known += added
    assert len(set(codes(column, known))) >= len(known) - 1  # One may have matched by chance.
    assert (codes(column, [f"new {n}" for n in range(10_000)]) >= 0).sum() <= 10


@pytest.mark.parametrize("count", [8, 40, 300])
def test_neither_the_order_of_the_rows_nor_the_heading_changes_a_code(count):
    random = np.random.default_rng(count)
    texts = [f"kind{n:x}z" for n in random.integers(count, size=6 * count)]
    expected = fitted(texts)
    for heading in ("thing", "subject", "owner"):
        column = fitted(random.permutation(texts).tolist(), heading)
        np.testing.assert_array_equal(codes(column, texts), codes(expected, texts))
        assert column.is_closed == expected.is_closed


def test_only_recurring_values_are_stored_and_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr("densefit.support.limits.CATEGORIES", Limit(3, "categories"))
    texts = ["amazon", "uber", "ikea"] * 100 + [f"shop {n}" for n in range(2000)]
    column = fitted(texts)
    assert set(column.categories) == {"amazon", "uber", "ikea"}
    assert not column.hashed
    assert not column.is_closed


def test_rare_categories_that_no_network_uses_are_dropped_and_not_flagged():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"code": [f"c{n}z" for n in range(200)] * 3, "x": random.normal(size=600)})
    model = quick(frame, frame["x"] + random.normal(size=600), epochs=1, audit=False)
    assert not model.schema.columns[0].hashed
    assert "code" not in "".join(model.predict_frame(frame)["outside_training"])
