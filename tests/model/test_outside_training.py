"""Rows outside the training data are flagged, and their prediction intervals widen."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import ROOT, command, notices, people, predicted, quick, write
from scipy import sparse

import densefit


def flags(model, inputs):
    return model.predict_frame(inputs)["outside_training"]


def coverage_and_width(model, frame):
    lower, upper = model.predict_interval(frame).T
    return frame["y"].between(lower, upper).mean(), (upper - lower).mean()


@pytest.fixture(scope="module")
def sizes():
    return quick(people(), folds=2)


@pytest.fixture
def strangers():
    frame = people(5).drop(columns="size").set_axis(list("vwxyz"))
    frame.loc["w", "height"] = 0.9
    frame.loc["x", ["income", "region"]] = 120_000, "Mars"
    frame.loc["y", "height"] = np.nan
    return frame


def test_python_and_the_command_name_the_columns_and_count_the_rows(sizes, strangers):
    expected = ["", "height", "income;region", "", ""]
    answers, found = notices(sizes.predict_frame, strangers)
    assert answers["outside_training"].to_dict() == dict(zip("vwxyz", expected))
    assert sum("2 rows of 5 outside" in notice for notice in found) == 1
    strangers.to_csv("new.csv", index=False)
    written = predicted(sizes, "new.csv").drop(columns="row").set_axis(answers.index)
    pd.testing.assert_frame_equal(written, answers, atol=1e-5)
    result = command("predict", "predicting.safetensors", "new.csv", "new.csv", "--jsonl")
    lines = map(json.loads, result.stdout.splitlines())
    assert [line["outside_training"] for line in lines] == 2 * expected
    assert result.stderr.count("4 rows of 10 outside") == 1
    assert not notices(sizes.predict, people())[1]


def test_the_answers_come_in_the_caller_s_library(sizes, strangers):
    table = pa.Table.from_pandas(strangers, preserve_index=False)
    expected = sizes.predict_frame(strangers).to_dict("list")
    assert sizes.predict_frame(table).to_pydict() == expected
    assert sizes.predict_frame(pl.from_arrow(table)).to_dict(as_series=False) == expected
    assert sizes.predict_frame(strangers.to_dict("records")).to_dict("list") == expected
    assert list(sizes.predict_frame(strangers[:0])) == list(expected)


def test_earlier_predictions_are_replaced_with_or_without_the_column(sizes, strangers):
    sizes.save("model")
    strangers.to_csv("new.csv", index=False)
    write("a.csv", "row,label,p_large,p_small", "1,large,0.9,0.1")
    write("a.jsonl", '{"id": 1, "label": "large", "probabilities": {}}')
    for out in ("a.csv", "a.jsonl"):
        for extra in ((), ("--explain",), ()):
            assert command("predict", "model", "new.csv", "--out", out, *extra).exit_code == 0
        assert "outside_training" in Path(out).read_text()


@pytest.mark.parametrize("columns", [3, 100])
@pytest.mark.parametrize(
    "draw",
    [
        lambda random, shape: random.uniform(size=shape),
        lambda random, shape: random.normal(size=shape),
        lambda random, shape: random.lognormal(0, 1.5, shape),
        lambda random, shape: random.standard_t(2, shape),
        lambda random, shape: random.poisson(3, shape),
    ],
    ids=["uniform", "normal", "lognormal", "student", "counts"],
)
def test_rows_like_the_training_rows_are_seldom_flagged(draw, columns):
    inputs = draw(np.random.default_rng(0), (2500, columns))
    model = quick(inputs[:500], np.arange(500) % 2, epochs=1, recipe="plain")
    assert (flags(model, inputs[:500]) == "").all()
    assert (flags(model, inputs[500:]) != "").mean() < 0.05
    assert "column 1" in flags(model, 1e4 * inputs.max(axis=0, keepdims=True))[0]


def test_sparse_and_dense_rows_get_the_same_flags():
    random = np.random.default_rng(0)
    inputs = random.poisson(0.01, (600, 300)).astype(float)
    inputs[:, 0] = random.uniform(5, 6, 600)
    model = quick(sparse.csr_array(inputs[:300]), np.arange(300) % 2, epochs=1, recipe="plain")
    new = inputs[300:]
    new[0, 0], new[1, 7] = 0, 50
    found = flags(model, sparse.csr_array(new))
    assert found.tolist() == flags(model, new).tolist()
    assert found[:2].tolist() == ["column 1", "column 8"]
    assert (found != "").mean() < 0.03


def test_a_new_category_counts_only_where_training_had_a_closed_set():
    frame = people(400).assign(shop=[f"s{n}" for n in np.random.default_rng(0).zipf(1.5, 400)])
    model = quick(frame, target="size", categorical=["shop"])
    assert flags(model, frame[:1].assign(shop="new", region="new")).tolist() == ["region"]


def test_the_stored_range_ignores_tiny_weights_and_holds_nobody_s_value():
    frame = people(400)
    frame.loc[0, "income"] = 5_000_000
    model = quick(frame, sample_weight=np.where(frame.index == 0, 1e-9, 1), folds=2)
    assert flags(model, frame[:2]).tolist() == ["income", ""]
    known = model.predictor.training_range
    assert not np.isin([known.lows[1], known.highs[1]], frame["income"]).any()


def test_a_model_of_format_2_flags_by_the_ranges_that_it_has():
    folder = ROOT / "tests/fixtures/format-2"
    model, orders = (
        densefit.load(folder / "numbers.safetensors"),
        pd.read_csv(folder / "orders.csv"),
    )
    name = next(each.name for each in model.schema.columns if each.kind == "number")
    assert flags(model, orders[:1]).tolist() == [""]
    assert flags(model, orders[:1].assign(**{name: 1e9})).tolist() == [name]


@pytest.mark.parametrize(
    ("truth", "beyond"),
    [
        (lambda x: 3 * x, (-50, 120, 195, 1000)),
        (lambda x: x**2 / 30, (120, 200, 500)),
        (lambda x: (x - 50) ** 2 / 10, (-100, -20, 150)),
    ],
    ids=["straight", "convex", "u-shaped"],
)
def test_intervals_widen_with_the_distance_in_a_column_that_matters(truth, beyond):
    random = np.random.default_rng(0)

    def draw(x, idle):
        return pd.DataFrame({"x": x, "idle": idle, "y": truth(x) + random.normal(0, 3, 500)})

    inside, idle = random.uniform(0, 100, 500), random.uniform(0, 1, 500)
    model = densefit.train(draw(inside, idle), target="y")
    usual = coverage_and_width(model, draw(inside, idle))[1]
    for x in beyond:
        assert coverage_and_width(model, draw(np.full(500, x), idle))[0] > 0.9
    widths = np.ptp(model.predict_interval({"x": [110, 150, 300], "idle": [0.5] * 3}), axis=1)
    assert usual < widths[0] < widths[1] < widths[2]
    coverage, width = coverage_and_width(model, draw(inside, idle + 5))
    assert coverage > 0.85
    assert width < 3 * usual


@pytest.mark.parametrize("growth", [0, 0.3])
def test_next_year_is_covered_and_is_wide_only_after_a_trend(growth):
    days, random = np.arange(1460), np.random.default_rng(0)
    sales = 100 + growth * days + 30 * np.sin(days / 58.13) + 15 * (days % 7 > 4)
    dates = pd.date_range("2021-01-01", periods=1460).strftime("%Y-%m-%d")
    frame = pd.DataFrame({"date": dates, "y": sales + random.normal(0, 5, 1460)})
    model = densefit.train(frame[:1095], target="y")
    coverage, width = coverage_and_width(model, frame[1095:])
    assert (flags(model, frame[1095:]) == "").all()
    assert flags(model, frame[:1].assign(date="2019-01-01")).tolist() == ["date"]
    assert coverage > 0.85
    assert growth or width < 2 * 2 * 1.645 * 5


@pytest.mark.parametrize("clock", ["date", "day"])
def test_a_forecast_is_never_flagged_and_widens_only_beyond_the_validated_horizon(clock):
    days, random = np.arange(1000), np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "date": pd.date_range("2021-01-01", periods=1000),
            "day": days + 5000,
            "season": 1 + days // 250,  # It runs with the clock, and passes 2 only after training.
            "y": 0.1 * days + random.normal(0, 5, 1000),
        }
    )[[clock, "season", "y"]]
    model = quick(frame[:500], target="y", folds=2, threads=1)
    model.save("model")
    answers, said = notices(densefit.load("model").predict_frame, frame[500:750])
    assert not said
    assert (answers["outside_training"] == "").all()

    # The networks' own scores carry no widening. Each block of validation had 100 days.
    lower, upper = model.predictor.task.interval(model.scores(model.encode(frame[500:750])), 0.9)
    widening = (answers["upper"] - answers["lower"]).to_numpy() - (upper - lower)
    np.testing.assert_allclose(widening[:100], 0, atol=1e-4)
    assert 0 < widening[200] < widening[-1]

    model.export("model.onnx")
    feed = {name: model.encode(frame[500:750])[:, n] for n, name in enumerate([clock, "season"])}
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["upper"], feed)
    np.testing.assert_allclose(exported, answers["upper"], rtol=1e-4)


def test_every_interface_gives_the_same_widened_intervals():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(-1, 1, (300, 2)), columns=["a", "b"])
    frame["kind"] = random.choice(["p", "q"], 300)
    values = frame["a"] ** 2 + frame["b"] + (frame["kind"] == "p") + random.normal(0, 0.1, 300)
    estimator = densefit.DenseRegressor(epochs=30, folds=2, members=(), random_state=0).fit(
        frame, values
    )
    model, new = estimator.model_, frame[:40].assign(a=3 * frame["a"], b=2 * frame["b"])
    new.loc[0, "kind"], new.loc[1, "a"] = "r", np.nan
    expected = model.predict_interval(new)
    assert (
        np.ptp(expected, axis=1).mean() > 5 * np.ptp(model.predict_interval(frame), axis=1).mean()
    )

    new.to_csv("new.csv", index=False)
    model.export("model.onnx")
    feed = {name: new[name].to_numpy(object if name == "kind" else float) for name in new}
    exported = onnxruntime.InferenceSession("model.onnx").run(["lower", "upper"], feed)
    written = predicted(model, "new.csv")[["lower", "upper"]]
    for found in (estimator.predict_interval(new), written, np.transpose(exported)):
        np.testing.assert_allclose(found, expected, atol=1e-3)
    width = model.evaluate(new, values[:40]).summary()["width"]
    assert width == pytest.approx(np.ptp(expected, axis=1).mean())
