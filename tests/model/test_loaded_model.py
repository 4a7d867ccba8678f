import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, churners, command, notices, people, quick, write
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import get_scorer

import densefit

RELEASED_HEADER = (
    "step,epoch,seconds,learning_rate,training_loss,validation_loss,validation_accuracy,"
    "gradient_norm,gradient_norm_1,gradient_norm_2"
)


def test_one_row_in_any_form_gets_the_answer_and_the_notices_that_it_gets_among_others():
    frame = churners(600).assign(
        share=lambda rows: [f"{n}%" for n in rows["months"]],
        is_new=lambda rows: rows["months"] < 9,
    )
    frame.loc[::7, "shoe"] = np.nan
    usual = densefit.train(frame.drop(columns="share"), target="left")
    random = np.random.default_rng(0)
    oddities = [None, np.nan, True, 1, 3.5, "7", -999, 10**30, "YES", " monthly", "Monthly", "new"]
    for model in (usual, quick(frame, target="left")):
        for trial, row in enumerate(frame[:80].to_dict("records")):
            if trial % 2:
                row[random.choice(list(row))] = oddities[random.integers(len(oddities))]
            expected, said = notices(model.predict_proba, {key: [row[key]] * 2 for key in row})
            for form in (row, [row], pd.DataFrame([row]), [row, row], pd.DataFrame([row, row])):
                found, told = notices(model.predict_proba, form)
                np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
                assert len(told) == len(said)


def test_a_few_rows_are_read_as_they_are_in_a_long_frame(people_model):
    frame = people(60)
    frame.loc[[30, 45], ["region", "height"]] = [["Mars", 1.7], ["EU", np.nan]]
    expected = people_model.encode(frame)
    for rows in (slice(2), slice(5, 25), slice(28, 33), slice(44, 47)):
        for form in (frame[rows], frame[rows].to_dict("records")):
            np.testing.assert_array_equal(people_model.encode(form), expected[rows])


def test_a_run_folder_gives_back_the_history_and_the_metrics():
    trained = quick(churners(), out="run", report=False)
    loaded = densefit.load("run")
    assert loaded.metrics == trained.metrics
    assert set(loaded.metrics["importances"]) == {"months", "plan", "paperless", "shoe"}
    for one, other in zip(loaded.history, trained.history, strict=True):
        assert one.step == other.step
        assert one.validation_accuracy == pytest.approx(other.validation_accuracy, rel=1e-5)
    Path("run/metrics.json").write_text("{")
    assert "the model is whole" in notices(densefit.load, "run")[1][0]
    old = shutil.copytree(ROOT / "tests/fixtures/format-1/study", "old")
    shutil.copy(ROOT / "tests/fixtures/format-1/table.safetensors", "old/model.safetensors")
    write("old/history.csv", RELEASED_HEADER, "4,1,0.1,0.01,0.7,0.6,0.75,1.5,1,1.1")
    assert densefit.load(old).history[0].validation_accuracy == 0.75


def test_scikit_learn_s_tools_take_a_loaded_model():
    frame = churners().astype({"months": float})
    inputs, labels = frame.drop(columns="left"), frame["left"]
    quick(frame).save("classes")
    model = densefit.load("classes")
    assert get_scorer("roc_auc")(model, inputs, labels) == pytest.approx(
        model.evaluate(frame).roc_auc
    )
    shuffled = permutation_importance(model, inputs, labels, n_repeats=1, random_state=0)
    assert shuffled.importances_mean.argmax() == 0
    curve = partial_dependence(model, inputs, ["months"], grid_resolution=3)["average"][0]
    assert curve[0] < curve[2]
    calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(inputs, labels)
    assert calibrated.score(inputs, labels) > 0.75

    numbers, others = quick(frame, target="months", task="regression"), frame.drop(columns="months")
    assert get_scorer("r2")(numbers, others, frame["months"]) == pytest.approx(
        numbers.evaluate(frame).r2
    )


@pytest.mark.parametrize("out", ["answers.csv", "answers.jsonl"])
def test_the_memory_of_predict_does_not_grow_with_rows_times_classes(out, monkeypatch):
    monkeypatch.setattr("densefit.model.predict_files._ANSWERS_AT_ONCE", 2000)
    inputs = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 2)), columns=["a", "b"])
    labels = [f"class {row % 100}" for row in range(1200)]
    densefit.train(inputs, labels, epochs=1, recipe="plain").save("model")
    peaks = []
    for rows in (300, 1200):
        inputs[:rows].to_csv("new.csv", index=False)
        tracemalloc.start()
        assert command("predict", "model", "new.csv", "--out", out).exit_code == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 900 * 100 * 8
