"""One record takes a shortcut, which must give what the same row gets in a table."""

import numpy as np
import pandas as pd
import pytest
from helpers import notices, quick

RECORD = {"age": 40, "income": 5.5, "plan": "yearly", "user_name": "user3", "usage": [1, 2, 3]}


@pytest.fixture(scope="module")
def models():
    """Income has gaps, and the names of users are hashed. To one model, age 45 is missing."""
    random = np.random.default_rng(0)
    count = 200
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 70, count),
            "income": np.where(random.random(count) < 0.1, np.nan, random.uniform(1, 9, count)),
            "plan": random.choice(["monthly", "yearly"], count),
            "user_name": [f"user{number}" for number in random.integers(6, size=count)],
            "usage": random.uniform(0, 5, (count, 3)).tolist(),
        }
    )
    labels = random.normal(size=count)
    return {
        "no codes": quick(frame, labels, epochs=1, backend="numpy", audit=False),
        "a code": quick(frame, labels, epochs=1, backend="numpy", audit=False, missing=["age=45"]),
    }


@pytest.mark.parametrize("codes", ["no codes", "a code"])
@pytest.mark.parametrize(
    "cells",
    [
        {},
        {"age": 45},
        {"age": None},
        {"age": 9000},
        {"income": None},
        {"income": "5.5"},
        {"plan": "weekly"},
        {"user_name": " USER3"},
        {"user_name": "stranger"},
        {"usage": [1, None, 3]},
        {"usage": [1, 2, 300]},
    ],
    ids=str,
)
def test_a_record_is_read_as_in_a_table(models, codes, cells):
    record = RECORD | cells
    alone, notices_alone = notices(models[codes].encode, record)
    together, notices_together = notices(models[codes].encode, [record, RECORD])
    np.testing.assert_array_equal(alone, together[:1])
    assert len(notices_alone) == len(notices_together)
