import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, same_weights

import densefit
from densefit import DensefitError
from densefit.model.history import HistoryEntry
from densefit.training.ensemble import refit_epochs


@pytest.fixture
def noise():
    """Labels that can only be learnt by heart."""
    random = np.random.default_rng(0)
    return random.normal(size=(300, 300)), random.integers(2, size=300)


def test_the_saved_model_learns_the_validation_rows_but_is_not_scored_on_them(noise):
    inputs, labels = noise
    settings = {"dropout": 0, "keep_best": False, "epochs": 30, "folds": 1}
    first, second = (densefit.train(inputs, labels, refit=r, **settings) for r in (False, True))
    assert (
        (first.predict(inputs) == labels).mean() < 0.98 < (second.predict(inputs) == labels).mean()
    )
    assert second.metrics["validation"] == first.metrics["validation"]
    assert second.predictor.task.temperature == first.predictor.task.temperature


def test_a_curve_and_a_search_are_not_scored_on_learnt_rows(noise):
    settings = {"dropout": 0, "epochs": 30, "refit": True, "threads": 1}
    curve = densefit.curve(*noise, points=2, **settings)
    found = densefit.search(*noise, space={"hidden": [(32,), (64,)]}, trials=1, **settings)
    assert curve.points[-1].validation_score < 0.8
    assert max(found.model.metrics["validation"]["accuracy"], found.best.score) < 0.8


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 3},
        {"time": 0.2},
        {"patience": 3},
        {"validation": 0.2},
        {"recipe": "plain"},
        {"callbacks": [lambda *_: True]},
    ],
)
def test_whoever_steers_the_run_gets_no_refit(settings):
    assert not densefit.train(*blobs(), folds=1, **settings).config.refit


def test_the_config_repeats_a_refit():
    model = densefit.train(*blobs(), folds=1, out="run", report=False)
    assert model.config.refit
    assert not same_weights(model, model.first_fold_model)
    assert same_weights(model, densefit.train(*blobs(), config="run/config.toml"))
    assert not densefit.train(*blobs(), config="run/config.toml", time=0.2).config.refit


def test_ctrl_c_during_the_refit_keeps_the_first_model_and_resumes():
    def press_ctrl_c(rows, _random):
        if checks and checks[-1].epoch == 4:
            checks.clear()
            signal.raise_signal(signal.SIGINT)
        return rows

    checks, settings = [], {"epochs": 4, "refit": True, "threads": 1, "augment": press_ctrl_c}
    unbroken = densefit.train(*blobs(), **settings)
    with pytest.raises(KeyboardInterrupt):
        densefit.train(*blobs(), out="run", callbacks=[lambda c, _: checks.append(c)], **settings)
    assert same_weights(densefit.load("run"), unbroken.first_fold_model)
    assert same_weights(densefit.train(*blobs(), resume="run", augment=press_ctrl_c), unbroken)
    assert not Path("run/checkpoint.safetensors").exists()


@pytest.mark.parametrize(
    ("best", "is_trusted", "expected"), [(4, True, 6), (4, False, 12), (20, True, 24)]
)
def test_the_length_follows_the_best_check(best, is_trusted, expected):
    history = [HistoryEntry(e, e, 0, 0, 0, 1 + abs(e - best), 0, 0, ()) for e in range(1, 25)]
    assert refit_epochs(history, is_trusted) == expected


@pytest.mark.parametrize("settings", [{"time": 1}, {"validation_data": blobs(seed=1)}])
def test_a_refit_that_cannot_be_done_is_refused(settings):
    with pytest.raises(DensefitError, match="refit"):
        densefit.train(*blobs(), refit=True, **settings)
