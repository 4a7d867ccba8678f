"""The held-out score is what new data will get."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, kinds, notices, quick, real_data, write_pictures

import densefit
from densefit.data.sources import load_dataset
from densefit.model.settings.config import make_config
from densefit.report.target_leakage import find_target_leakage
from densefit.training.splits.prepare import prepare


def noise(rows=400, columns=3, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, columns)).round(2)).add_prefix("x")
    return frame.assign(y=random.integers(2, size=rows))


@pytest.mark.parametrize("folds", [1, 4])
@pytest.mark.parametrize("form", ["codes", "with prices", "one-hot"])
def test_repeats_that_chance_explains_are_learnt(form, folds):
    random = np.random.default_rng(0)
    products, returned = random.integers(40, size=2000), random.permutation(40) % 2
    inputs = pd.DataFrame({"product": [f"P{n}" for n in products], "region": products % 2})
    if form == "with prices":
        inputs[["price", "mass", "age"]] = random.random((40, 3))[products]
    inputs = np.eye(40)[products] if form == "one-hot" else inputs
    assert quick(inputs, returned[products], folds=folds).metrics["validation"]["accuracy"] > 0.98


@pytest.mark.parametrize("folds", [1, 4])
@pytest.mark.parametrize("copying", ["twice", "oversampled", "whole numbers"])
def test_true_copies_stay_together(copying, folds):
    frame = noise(200, 6)
    frame = (frame * 3).round() if copying == "whole numbers" else frame
    extra = (
        frame[:8].sample(240, replace=True, random_state=0) if copying == "oversampled" else frame
    )
    for fold in quick(pd.concat([frame, extra]), folds=folds, epochs=1).validation_result.folds:
        assert not {*map(tuple, fold.train.inputs())} & {*map(tuple, fold.scored.inputs())}


def test_the_test_figure_is_for_the_rows_that_are_no_copies():
    frame = noise(200, 30)
    test = pd.concat([frame[:100], noise(40, 30, seed=1)])
    model, found = notices(quick, frame, test=test, epochs=60)
    assert model.metrics["test"]["rows"] == 40
    assert any("100 of 140 rows in the test data are copies" in notice for notice in found)
    assert (
        quick(frame, validation_data=frame[:100], epochs=60).metrics["validation"]["accuracy"] < 0.8
    )


def test_copied_pictures_give_no_score():
    images = np.random.default_rng(0).integers(256, size=(20, 8, 8), dtype=np.uint8)
    labels = np.arange(20) % 2
    write_pictures(Path("set/train"), images, labels)
    write_pictures(Path("set/test"), images[:8], labels)
    assert quick("set").metrics["test"] is None


def test_test_rows_that_repeat_by_chance_count():
    frame = pd.DataFrame({"colour": ["red", "blue", "green"] * 50, "y": [0, 1, 1] * 50})
    assert quick(frame, test=frame[:30]).metrics["test"]["rows"] == 30


@pytest.mark.parametrize(
    "recode",
    [lambda y: y, lambda y: y.map({0: "no", 1: "yes"}), lambda y: 7 - y, lambda y: y.map({1: "x"})],
)
def test_a_recoding_of_the_target_is_left_out_unless_named_or_alone(recode):
    frame = noise().assign(alive=lambda f: recode(f["y"]))
    model, found = notices(quick, frame, target="y")
    assert "alive" not in kinds(model)
    assert "Left out (a copy of the target): 'alive'; --categorical or --numeric" in found[0]
    assert "alive" in kinds(quick(frame, target="y", categorical="alive"))
    assert "alive" in kinds(quick(frame[["alive", "y"]]))


def test_a_number_in_another_unit_is_a_copy():
    frame = noise().assign(y=lambda f: f["x0"] ** 2 + f["x1"], cents=lambda f: 100 * f["y"])
    assert list(kinds(quick(frame, target="y"))) == ["x0", "x1", "x2"]


def test_the_verdict_names_a_column_filled_in_after_the_outcome():
    frame = noise()
    frame["refund"] = np.where(frame["y"], np.abs(frame["x0"]) + 5, np.nan)
    assert "'refund' alone gives the answer" in densefit.train(frame, target="y").metrics["verdict"]
    assert "alone" not in densefit.train(*blobs(classes=2)).metrics["verdict"]


def test_a_serial_number_is_an_id_by_its_heading_and_is_otherwise_named_as_a_leak():
    frame = noise().sort_values("y")
    frame.insert(0, "n", 50_000 + np.random.default_rng(0).integers(1, 9, 400).cumsum())
    assert quick(frame.rename(columns={"n": "patient_no"})).schema.id_column == "patient_no"
    assert "'n'" in quick(frame, epochs=40).metrics["verdict"]


def test_an_id_with_mixed_labels_is_an_input():
    assert "store_id" in kinds(quick(noise().assign(store_id=np.arange(400) % 9), target="y"))


def test_the_verdict_gives_the_real_cause_when_nothing_can_be_judged():
    rare = noise(100).assign(y=["b"] * 3 + ["a"] * 97)
    assert "no row of class 'b'" in quick(rare).metrics["verdict"]
    copied = pd.DataFrame(
        {"a": [0.31, 0.77] * 9, "b": [1.5, 2.5] * 9, "c": [0.1, 0.9] * 9, "y": ["p", "q"] * 9}
    )
    verdict = quick(copied, validation=0.1, audit=False, epochs=60).metrics["verdict"]
    assert "none could be held out" in verdict
    assert "--validation" not in verdict


TARGETS = {
    "LetterRecognition": "lettr",
    "titanic": "Survived",
    "penguins": "species",
    "emotions": "label_*",
    "yeast": "label_*",
}


@pytest.fixture(scope="module")
def real_tables():
    """The dataset of each real table, by its path."""
    paths = [
        *real_data("tables").glob("*.csv"),
        *real_data("suite").glob("*/*.csv.gz"),
        *real_data("suite").glob("*/*.txt"),
    ]
    datasets = {}
    for path in paths:
        config = make_config(target=TARGETS.get(path.name.split(".")[0]), folds=1)
        datasets[path] = prepare(load_dataset(path, options=config), config)
    return datasets


def test_real_tables_draw_no_false_accusation(real_tables):
    assert len(real_tables) > 25
    for path, dataset in real_tables.items():
        said = " ".join(note.text for note in dataset.notes)
        for accusation in ("copy of", "one label", "far beyond"):
            assert accusation not in said, (path, said)
        has_id = path.stem in ("titanic", "occupancy-train", "occupancy-later")
        assert ("(id)" in said) == has_id, (path, said)
        assert find_target_leakage(dataset) is None, path
        tasks = {"regression": "regression", "multilabel": "multilabel"}
        assert dataset.task.kind == tasks.get(path.parent.name, "classification"), path


def test_of_the_suite_only_the_series_is_split_otherwise(real_tables):
    paths = [*real_data("suite").glob("*/*.csv.gz")]
    assert len(paths) > 15
    for path in paths:
        folds = real_tables[path].reported_folds
        is_series = path.name.startswith("bike_hourly")
        expected = ("time", ("yr", "mnth")) if is_series else ("random", ())
        assert not real_tables[path].dependence.why_grouped, path
        assert (folds.kind, folds.columns) == expected, path
