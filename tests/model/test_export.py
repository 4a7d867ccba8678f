import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import blobs, command, people, quick, real_data, refusal, stripes
from spelling_cases import spelling_cases

import densefit
from densefit.data.sources import load_dataset
from densefit.net import ACTIVATIONS


def assert_agrees(model, raw, feed):
    model.save("model")
    assert command("export", "model", "--out", "model.onnx").exit_code == 0
    session = onnxruntime.InferenceSession("model.onnx")
    for rows in (slice(1), slice(None)):
        labels, probabilities = session.run(
            None, {name: values[rows] for name, values in feed.items()}
        )
        np.testing.assert_allclose(probabilities, model.predict_proba(raw)[rows], atol=1e-4)
        assert labels.tolist() == model.predict(raw)[rows].tolist()


def table_feed(model, frame):
    def cells(column):
        values = frame[column.name]
        if column.kind == "date":
            return ((values - pd.Timestamp("1970")) / pd.Timedelta(days=1)).to_numpy()
        return (
            values.fillna("").to_numpy(object)
            if column.kind == "category"
            else values.to_numpy(float)
        )

    columns = [column for column in model.schema.columns if column.kind != "text"]
    return {column.name: cells(column) for column in columns} | model.onnx_terms(frame)


@pytest.mark.parametrize("name", ["cifar-10-batches-bin", "mnist"])
def test_real_images(name):
    data = load_dataset(real_data(name))
    model = densefit.train(data.train.inputs[:3000], data.train.labels[:3000], epochs=2, shift=1)
    assert len(model.predictor.views) >= 5
    assert_agrees(model, data.test.inputs[:100], {"images": data.test.inputs[:100]})


def test_titanic():
    path = real_data("tables/titanic.csv")
    model, frame = densefit.train(path, target="Survived"), pd.read_csv(path)
    assert_agrees(model, frame, table_feed(model, frame))


def test_every_kind_of_column():
    frame = people(2000).assign(
        day=pd.date_range("2020", periods=2000, freq="7h"), member=[True, False] * 1000
    )
    frame.loc[::9, "height"] = np.nan
    model = quick(frame, target="size", bins=5)
    frame.loc[:3, ["region", "height"]] = ["Mars", np.inf]
    assert_agrees(model, frame, table_feed(model, frame))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_plain_networks(activation):
    inputs, labels = blobs()
    settings = {"recipe": "plain", "activation": activation, "output": "sigmoid", "dropout": 0.1}
    assert_agrees(quick(inputs, labels == 1, **settings), inputs, {"inputs": inputs})
    images, labels = stripes()
    assert_agrees(
        quick(images[:, :7], labels / 2, **settings), images[:, :7], {"images": images[:, :7]}
    )


def onnx_predictions(model, feed):
    model.export("model.onnx")
    return onnxruntime.InferenceSession("model.onnx").run(None, feed)[0]


def test_categories_in_other_spellings():
    random = np.random.default_rng(0)
    choices = {
        "region": ["EU", "Côte d'Azur", "ab", "AB", "1", "02111", ""],
        "product": [f"Item {n}é" for n in range(100, 400)],
        "shop": [f"{n:05}" for n in range(40)],
        "aisle": [f"a{n}" for n in range(35)],
        "member": ["yes", "no"],
    }
    codes = {name: random.integers(len(each), size=3000) for name, each in choices.items()}
    frame = pd.DataFrame({name: np.array(choices[name])[each] for name, each in codes.items()})
    model = quick(frame, sum(each % 3 for each in codes.values()) + random.normal(size=3000))
    assert any(len(each.columns) == 2 for each in model.predictor.members[0].features.encodings)

    new = frame[:200].copy()
    new["region"] = [" eu ", "CÔTE D'AZUR", "ab", "Ab", "1.0", "2111", "NA", "Mars"] * 25
    new["product"] = [f" {text}  ".replace("Item", "ITEM") for text in new["product"]]
    new.loc[:30, "product"] = ["", *(f"new {n}" for n in range(30))]
    new["member"] = [" YES", "n ", "", "tRue"] * 50
    for rows in (new, new[:1]):
        feed = {name: rows[name].to_numpy(object) for name in rows}
        np.testing.assert_allclose(onnx_predictions(model, feed), model.predict(rows), atol=1e-4)


def test_other_spellings_of_named_and_hashed_categories():
    model, asked = spelling_cases()
    for rows in (asked, asked[:1]):
        feed = {name: rows[name].to_numpy(object) for name in rows}
        np.testing.assert_allclose(onnx_predictions(model, feed), model.predict(rows), atol=1e-4)


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "+05:30", "UTC"])
def test_zoned_dates_are_days_since_1970_in_utc(zone):
    moments = pd.date_range("2021-03-01", periods=3000, freq="150min", tz="UTC").tz_convert(zone)
    frame = pd.DataFrame({"when": moments})
    model = quick(frame, np.sin(moments.hour.to_numpy() / 24 * 2 * np.pi), epochs=2)
    frame.loc[0, "when"] = pd.NaT
    days = (frame["when"] - pd.Timestamp("1970", tz="UTC")) / pd.Timedelta(days=1)
    found = onnx_predictions(model, {"when": days.to_numpy()})
    np.testing.assert_allclose(found, model.predict(frame), atol=1e-3)


@pytest.mark.parametrize(("step", "meant"), [(1, "20%"), (0.25, "0.2%")])
def test_bare_numbers_in_a_column_of_percentages(step, meant):
    shares = np.arange(0, 100, step)
    model = quick(pd.DataFrame({"discount": [f"{share}%" for share in shares]}), shares + 0.5)
    bare = np.array([20.0, 0.2, 0.0, 1.0])
    expected = model.predict(pd.DataFrame({"discount": ["20%", meant, "0%", "1%"]}))
    np.testing.assert_allclose(model.predict(pd.DataFrame({"discount": bare})), expected)
    np.testing.assert_allclose(onnx_predictions(model, {"discount": bare}), expected, atol=1e-4)


def test_only_hashed_categories_need_an_operator_outside_the_standard(people_model):
    people_model.export("model.onnx")
    assert b"com.microsoft" not in Path("model.onnx").read_bytes()


def test_a_missing_extra_names_the_command(monkeypatch, blob_model):
    blob_model.save("model")
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert 'pip install "onnx>=' in refusal("export", "model", "--out", "model.onnx")
