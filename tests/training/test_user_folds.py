"""The user's own folds, from a column or from scikit-learn's `cv`."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    blobs,
    churners,
    command,
    notices,
    press_ctrl_c,
    same_weights,
    stripes,
    write_pictures,
)
from sklearn import model_selection
from sklearn.base import clone
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    RepeatedKFold,
    TimeSeriesSplit,
)

import densefit
from densefit.data import sampling
from densefit.training.selection import Candidates

BRIEF = {"steps": 20, "hidden": (), "members": (), "backend": "numpy"}


def train(*data, **settings):
    return densefit.train(*data, **BRIEF | settings)


def with_folds(labels=(7, 0, 30), rows=240):
    frame = churners(rows)
    frame.insert(1, "part", np.resize(np.array(labels, object), rows))
    return frame.infer_objects()


def fold_numbers(pairs, rows):
    """For each row, the first of these folds that holds it out."""
    numbers = np.full(rows, np.nan)
    for number, (_, held_out) in reversed(list(enumerate(pairs))):
        numbers[held_out] = number
    return numbers


@pytest.mark.parametrize("labels", [(7, 0, 30), ("NA", "EU", "=1+1")])
def test_a_column_s_folds_keep_their_labels_and_are_no_input(labels):
    frame = with_folds(labels)
    model = train(frame, fold_column="part", ignore=["part"], out="run", report=False)
    held = model.out_of_fold
    assert held["fold"].tolist() == frame["part"].tolist()
    pd.testing.assert_frame_equal(densefit.load("run").out_of_fold, held)
    assert "part" not in model.schema.column_names
    assert len(model.predict(frame.drop(columns="part"))) == len(frame)

    by_fold = model.metrics["split"]["folds"]
    assert [scores["fold"] for scores in by_fold] == sorted(labels)
    for scores in by_fold:
        rows = frame["part"] == scores["fold"]
        truth = frame["left"][rows]
        assert scores["accuracy"] == pytest.approx(accuracy_score(truth, held["label"][rows]))
        expected = log_loss(truth, held.loc[rows, ["p_gone", "p_stays"]])
        assert scores["loss"] == pytest.approx(expected, rel=1e-4)
        assert scores["roc_auc"] == pytest.approx(roc_auc_score(truth, held["p_stays"][rows]))


def test_the_command_says_whose_folds_they_were_and_its_config_repeats_them():
    with_folds().to_csv("table.csv", index=False)
    with_folds().drop(columns="part").assign(shoe=1).to_csv("test.csv", index=False)
    brief = ["--steps", 20, "--hidden", "none", "--members", "none", "--test", "test.csv"]
    result = command("train", "table.csv", "--fold-column", "part", "--out", "run", *brief)
    assert "in your 3 folds" in result.stderr
    assert "your 3 folds, from the column" in Path("run/report.html").read_text("utf-8")
    assert pd.read_csv("run/out_of_fold.csv")["fold"].tolist() == with_folds()["part"].tolist()
    assert same_weights(densefit.load("run"), densefit.train("table.csv", config="run/config.toml"))
    assert re.search(
        r"part .*folds", command("inspect", "table.csv", "--fold-column", "part").stdout
    )


def test_a_config_takes_the_folds_that_new_data_has():
    config = train(with_folds(), fold_column="part").config
    assert len(densefit.train(with_folds(range(4)), config=config).networks) == 4


@pytest.mark.parametrize("settings", [{"folds": 2}, {"cv": 2}], ids=str)
def test_other_folds_replace_the_column_in_a_config(settings):
    config = train(with_folds(), fold_column="part").config
    with pytest.raises(densefit.DensefitError, match="from a config, give folds"):
        densefit.train(churners(240), config=config)
    model, said = notices(densefit.train, churners(240), config=config, **settings)
    assert len(model.networks) == 2
    assert "If the data has 'part', it is now an ordinary column" in said[0]


def test_minus_one_always_trains_as_in_a_predefined_split():
    frame = with_folds((-1, 4, -1, 2))
    by_column = train(frame, fold_column="part", out="run", report=False)
    by_splitter = train(frame.drop(columns="part"), cv=PredefinedSplit(frame["part"]))
    assert same_weights(by_column, by_splitter)
    for model in (by_splitter, densefit.load("run")):
        assert model.out_of_fold["fold"].fillna(-1).tolist() == frame["part"].tolist()


def test_one_fold_trains_one_network_which_can_be_refitted():
    frame = with_folds((-1, -1, 0))
    model = train(frame, fold_column="part")
    refitted = train(frame, fold_column="part", refit=True)
    assert len(model.networks) == len(refitted.networks) == 1
    assert model.metrics["validation"]["rows"] == 80
    assert not same_weights(model, refitted)


def test_only_labelled_rows_need_a_fold():
    frame = with_folds()
    frame.loc[10:12, "part"] = None
    frame.to_csv("table.csv", index=False)
    with pytest.raises(densefit.DensefitError, match="empty in 3 rows, first in row 11"):
        train("table.csv", fold_column="part")
    frame.loc[10:12, "left"] = None
    frame.to_csv("table.csv", index=False)
    held = train("table.csv", fold_column="part").out_of_fold
    np.testing.assert_array_equal(held["fold"], frame["part"])


@pytest.mark.parametrize(
    "cv",
    [
        4,
        KFold(3, shuffle=True, random_state=1),
        model_selection.StratifiedShuffleSplit(3, test_size=0.3, random_state=1),
        RepeatedKFold(n_splits=2, n_repeats=2, random_state=1),
        TimeSeriesSplit(3, gap=5, max_train_size=100),
    ],
    ids=str,
)
def test_each_network_trains_on_exactly_the_rows_that_scikit_learn_chooses(cv):
    inputs, labels = blobs(200)
    labels = np.random.default_rng(0).permutation(labels)
    pairs = list(model_selection.check_cv(cv, labels, classifier=True).split(inputs, labels))
    model = train(inputs, labels, cv=cv)
    assert len(model.networks) == len(pairs)
    np.testing.assert_array_equal(model.out_of_fold["fold"], fold_numbers(pairs, 200))
    assert model.metrics["validation"]["rows"] == sum(len(held_out) for _, held_out in pairs)
    for fold in model.validation_result.folds:
        np.testing.assert_allclose(fold.train.inputs(), inputs[pairs[fold.label][0]], rtol=1e-6)


def test_a_splitter_gets_the_groups_and_a_number_keeps_them_whole():
    inputs, labels = blobs(200)
    groups = np.random.default_rng(0).choice(list("abcdefgh"), 200)
    expected = fold_numbers(GroupKFold(3).split(inputs, labels, groups), 200)
    model, said = notices(train, inputs, labels, groups=groups, cv=GroupKFold(3))
    assert (model.out_of_fold["fold"].tolist(), said) == (expected.tolist(), [])
    by_number = train(inputs, labels, groups=groups, cv=3).out_of_fold["fold"]
    assert (by_number.groupby(groups).nunique() == 1).all()


@pytest.mark.parametrize(
    "names", [np.arange(12) * 7, list("qwertyuiopas")], ids=["numbers", "texts"]
)
@pytest.mark.parametrize("cv", [GroupKFold(3), model_selection.LeaveOneGroupOut()], ids=str)
def test_a_column_of_groups_gives_the_folds_that_scikit_learn_cuts(cv, names):
    frame = churners(240).assign(shop=np.resize(names, 240))
    frame.to_csv("table.csv", index=False)
    model = train("table.csv", target="left", group_column="shop", cv=cv, steps=2)
    expected = fold_numbers(cv.split(frame, groups=frame["shop"]), 240)
    np.testing.assert_array_equal(model.out_of_fold["fold"], expected)


def test_rows_without_a_group_are_still_held_out():
    frame = churners(240).assign(shop=np.resize([*"abcdef", None], 240))
    folds = train(frame, target="left", group_column="shop", cv=3).out_of_fold["fold"]
    assert folds.groupby(frame["shop"]).nunique().tolist() == [1] * 6
    assert folds[frame["shop"].isna()].nunique() == 3


def test_a_row_that_is_held_out_twice_does_not_calibrate_itself():
    """L-BFGS gives the same network both times, so the second fold has nothing to add."""
    pair = (np.arange(160), np.arange(160, 240))
    settings = {"optimiser": "lbfgs", "steps": None, "epochs": 50, "keep_best": False}
    settings |= {"target": "left", "initialiser": "zero", "calibrate": True}
    once = train(churners(240), cv=[pair], **settings).metrics["validation"]
    twice = train(churners(240), cv=[pair, pair], **settings).metrics["validation"]
    assert twice["loss"] == pytest.approx(once["loss"], rel=2e-3)


def test_a_row_that_is_held_out_twice_does_not_weigh_its_own_ensemble(monkeypatch):
    seen = []
    select = Candidates.select

    def recording(candidates, *arguments):
        seen.append(set(candidates.rows.index))
        return select(candidates, *arguments)

    monkeypatch.setattr(Candidates, "select", recording)
    cv = RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
    train(churners(240), target="left", cv=cv, members="shallow", hidden=(4,))
    for _, held_out in cv.split(np.arange(240)):
        assert set(range(240)) - set(held_out) in seen


def test_indices_count_the_rows_that_are_left_out():
    frame = churners(200)
    frame.loc[[0, 1, 50], "left"] = None
    weights = np.where(np.arange(200) == 120, 0, 1)
    pairs = list(KFold(3, shuffle=True, random_state=0).split(frame))
    expected = fold_numbers(pairs, 200)
    expected[[0, 1, 50, 120]] = np.nan
    held = train(frame, sample_weight=weights, cv=iter(pairs)).out_of_fold
    np.testing.assert_array_equal(held["fold"], expected)
    assert train(frame, cv=3).out_of_fold["fold"].count() == 197


def test_pictures_take_folds_and_a_damaged_one_keeps_its_place():
    images, labels = stripes(24)
    paths = sorted(write_pictures(Path("pictures"), images, labels).rglob("*.png"))
    paths[2].write_bytes(b"damaged")
    table = pd.DataFrame({"file": list(map(str, paths)), "fold": np.arange(24) % 3})
    table["label"] = [path.parent.name for path in paths]
    settings = {"skip_damaged": True, "epochs": 1, "hidden": (), "backend": "numpy"}
    by_column = densefit.train(table, fold_column="fold", **settings)
    by_splitter = densefit.train(
        paths, table["label"], cv=PredefinedSplit(table["fold"]), **settings
    )
    for model in (by_column, by_splitter):
        np.testing.assert_array_equal(
            model.out_of_fold["fold"], table["fold"].mask(table.index == 2)
        )


def test_a_large_table_is_scored_on_every_row(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 100)
    frame = with_folds()
    assert train(frame, fold_column="part").out_of_fold["fold"].tolist() == frame["part"].tolist()


def test_the_audit_warns_and_leaves_the_folds_alone():
    inputs, labels = blobs(150)
    doubled = (np.vstack([inputs, inputs]), np.tile(labels, 2))
    model, said = notices(train, *doubled, cv=KFold(2))
    assert model.out_of_fold["fold"].tolist() == [0] * 150 + [1] * 150
    assert "300 validation rows are copies" in said[0]
    _, said = notices(train, inputs, labels, groups=np.arange(150) % 5, cv=KFold(2))
    assert "150 validation rows share a group" in said[0]


def test_folds_that_ignore_time_get_a_notice_and_no_further_folds():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2020", periods=600), "x": random.normal(size=600)})
    frame["y"] = random.normal(size=600).cumsum()
    model, said = notices(train, frame, target="y", cv=KFold(3, shuffle=True, random_state=0))
    assert "Later rows, by 'day', are harder" in " ".join(said)
    assert model.metrics["split"]["others"] == {}
    _, said = notices(train, frame, target="y", cv=TimeSeriesSplit(3))
    assert "Later rows" not in " ".join(said)
    assert "No fold trains on 150 of the rows" in " ".join(said)


def test_a_fold_may_lack_a_class():
    inputs, labels = blobs(150)
    order = np.argsort(labels)
    settings = {"cv": KFold(3), "class_weight": "balanced", "out": "run"}
    model, said = notices(train, inputs[order], labels[order], **settings)
    assert "Fold 0 trains on no row of '0'" in " ".join(said)
    expected = accuracy_score(labels[order], model.out_of_fold["label"])
    assert model.metrics["validation"]["accuracy"] == pytest.approx(expected)
    assert np.isfinite(model.predict_proba(inputs)).all()


ROWS = np.arange(240)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fold_column": "part", "cv": 3}, "fold_column and cv each"),
        ({"fold_column": "part", "folds": 5}, "gives 3 folds, but folds is 5"),
        ({"fold_column": "part", "validation": 0.2}, "and validation each"),
        ({"fold_column": "part", "time_column": "months"}, "and time_column each"),
        ({"fold_column": "part", "refit": True}, "refit is for a single network"),
        ({"fold_column": "prat"}, "did you mean 'part'"),
        ({"fold_column": "same"}, "is 0 in every row"),
        ({"fold_column": "shoe"}, "more than 50 folds"),
        ({"cv": 3, "validation_data": with_folds()}, "a validation set each"),
        ({"folds": KFold(3)}, "use fold_column, or cv"),
        ({"groups": "plan"}, "give it as group_column="),
        ({"sample_weight": "months"}, "give it as weight_column="),
        ({"cv": 1}, "from 2 to 50 folds"),
        ({"cv": "five"}, "from 2 to 50 folds"),
        ({"cv": LeaveOneOut()}, "more than 50 folds"),
        ({"cv": GroupKFold(3)}, "'groups' parameter"),
        ({"cv": []}, "holds no rows out"),
        ({"cv": ROWS % 3}, "give PredefinedSplit"),
        ({"cv": [(ROWS[:200], ROWS[150:])]}, "trains on rows that it also holds out"),
        ({"cv": [(ROWS[:200], ROWS[200:] + 1)]}, "index 240 is out of bounds"),
        ({"cv": [([], ROWS)]}, "leaves 0 rows to train on"),
    ],
)
def test_what_cannot_work_is_refused(settings, cause):
    with pytest.raises(densefit.DensefitError, match=cause):
        train(with_folds().assign(same=0), target="left", **settings)


def test_indices_into_a_file_with_gaps_and_a_column_of_a_matrix_are_refused():
    lines = churners(240).to_csv(index=False).splitlines()
    Path("table.csv").write_text("\n".join([*lines[:9], "", *lines[9:]]))
    with pytest.raises(densefit.DensefitError, match="blank lines"):
        train("table.csv", cv=[(ROWS[:200], ROWS[200:])])
    with pytest.raises(densefit.DensefitError, match="needs a table"):
        train(*blobs(), fold_column="1")


def test_a_splitter_must_be_passed_again_to_resume_or_to_repeat():
    churners(240).to_csv("table.csv", index=False)
    cv = KFold(3, shuffle=True, random_state=0)
    whole = train("table.csv", cv=cv, callbacks=[lambda *_: None])
    with pytest.raises(densefit.Interrupted):
        train("table.csv", cv=cv, out="run", report=False, callbacks=press_ctrl_c(6))
    again = {"resume": "run", "callbacks": [lambda *_: None]}
    with pytest.raises(densefit.DensefitError, match="pass them again as cv="):
        densefit.train(**again)
    with pytest.raises(densefit.DensefitError, match="its folds have changed"):
        densefit.train(cv=KFold(3), **again)
    assert densefit.train(cv=cv, **again).provenance == whole.provenance

    with pytest.raises(densefit.DensefitError, match="pass them again as cv="):
        densefit.train("table.csv", config="run/config.toml")
    assert same_weights(densefit.train("table.csv", config="run/config.toml", cv=cv), whole)
    assert len(densefit.train("table.csv", config="run/config.toml", folds=2).networks) == 2
    assert len(densefit.train("table.csv", config="run/config.toml", cv=4).networks) == 4


def test_a_resumed_run_takes_no_other_folds():
    with pytest.raises(densefit.Interrupted):
        train(churners(240), folds=2, out="run", report=False, callbacks=press_ctrl_c(3))
    with pytest.raises(densefit.DensefitError, match="keeps its own folds"):
        densefit.train(churners(240), resume="run", cv=4, callbacks=[lambda *_: None])


def test_a_timed_run_trains_every_fold_and_can_be_repeated():
    frame = with_folds(range(8))
    model = densefit.train(frame, fold_column="part", time=0.3, backend="numpy")
    assert model.out_of_fold["fold"].tolist() == frame["part"].tolist()
    assert same_weights(densefit.train(frame, config=model.config), model)


def test_passing_the_same_folds_again_keeps_the_config_s_length():
    frame = churners(240)
    model = densefit.train(frame, cv=KFold(2), time=0.1, backend="numpy")
    again = densefit.train(frame, config=model.config, cv=KFold(2))
    assert again.config.stages == model.config.stages
    assert same_weights(again, model)


def test_a_search_and_a_curve_use_the_same_folds():
    frame = with_folds()
    settings = {"fold_column": "part", "threads": 1, **BRIEF}
    found, said = notices(densefit.search, frame, space={"l2": [0, 1]}, trials=2, **settings)
    assert found.best.loss == pytest.approx(found.model.metrics["validation"]["loss"])
    assert "flatter" in " ".join(said)
    curve = densefit.curve(frame, points=2, **settings)
    for model in (found.model, curve.model):
        assert model.out_of_fold["fold"].tolist() == frame["part"].tolist()


def test_a_search_of_refit_says_why_several_folds_cannot_have_it():
    with pytest.raises(densefit.DensefitError, match="refit is for a single network"):
        densefit.search(churners(240), space={"refit": [True]}, trials=1, cv=2, **BRIEF)


def test_an_estimator_takes_folds_and_still_clones_and_pickles():
    frame = with_folds()
    labels = frame.pop("left")
    inputs = frame.drop(columns="part")
    cv = PredefinedSplit(frame["part"])
    by_cv = clone(densefit.DenseClassifier(cv=cv, random_state=0, **BRIEF)).fit(inputs, labels)
    by_column = densefit.DenseClassifier(fold_column="part", random_state=0, **BRIEF)
    by_column.fit(frame, labels)
    assert by_cv.model_.out_of_fold["fold"].tolist() == frame["part"].tolist()
    restored = pickle.loads(pickle.dumps(by_column))
    np.testing.assert_array_equal(restored.predict_proba(inputs), by_cv.predict_proba(inputs))
    stepwise = clone(by_column).partial_fit(frame, labels, classes=["gone", "stays"])
    assert "part" not in stepwise.model_.schema.column_names
