"""A model's file alone gives back its config, its scores and its importances."""

import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, blobs, churners, quick, stripes
from msgspec.structs import replace
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import permutation_importance

import densefit
from densefit.training import importances

SMALL = {"epochs": 8, "hidden": (16,), "folds": 1}


def reloaded(model):
    model.save("model.safetensors")
    return densefit.load("model.safetensors")


@pytest.mark.parametrize("origin", ["train", "folder", "update", "search", "estimator"])
def test_a_loaded_model_is_like_the_fresh_one(origin):
    frame, new = churners(600), churners(300, seed=1)
    if origin == "search":
        model = densefit.search(frame, space={"dropout": [0, 0.1]}, trials=2, **SMALL).model
    elif origin == "estimator":
        fitted = densefit.DenseClassifier(backend="numpy", random_state=0, **SMALL)
        model = fitted.fit(frame.drop(columns="left"), frame["left"]).model_
    else:
        out = "run" if origin == "folder" else None
        model = quick(frame, test=new, class_weight={"gone": 2}, out=out, report=False)
        model = reloaded(model).update(new) if origin == "update" else model
    loaded = densefit.load("run/model.safetensors") if origin == "folder" else reloaded(model)
    for each in (loaded, reloaded(loaded)):
        assert each.config == model.config
        assert each.metrics["validation"]["roc_auc"] > 0.6
        assert each.metrics == {name: model.metrics[name] for name in each.metrics}
        assert each.metrics.get("test") == model.metrics.get("test")
        assert list(each.importances.items()) == list(model.importances.items())
        assert each.feature_names_in_[each.feature_importances_.argmax()] == "months"
        assert repr(each) == repr(model)


def test_importances_are_scikit_learn_s_on_the_held_out_rows():
    frame, held = churners(3000), churners(2000, seed=1)
    model = quick(frame, validation_data=held, epochs=20)
    inputs, labels = held.drop(columns="left"), held["left"]
    expected = permutation_importance(
        model, inputs, labels, scoring="neg_log_loss", random_state=0
    ).importances_mean
    assert [model.importances[name] for name in inputs] == pytest.approx(expected, abs=0.02)
    assert model.feature_importances_ == pytest.approx(expected / expected.sum(), abs=0.05)


def test_importances_line_up_with_the_user_s_columns_and_count_text():
    frame = churners(600)
    labels = frame.pop("left")
    frame.insert(0, "constant", 1)
    frame["vector"] = list(np.random.default_rng(0).normal(size=(600, 3)))
    frame["note"] = [f"the visit number {n} was {left} indeed" for n, left in enumerate(labels)]
    model = reloaded(quick(frame, labels, text=["note"], audit=False))
    shares = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    assert list(shares) == list(frame)
    assert (shares["constant"], max(shares, key=shares.get)) == (0, "note")
    assert sum(shares.values()) == pytest.approx(1)


def test_an_estimator_selects_features():
    inputs = np.random.default_rng(0).normal(size=(400, 5))
    regressor = densefit.DenseRegressor(
        hidden=(), epochs=60, folds=1, backend="numpy", random_state=0
    )
    selector = SelectFromModel(regressor).fit(inputs, inputs[:, 1] - inputs[:, 3])
    assert selector.get_support(indices=True).tolist() == [1, 3]
    assert not hasattr(regressor.partial_fit(inputs, inputs[:, 0]), "feature_importances_")


def test_training_does_not_wait_for_importances_and_a_pickle_has_no_rows(monkeypatch):
    inputs, labels = blobs()
    with monkeypatch.context() as patch:
        patch.setattr(importances, "permutation_importance", None)
        model = quick(inputs, labels).decided()
    pickled = pickle.dumps(model)
    assert not any(row.tobytes() in pickled for row in model.encode(inputs))
    assert pickle.loads(pickled).importances == model.importances


def test_the_file_does_not_say_where_the_data_is():
    with closing(sqlite3.connect("hidden.sqlite")) as database:
        churners(300).to_sql("secret_table", database, index=False)
    model = quick("hidden.sqlite", query="select * from secret_table", out="run", report=False)
    content = Path("run/model.safetensors").read_bytes()
    assert [word for word in (b"secret", b"hidden.", b"select") if word in content] == []
    assert densefit.load("run/model.safetensors").config == replace(model.config, query=None)
    assert densefit.load("run").config == model.config


def test_a_size_limit_has_room_for_the_summary_and_outranks_it():
    inputs, labels = blobs(600, 20, classes=20)
    loaded = reloaded(quick(inputs, labels, max_size="60kB", folds=5))
    assert Path("model.safetensors").stat().st_size <= 60_000
    assert loaded.config.max_size == "60kB"
    assert loaded.metrics["validation"]["accuracy"] > 0
    limit = Path("model.safetensors").stat().st_size - 100
    smaller = densefit.Model(loaded.predictor, replace(loaded.config, max_size=str(limit)))
    smaller.metrics, smaller.importances = loaded.metrics, loaded.importances
    assert "recall" not in reloaded(smaller).metrics["validation"]
    assert Path("model.safetensors").stat().st_size <= limit


def test_images_have_a_config_and_no_importances():
    model = reloaded(quick(*stripes(), epochs=1))
    assert model.config.hidden == (16,)
    assert "images of 12×12×3" in repr(model)
    with pytest.raises(AttributeError, match="images"):
        _ = model.feature_importances_


def test_a_released_file_says_what_it_lacks_and_its_folder_gives_the_config():
    folder = shutil.copytree(ROOT / "tests/fixtures/format-2/run", "run")
    alone = densefit.load("run/model.safetensors")
    for name in ("config", "feature_importances_"):
        with pytest.raises(AttributeError, match=r"0\.2 or earlier.*load its run folder"):
            getattr(alone, name)
    assert alone.metrics == {}
    assert "Networks" in alone._repr_html_()
    assert reloaded(densefit.load(folder)).config.target == "late"
