import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import blobs, command, people, quick, real_data, refusal, stripes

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

    columns = [column for column in model.record.form.columns if column.kind != "text"]
    return {column.name: cells(column) for column in columns} | model.onnx_terms(frame)


@pytest.mark.parametrize("name", ["cifar-10-batches-bin", "mnist"])
def test_real_images(name):
    data = load_dataset(real_data(name))
    model = densefit.train(data.train.inputs[:3000], data.train.labels[:3000], epochs=2, shift=1)
    assert len(model.record.views) >= 5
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


def test_a_missing_extra_names_the_command(monkeypatch):
    quick(*blobs()).save("model")
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert 'pip install ".[onnx]"' in refusal("export", "model", "--out", "model.onnx")
