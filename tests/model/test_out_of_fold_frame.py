"""`model.out_of_fold`: the held-out predictions, in the order of the input."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import barely, blobs, churners, loans
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import densefit
from densefit.data import sampling


def test_it_lines_up_with_the_frame_and_gives_the_reported_scores():
    frame = churners(300)
    frame.index = pd.Index(np.random.default_rng(0).integers(100, size=300))
    frame.iloc[4, -1] = None
    model = barely(frame, folds=3, steps=40)
    held = model.out_of_fold
    assert held.index.equals(frame.index)
    assert list(held) == ["fold", *model.predict_frame(frame).columns.drop("outside_training")]
    assert np.flatnonzero(held.isna().any(axis=1)).tolist() == [4]
    truth, held = frame["left"].dropna(), held.dropna()
    scores = model.metrics["validation"]
    assert scores["loss"] == pytest.approx(log_loss(truth, held[["p_gone", "p_stays"]]), rel=1e-4)
    assert scores["accuracy"] == pytest.approx(
        np.mean(truth.to_numpy() == held["label"].to_numpy())
    )


def test_numbers_have_intervals_and_the_frame_is_of_the_user_s_library():
    inputs, labels = loans(rows=300)
    model = barely(pl.from_pandas(inputs), labels, folds=3)
    held = model.out_of_fold
    assert isinstance(held, pl.DataFrame)
    assert held.columns == ["fold", "prediction", "lower", "upper"]
    expected = root_mean_squared_error(labels, held["prediction"])
    assert model.metrics["validation"]["rmse"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["007", "=1+1", "'a"])[np.arange(300) % 3],
        np.arange(300) % 2 == 0,
        np.random.default_rng(0).integers(2, size=(300, 3)),
        np.random.default_rng(0).normal(size=(300, 2)),
        np.where(np.arange(300) % 100 == 99, np.nan, np.arange(300) ** 0.5),
    ],
    ids=["texts", "booleans", "label sets", "several numbers", "missing numbers"],
)
def test_a_run_folder_gives_the_same_frame(labels):
    model = barely(blobs()[0], labels, folds=3, out="run", report=False)
    pd.testing.assert_frame_equal(densefit.load("run").out_of_fold, model.out_of_fold)


@pytest.mark.parametrize("name", ["p_id", "prediction_id", "labels"])
def test_an_id_is_not_taken_for_a_prediction(name):
    frame = churners(200).assign(**{name: [f"C{number:03}" for number in range(200)]})
    model = barely(frame, target="left", id_column=name, folds=2, out="run", report=False)
    pd.testing.assert_frame_equal(densefit.load("run").out_of_fold, model.out_of_fold)


@pytest.mark.parametrize("classes", [2, 3])
def test_it_gives_the_reported_roc_auc_if_that_is_the_metric(classes):
    random = np.random.default_rng(0)
    labels = np.arange(150) % classes
    inputs = np.eye(3)[labels] + random.normal(size=(150, 3))
    model = barely(inputs, labels, folds=3, steps=40, learning_rate=0.05, metric="roc_auc")
    chances = model.out_of_fold.filter(like="p_")
    expected = roc_auc_score(np.eye(classes)[labels], chances)
    assert model.metrics["validation"]["roc_auc"] == pytest.approx(expected)


def test_a_file_s_blank_lines_are_no_rows():
    Path("table.csv").write_text(churners(200).to_csv(index=False).replace("\n", "\n\n"))
    model = barely("table.csv", folds=2, out="run", report=False)
    assert model.out_of_fold["fold"].count() == len(model.out_of_fold) == 200
    pd.testing.assert_frame_equal(densefit.load("run").out_of_fold, model.out_of_fold)


def test_a_row_that_counts_many_cases_has_one_prediction():
    counts = pd.DataFrame({"kind": list("aabbcc"), "n": [9, 30, 25, 8, 12, 14], "y": [0, 1] * 3})
    model = barely(counts, weight_column="n", folds=3, out="run", report=False)
    assert len(model.out_of_fold) == 6
    assert set(pd.read_csv("run/out_of_fold.csv")["row"]) == {1, 2, 3, 4, 5, 6}
    pd.testing.assert_frame_equal(densefit.load("run").out_of_fold, model.out_of_fold)


def test_a_table_on_disk_has_predictions_for_its_validation_rows(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 400)
    inputs, labels = loans(rows=1500)
    model = barely(inputs, labels)
    is_held_out = model.out_of_fold["fold"].notna()
    expected = root_mean_squared_error(
        labels[is_held_out], model.out_of_fold["prediction"].dropna()
    )
    assert model.metrics["validation"]["rmse"] == pytest.approx(expected, rel=1e-5)


def test_it_is_absent_with_a_reason_from_whatever_is_shared():
    model = barely(churners(200), folds=2, out="run", report=False)
    absent = [
        densefit.load("run/model.safetensors"),
        pickle.loads(pickle.dumps(model)),
        barely(churners(200), validation_data=churners(50, seed=1)),
    ]
    for other in absent:
        with pytest.raises(AttributeError, match="no out-of-fold predictions"):
            _ = other.out_of_fold

    barely(churners(200), seed=1).save("other")
    shutil.copy("other", "run/model.safetensors")
    with pytest.raises(AttributeError, match="from another model"):
        _ = densefit.load("run").out_of_fold
