import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import command, kinds, people, quick, refusal, same_weights

import densefit
from densefit import DensefitError
from densefit.support import limits


def test_missing_markers_in_a_numeric_column():
    frame = people().astype(object)
    frame.loc[:3, "height"] = ["", "?", "NA", "n/a"]
    frame.to_csv("gaps.csv", index=False)
    model = quick("gaps.csv")
    assert kinds(model)["height"] == "number"
    assert np.isnan(model.encode(frame)[:5, 0]).tolist() == [True] * 4 + [False]
    assert np.isfinite(model.predict_proba(frame)).all()


def test_ids_free_text_and_constants_are_left_out_and_ids_pass_through():
    frame = people()
    frame.insert(0, "CustomerId", np.random.default_rng(0).permutation(200) * 7 + 1000)
    frame.insert(1, "comment", [f"note {n}" for n in range(200)])
    frame.insert(2, "site", "north")
    frame.to_csv("people.csv", index=False)
    options = "--epochs", 1, "--folds", 1, "--text", "none", "--out", "run", "--no-report"
    notices = command("train", "people.csv", *options).stderr
    for line in (
        "(id): 'CustomerId'",
        "(free text): 'comment'",
        "(constant): 'site'",
        "Target: 'size' (the last",
    ):
        assert line in notices
    command("predict", "run", "people.csv", "--out", "answers.csv")
    assert pd.read_csv("answers.csv")["CustomerId"].tolist() == frame["CustomerId"].tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%a, %d %b %Y %H:%M",
    ],
)
def test_dates_in_any_spelling(spelling):
    days = pd.date_range("2023-01-01", periods=300)
    frame = pd.DataFrame({"day": days.strftime(spelling), "weekend": days.day_of_week >= 5})
    model = quick(frame, epochs=1)
    np.testing.assert_array_equal(model.encode(frame)[:, 0], np.arange(300) + 19358)


def test_dates_carry_the_day_of_the_week():
    days = pd.date_range("2023-01-01", periods=700)
    frame = pd.DataFrame({"day": days, "weekend": days.day_of_week >= 5})
    assert densefit.train(frame[:600]).evaluate(frame[600:]).accuracy > 0.95


def test_ambiguous_dates_need_the_option_which_the_model_remembers():
    frame = people(12).assign(region=[f"01/{month:02}/2024" for month in range(1, 13)])
    with pytest.raises(DensefitError, match=r"'region'.*--date-order"):
        quick(frame)
    assert np.diff(quick(frame, date_order="dmy").encode(frame)[:2, 2]) == [31]


def test_a_shuffled_index_saved_by_pandas_cannot_leak_the_class():
    people().sort_values("size", ignore_index=True).sample(frac=0.8, random_state=0).to_csv("t.csv")
    assert list(kinds(quick("t.csv"))) == ["height", "income", "region"]


def test_booleans_in_any_spelling():
    frame = people().assign(region=np.arange(200) % 2 == 0)
    model = quick(frame)
    spelled = frame.assign(region=["TRUE", "no", "Yes", "false"] * 50)
    np.testing.assert_array_equal(model.encode(spelled), model.encode(frame))


def test_options_override_what_is_inferred():
    frame = people().assign(code=["007", "012"] * 100, weight=2.0, family=np.arange(200) // 4)
    assert kinds(quick(frame, target="size"))["code"] == "category"
    model = quick(
        frame,
        target=4,
        numeric=["code"],
        categorical="height",
        ignore="income",
        weight_column="weight",
        group_column="family",
    )
    assert kinds(model) == {"height": "category", "region": "category", "code": "number"}


def test_pandas_and_polars_give_the_same_model():
    frame = people().assign(day=pd.date_range("2024-01-01", periods=200, tz="Asia/Tokyo"))
    frame["income"] = frame["income"].astype("Int64").where(frame.index % 9 > 0)
    frame["region"] = frame["region"].where(frame.index % 7 > 0).astype("category")
    assert same_weights(quick(frame, target="size"), quick(pl.from_pandas(frame), target="size"))


def test_prediction_matches_columns_by_name(people_model):
    frame, model = people(), people_model
    shuffled = frame[["region", "income", "height"]].assign(extra=1)
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(frame))
    with pytest.raises(DensefitError, match="missing: 'income'"):
        model.predict(frame.drop(columns="income"))


def test_an_unseen_category_gives_predictions_and_one_notice(monkeypatch, people_model):
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", 500)
    people_model.save("model")
    people().assign(region=["Mars", "EU"] * 100).to_csv("new.csv", index=False)
    result = command("predict", "model", "new.csv")
    assert len(result.stdout.splitlines()) == 201
    notice, _threshold, _count = result.stderr.splitlines()
    assert notice == (
        "Column 'region' has 100 cells with a category that the model does not know, "
        "such as 'Mars'. These rows have drifted from the training data, in 'region'; densefit "
        "drift shows how"
    )


@pytest.mark.parametrize(
    ("limit", "cause"),
    [("COLUMNS", "4 columns"), ("CATEGORIES", "3 categories"), ("CLASSES", "2 classes")],
)
def test_limits(monkeypatch, limit, cause):
    monkeypatch.setattr(limits, limit, limits.Limit(1, getattr(limits, limit).unit))
    people().to_csv("people.csv", index=False)
    assert f"{cause}; the limit is 1" in refusal("train", "people.csv")
