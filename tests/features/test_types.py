"""A column means the same in a frame, in Parquet, in JSON and in the CSV that pandas writes."""

import datetime
import decimal
import zoneinfo

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import kinds, notices, people, predicted, quick, refusal, same_weights, write

import densefit
from densefit.data.lists import parse_list
from densefit.data.sources import as_inputs

ROWS = 300


def copies(frame, *, json=True):
    frame.to_parquet("t.parquet"), frame.to_csv("t.csv", index=False)
    frame.to_json("t.jsonl", orient="records", lines=True) if json else None
    return [frame, "t.parquet", "t.csv", *["t.jsonl"] * json]


def embedded():
    vectors = np.random.default_rng(0).normal(size=(ROWS, 6)).round(4)
    return vectors, pd.DataFrame({"embedding": list(vectors), "label": vectors.sum(axis=1) > 0})


def tagged():
    random = np.random.default_rng(0)
    names, flags = np.array(["red", "it's, round", "big"]), random.random((ROWS, 3)) < 0.4
    tags = [names[row].tolist() for row in flags]
    return flags, pd.DataFrame({"tags": tags, "x": random.normal(size=ROWS), "label": flags[:, 1]})


def test_a_vector_is_as_good_as_its_numbers_in_columns():
    vectors, frame = embedded()
    expected = quick(pd.DataFrame(vectors), frame["label"])
    for data in [*copies(frame), pl.DataFrame({"embedding": vectors, "label": frame["label"]})]:
        model = quick(data)
        assert same_weights(model, expected)
    assert np.isnan(model.encode({"embedding": None})).all()
    np.testing.assert_array_equal(model.encode([{"embedding": list(vectors[0])}]), vectors[:1])
    with pytest.raises(densefit.DensefitError, match="list of 7 numbers"):
        model.predict([{"embedding": [0.0] * 7}])
    model.export("model.onnx")
    (found,) = onnxruntime.InferenceSession("model.onnx").run(
        ["probabilities"], {"embedding": vectors}
    )
    np.testing.assert_allclose(found, model.predict_proba(frame), atol=1e-5)


def test_a_list_of_strings_is_a_set_of_labels():
    flags, frame = tagged()
    frame.at[0, "tags"] = [*frame.at[0, "tags"], "only Ada has this"]
    for data in copies(frame):
        model = quick(data, audit=False)
        encoded = pd.DataFrame(model.encode(data), columns=list(kinds(model)))
        assert (encoded[["tags[red]", "tags[it's, round]", "tags[big]"]] == flags).all(axis=None)
        assert len(encoded.columns) == 4
    assert len(predicted(model, "t.parquet", "--explain")) == ROWS


def test_lists_as_the_target_are_multilabel_and_vectors_are_several_numbers():
    _, frame = tagged()
    for data in copies(frame):
        model = quick(data, target="tags")
        assert (model.task, list(model.classes)) == ("multilabel", ["big", "it's, round", "red"])
    assert same_weights(quick(frame[["x", "label"]], frame["tags"].tolist()), model)
    assert quick(embedded()[1], target="embedding").predict({"label": True}).shape == (1, 6)
    joined = frame.assign(
        tags=[" ".join(row).replace("it's, ", "") or "plain" for row in frame["tags"]]
    )
    assert any("--label-separator ' '" in each for each in notices(quick, joined, target="tags")[1])


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("[]", []),
        ("['a' 'b c']", ["a", "b c"]),
        ('{a,"b, c"}', ["a", "b, c"]),
        ('["\\u00e9", "\\""]', ["é", '"']),
        ("[ 1.   -2e-3\n nan]", ["1.", "-2e-3", "nan"]),
        ("[np.float64(0.5), np.float64(1.0)]", ["0.5", "1.0"]),
        ('{"a": 1}', None),
        ("[[1], [2]]", None),
        ("[0-10)", None),
    ],
)
def test_lists_in_text(text, items):
    assert parse_list(text) == items


def test_a_struct_is_its_fields():
    rows = people()
    nested = [
        {"body": {"height": height, "more": {"income": income}}, "region": region, "size": size}
        for height, income, region, size in rows.values
    ]
    for data in (nested, pa.Table.from_pylist(nested), *copies(pd.DataFrame(nested))[1::2]):
        model = quick(data)
        assert same_weights(model, quick(rows))
    assert list(kinds(model)) == ["body.height", "body.more.income", "region"]
    for body in (None, {}, {"height": None}):
        assert np.isnan(model.encode({"body": body, "region": "EU"})[0, :2]).all()
    assert list(kinds(quick(nested, ignore="body"))) == ["region"]


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (pd.cut(np.arange(ROWS) % 90 + 1, [0, 18, 65, 100]), "category"),
        (pd.Categorical(np.arange(ROWS) % 30), "category"),
        *((pd.period_range("2001", periods=30, freq=f).repeat(10), "date") for f in "MQW"),
        (pd.period_range("2001", periods=30, freq="Y").repeat(10), "number"),
        (pd.to_timedelta(np.arange(ROWS) % 50 * 97, "min"), "number"),
        ([decimal.Decimal(n % 70 * 57) / 100 for n in range(ROWS)], "number"),
        ([datetime.time(n % 24, 30) for n in range(ROWS)], "number"),
    ],
    ids=[
        "intervals",
        "codes",
        "months",
        "quarters",
        "weeks",
        "years",
        "durations",
        "decimals",
        "times",
    ],
)
def test_types_mean_the_same_everywhere(column, kind):
    frame = pd.DataFrame({"c": column, "x": people(ROWS)["height"], "label": people(ROWS)["size"]})
    if isinstance(frame["c"].dtype, pd.CategoricalDtype) and frame["c"].nunique() == 3:
        # Arrow cannot write a categorical of intervals to Parquet, but writes plain intervals.
        frame.astype({"c": "interval"}).to_parquet("t.parquet"), frame.to_csv("t.csv", index=False)
    else:
        copies(frame, json=False)
    model = quick(frame, audit=False)
    assert kinds(model)["c"] == kinds(quick("t.parquet", audit=False))["c"] == kind
    encoded = model.encode(frame)
    assert not np.isnan(encoded).any()
    for path in ("t.parquet", "t.csv"):
        np.testing.assert_array_equal(model.encode(path), encoded)


@pytest.mark.parametrize("pattern", ["%b %Y", "%B-%Y", "%m/%Y", "%Y-Q%q", "Q%q %Y", "%YM%m"])
def test_months_and_quarters_are_dates(pattern):
    months = pd.period_range("2015-01", periods=60, freq="M")[::3].repeat(10)
    model = quick(frame := pd.DataFrame({"c": months.strftime(pattern), "y": [0, 1] * 100}))
    days = (months.to_timestamp() - pd.Timestamp("1970")).days
    np.testing.assert_array_equal(model.encode(frame)[:, 0], days)


@pytest.mark.parametrize("pattern", ["%H.%M.%S", "%I:%M %p"])
def test_times_of_day(pattern):
    hours = pd.date_range("2004", periods=200, freq="65min")
    frame = pd.DataFrame({"at": hours.strftime(pattern), "on": hours.strftime("%d.%m.%y")})
    model = quick(frame, [0, 1] * 100, audit=False)
    assert kinds(model) == {"at": "number", "on": "date"}
    np.testing.assert_array_equal(model.encode(frame)[:, 0], 3600 * hours.hour + 60 * hours.minute)


def test_zones_need_no_system_database():
    times = pd.date_range("2024-03-01", periods=200, freq="7h", tz="Australia/Lord_Howe")
    zoneinfo.reset_tzpath([]), zoneinfo.ZoneInfo.clear_cache()
    try:
        days = quick(frame := pd.DataFrame({"at": times}), [0, 1] * 100).encode(frame)[:, 0]
    finally:
        zoneinfo.reset_tzpath()
    np.testing.assert_allclose(
        days, (times.tz_localize(None) - pd.Timestamp(0)) / pd.Timedelta(1, "D")
    )


def test_upper_and_lower_case_are_one_category_unless_asked():
    rows = people().assign(
        region=["Female", "female", "Male", "FEMALE", "Aa", "AA", "Male", "x"] * 25
    )
    model, found = notices(quick, rows, target="size")
    assert len(set(model.encode(rows)[:, 2])) == 5
    assert any("--categorical keeps them apart" in notice for notice in found)
    assert len(set(quick(rows, categorical="region").encode(rows)[:, 2])) == 7


def test_text_without_spaces():
    random = np.random.default_rng(0)
    words = ["这个", "手机", "屏幕", "电池", "快递", "包装", "今天", "朋友"]
    reviews = ["".join(random.choice(words, 9)) for _ in range(200)]
    assert kinds(quick(people().assign(region=reviews)))["region"] == "text"


def test_declared_codes_are_blanks_in_training_prediction_and_onnx():
    rows = people()
    clean = rows.assign(income=rows["income"].mask(rows.index < 40))
    clean["region"] = rows["region"].mask(rows.index > 180)
    clean["size"] = rows["size"].mask(rows.index % 10 == 0)
    coded = clean.fillna({"income": -200, "region": "unknown", "size": "unknown"})
    model = quick(coded, missing="income=-200,unknown")
    assert same_weights(model, quick(clean))
    assert model.evaluate(coded).accuracy == model.evaluate(clean).accuracy
    assert np.isnan(model.encode(write("t.csv", "height;income;region", "1,7;-200,0;EU"))[0, 1])
    model.export("model.onnx")
    inputs = {name: coded[name].to_numpy() for name in kinds(model)}
    (found,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], inputs)
    np.testing.assert_allclose(found, model.predict_proba(clean), atol=1e-5)
    assert "'wage'" in refusal("train", "t.csv", "--missing", "wage=-1")


def test_polars_own_types():
    frame = pl.DataFrame(
        {
            "enum": pl.Series(["a", None], dtype=pl.Enum(["b", "a"])),
            "wide": pl.Series([2**70, None], dtype=pl.Int128),
            "nothing": [None, None],
            "wait": [datetime.timedelta(hours=1), None],
        }
    )
    for data in (frame, frame.lazy()):
        texts = [cells.row_texts().tolist() for cells in as_inputs(data).columns.values()]
        assert texts == [["a", ""], [str(2**70), ""], ["", ""], ["3600", ""]]
