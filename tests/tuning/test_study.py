"""A search reports honestly, replaces only its own files, and carries on older studies."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, blobs, notices, press_ctrl_c, quick, same_weights

import densefit
from densefit import DensefitError, LogRange, Range

QUICK = {"epochs": 2, "hidden": (4,), "folds": 1, "backend": "numpy", "threads": 1, "report": False}
FIXTURES = ROOT / "tests/fixtures"


def search(trials=2, **options):
    return densefit.search(*blobs(), trials=trials, out="run", **QUICK | options)


def contents():
    return {path.name: path.read_bytes() for path in Path("run").iterdir()}


@pytest.mark.parametrize("split", ["holdout", "folds", "groups", "validation data"])
def test_the_reported_rows_have_no_say_in_the_trials(split):
    """So the winner cannot fit their noise. With other inputs in them, no trial changes."""
    inputs, labels = blobs(200)
    groups = np.arange(200) // 4 if split == "groups" else None

    def run(inputs):
        apart = split == "validation data"
        return densefit.search(
            *((inputs[:150], labels[:150]) if apart else (inputs, labels)),
            validation_data=(inputs[150:], labels[150:]) if apart else None,
            groups=groups,
            space={"learning_rate": LogRange(1e-3, 0.1)},
            trials=3,
            **QUICK | {"folds": 3 if split in ("folds", "groups") else 1, "members": ()},
        )

    first = run(inputs)
    reported = first.model.validation_result.rows.index + 150 * (split == "validation data")
    assert len(first.model.evaluations["validation"]) == len(reported) >= 18
    if groups is not None:
        assert np.isin(groups, groups[reported]).sum() == len(reported)
    inputs[reported] = np.random.default_rng(1).normal(size=(len(reported), 4))
    second = run(inputs)
    assert [trial.loss for trial in second.trials] == [trial.loss for trial in first.trials]
    assert second.model.metrics["validation"]["loss"] > first.model.metrics["validation"]["loss"]


def test_rows_in_time_are_searched_on_the_past_and_reported_on_the_latest():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"day": np.arange(600), "x": random.normal(size=600)})
    frame["y"] = frame["x"] + random.normal(size=600).cumsum()
    settings = QUICK | {"target": "y", "time_column": "day"}
    first = densefit.search(frame, trials=2, **settings)
    start, *later = sorted(first.model.validation_result.rows.index)
    assert start > 400
    assert later == list(range(start + 1, 600))
    frame.loc[start:, "y"] += 50
    second = densefit.search(frame, trials=2, **settings)
    assert [trial.loss for trial in second.trials] == [trial.loss for trial in first.trials]
    # The reserved rows get the answers that `train` gives them.
    trained = densefit.train(frame, **settings | second.best.settings)
    is_reserved = trained.validation_result.rows.index >= start
    np.testing.assert_allclose(
        second.model.evaluations["validation"].scored.bounds,
        np.array(trained.evaluations["validation"].scored.bounds)[:, is_reserved],
    )


def test_on_noise_the_winner_is_reported_at_chance():
    ranked, reported = [], []
    for seed in range(12):
        random = np.random.default_rng(seed)
        result = densefit.search(
            random.normal(size=(160, 5)),
            random.permutation(160) % 2,
            space={"seed": Range(0, 10**6)},
            trials=12,
            sampler="random",
            prune=False,
            recipe="plain",
            validation=0.2,
            **QUICK,
        )
        ranked.append(result.best.score)
        reported.append(result.model.metrics["validation"]["accuracy"])
    # The standard error of the mean is 0.026.
    assert np.mean(reported) == pytest.approx(0.5, abs=0.055)
    assert np.mean(ranked) > 0.58


def test_the_winner_is_the_model_that_train_gives_for_its_settings():
    result = search(folds=3)
    assert same_weights(result.model, densefit.train(*blobs(), config="run/config.toml"))
    assert len(pd.read_csv("run/out_of_fold.csv")) == len(result.model.evaluations["validation"])


@pytest.mark.parametrize("run", [densefit.train, densefit.curve])
def test_another_run_needs_overwrite_and_then_leaves_no_study(run):
    search()
    before, study = contents(), Path("run/study.json").read_bytes()
    with pytest.raises(DensefitError, match="--overwrite"):
        run(*blobs(), out="run", **QUICK)
    assert contents() == before
    run(*blobs(), out="run", overwrite=True, seed=1, **QUICK)
    assert not {"study.json", "search.csv"} & contents().keys()

    Path("run/study.json").write_bytes(study)
    before = contents()
    with pytest.raises(DensefitError, match=r"model\.safetensors is not what the search"):
        search()
    assert contents() == before


def test_a_search_spares_a_file_that_the_user_changed_and_carries_on_once_it_is_moved():
    first = search()
    Path("run/config.toml").write_text("# My notes.")
    with pytest.raises(DensefitError, match=r"config\.toml is not what the search"):
        search(3)
    Path("run/config.toml").rename("run/mine.toml")
    assert search(3).trials[:2] == first.trials


def test_a_stopped_run_and_the_study_that_it_was_to_replace_both_stay():
    search()
    with pytest.raises(KeyboardInterrupt):
        quick(*blobs(), out="run", overwrite=True, report=False, callbacks=press_ctrl_c(1))
    with pytest.raises(DensefitError, match="unfinished run"):
        search()
    assert {"study.json", "checkpoint.safetensors"} <= contents().keys()
    densefit.train(*blobs(), resume="run")
    assert "study.json" not in contents()


@pytest.mark.parametrize("step", ["fit_with_progress", "write_section"])
def test_a_search_that_was_told_to_overwrite_carries_on_without_being_told_again(step, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    quick(*blobs(), out="run", report=False)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(f"densefit.runs.tuning.search.{step}", stop)
        search(overwrite=True)
    assert same_weights(search().model, densefit.load("run"))


@pytest.mark.parametrize("out", ["runs/data-search-000000", True])
@pytest.mark.parametrize("version", [1, 2])
def test_an_older_study_carries_on_whatever_its_fingerprint(version, out):
    fixtures = FIXTURES / f"format-{version}"
    folder = Path(shutil.copytree(fixtures / "study", "runs/data-search-000000"))
    if version == 1:
        data = pd.read_csv(fixtures / "people.csv", keep_default_na=False)
        given = {"space": {"learning_rate": LogRange(1e-3, 0.1), "hidden": [(4,), (4, 4)]}}
    else:
        data = pd.read_csv(fixtures / "orders.csv")
        given = {"space": {"dropout": Range(0, 0.5)}, "target": "late", "hidden": (4,)}
    study = json.loads((folder / "study.json").read_text())
    study["question"]["data"] = "another fingerprint"
    entries = [each["user_attr"] for each in study.get("journal", ()) if "user_attr" in each]
    records = study.get("trials") or [each["record"] for each in entries]
    records[0]["loss"], records[1]["loss"] = 2e-9, 1e-9  # No new trial can beat these.
    (folder / "study.json").write_text(json.dumps(study))
    (folder / "model.safetensors").write_bytes(b"the earlier model")

    def carry_on(data, trials):
        options = {"epochs": 2, "report": False, "out": out, "threads": 1}
        return notices(densefit.search, data, trials=trials, **given | options)

    with pytest.raises(DensefitError, match="is not what the search there wrote"):
        carry_on(data, 2)
    (folder / "search.csv").write_text("This shows that the search wrote the model.")
    result, told = carry_on(data, 2)
    assert any("ran 2 trials" in notice for notice in told)
    assert [trial.loss for trial in result.trials[:2]] == [2e-9, 1e-9]
    assert result.trials[2:] == [result.best]
    assert result.best.settings == result.trials[1].settings
    assert (folder / "earlier-model.safetensors").read_bytes() == b"the earlier model"
    assert len(pd.read_csv(folder / "search.csv")) == 3

    extended, told = carry_on(data, 5)
    assert not any("ran 2 trials" in notice for notice in told)
    assert extended.trials[:3] == result.trials
    assert extended.trials[3].settings == result.trials[0].settings
    assert json.loads((folder / "study.json").read_text())["version"] == 4
    out = folder
    with pytest.raises(DensefitError, match="other data, settings or ranges"):
        carry_on(data[5:], 6)
