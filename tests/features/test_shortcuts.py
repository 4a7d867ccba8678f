"""One record, typed numbers and usual dates take shortcuts, which must change no value."""

import numpy as np
import pandas as pd
import pytest
from helpers import notices, quick

from densefit import DensefitError

RECORD = {"age": 40, "income": 5.5, "plan": "yearly", "user_name": "user3", "usage": [1, 2, 3]}
RECORD |= {"joined": "2024-02-01", "paid": True, "dose": 0.1}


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
            "joined": pd.date_range("2024-01-01", periods=count, freq="7h"),
            "paid": random.choice([True, False, None], count),
            "dose": random.choice([0.1, 0.7], count).astype(np.float32),
        }
    )
    labels = random.normal(size=count)
    settings = {"epochs": 1, "backend": "numpy", "audit": False, "categorical": ["dose"]}
    return {
        "no codes": quick(frame, labels, **settings),
        "a code": quick(frame, labels, missing=["age=45"], **settings),
    }


@pytest.mark.parametrize("codes", ["no codes", "a code"])
@pytest.mark.parametrize(
    "cells",
    [
        {},
        {"age": 45},
        {"age": None},
        {"age": 75},
        {"age": 99},
        {"age": 9000},
        {"income": None},
        {"income": "5.5"},
        {"plan": "weekly"},
        {"plan": " Yearly"},
        {"plan": None},
        {"paid": None},
        {"joined": pd.Timestamp("2024-02-01 13:14:15.25")},
        {"joined": pd.Timestamp("2024-02-01 13:00", tz="Asia/Tokyo")},
        {"joined": "2024-02-30"},
        {"joined": "1 Feb 2024"},
        {"joined": "1990-01-01"},
        {"joined": None},
        {"user_name": " USER3"},
        {"user_name": "stranger"},
        {"usage": [1, None, 3]},
        {"usage": [1, 2, 300]},
        {"usage": [1, "abc", 3]},
    ],
    ids=str,
)
def test_a_record_is_read_as_in_a_table(models, codes, cells):
    record = RECORD | cells
    alone, notices_alone = notices(models[codes].encode, record)
    together, notices_together = notices(models[codes].encode, [record, RECORD])
    np.testing.assert_array_equal(alone, together[:1])
    assert len(notices_alone) == len(notices_together)

    frame = pd.DataFrame([record, record]).astype({"dose": np.float32})
    row, notices_of_row = notices(models[codes].encode, frame[:1])
    np.testing.assert_array_equal(row, notices(models[codes].encode, frame)[0][:1])
    assert len(notices_of_row) == len(notices_together)


def test_a_negative_exposure_is_refused_in_one_record():
    frame = pd.DataFrame({"age": np.arange(60) % 7, "years": np.linspace(0.1, 2, 60)})
    counts = np.arange(60) % 3
    model = quick(frame, counts, exposure_column="years", epochs=1, backend="numpy", audit=False)
    with pytest.raises(DensefitError, match="0 or more"):
        model.predict({"age": 3, "years": -0.5})


@pytest.mark.parametrize("seed", range(5))
def test_typed_numbers_are_read_as_their_digits_are(models, seed):
    """They skip the parser, which is the oracle here."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame([RECORD] * 40)
    frame["age"] = random.choice([25, 45, 75, 99, -999, 9000][: seed + 2], 40)
    frame["income"] = random.choice([np.nan, 2.5, 11.25, -80.5, np.inf][: seed + 1], 40)
    as_text = frame.astype({"age": str, "income": str})
    for model in models.values():
        typed, typed_notices = notices(model.encode, frame)
        parsed, parsed_notices = notices(model.encode, as_text)
        np.testing.assert_array_equal(typed, parsed)
        assert typed_notices == parsed_notices


@pytest.mark.parametrize("stray", ["", "NA", "2023-02-29", "3 March 2024", "2024-03-03T12:00Z"])
def test_many_iso_dates_are_read_as_each_is_alone(models, stray):
    moments = pd.date_range("2024-01-01", periods=30, freq="31h 7min 1500ms")
    forms = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f"]
    texts = [moment.strftime(forms[place % 4]) for place, moment in enumerate(moments)]
    model = models["no codes"]
    place = model.schema.column_names.index("joined")
    days = model.encode([RECORD | {"joined": text} for text in [*texts, stray]])[:, place]
    expected = (pd.to_datetime(texts, format="ISO8601") - pd.Timestamp(0)) / pd.Timedelta(days=1)
    np.testing.assert_allclose(days[:-1], expected, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(days[-1], model.encode(RECORD | {"joined": stray})[0, place])


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m-%d-%Y %H:%M", "%d.%m.%Y %H:%M:%S"])
def test_many_dates_with_the_year_last_are_those_that_were_written(models, form):
    moments = pd.date_range("2023-12-20", periods=80, freq="31h 7min 3s")
    texts = moments.strftime(form).tolist()
    impossible = pd.Timestamp("2023-02-28").strftime(form).replace("28", "29")
    model = models["no codes"]
    encoded = model.encode([RECORD | {"joined": text} for text in [*texts, impossible]])
    days = encoded[:, model.schema.column_names.index("joined")]
    expected = (pd.to_datetime(texts, format=form) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    np.testing.assert_allclose(days, [*expected, np.nan], rtol=0, atol=1e-9)


@pytest.mark.parametrize("form", ["USD {}", "US${}", "kr. {}", "R {}", "Rs{}"])
def test_many_amounts_of_money_do_not_pass_for_ids(models, form):
    ages = np.linspace(20, 40, 321)
    rows = [RECORD | {"age": form.format(f"{age:.4f}")} for age in ages]
    np.testing.assert_allclose(models["no codes"].encode(rows)[:, 0], ages)


@pytest.mark.parametrize("rows", [3, 3000])
def test_a_wide_frame_and_a_long_matrix_keep_each_cell_in_its_place(rows):
    matrix = np.random.default_rng(0).integers(50, size=(3000, 70)).astype(float)
    frame = pd.DataFrame(matrix).astype(dict.fromkeys(range(0, 70, 2), np.int32))
    settings = {"steps": 1, "epochs": None, "backend": "numpy", "audit": False}
    of_frame = quick(frame[:200], np.arange(200) % 2, **settings)
    np.testing.assert_array_equal(of_frame.encode(frame[:rows]), matrix[:rows])
    of_matrix = quick(matrix[:200], np.arange(200) % 2, **settings)
    matrix[0, 4] = -900
    matrix[rows - 1, 9] = 900
    _, (notice, *_) = notices(of_matrix.encode, matrix[:rows])
    assert "2 values far outside training's range, in 2 columns" in notice
