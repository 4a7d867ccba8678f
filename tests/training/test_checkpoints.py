import signal
from pathlib import Path

import pytest
from helpers import (
    DEVICE,
    blobs,
    command,
    people,
    press_ctrl_c,
    quick,
    refusal,
    same_weights,
    start_command,
    stripes,
    wait_until,
)

import densefit
from densefit import DensefitError
from densefit.training.checkpoint import load_checkpoint


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        (stripes(), {"dropout": 0.2, "rotation": 9}),
        ((people(),), {"keep_best": True, "epochs": 40}),
        (blobs(), {"patience": 50, "optimiser": "sgd", "epochs": 30}),
    ],
)
def test_ctrl_c_keeps_a_model_and_resuming_gives_the_same_weights(backend, data, settings):
    settings = settings | {"device": DEVICE if backend == "torch" else "cpu"}
    with pytest.raises(KeyboardInterrupt) as stop:
        quick(*data, out="run", callbacks=press_ctrl_c(2), backend=backend, **settings)
    assert same_weights(densefit.load("run"), stop.value.model)
    resumed = densefit.train(*data, resume="run", report=False)
    unbroken = quick(*data, backend=backend, **settings)
    assert same_weights(resumed, unbroken)
    assert [c.training_loss for c in resumed.history] == [c.training_loss for c in unbroken.history]
    assert not Path("run/checkpoint.safetensors").exists()


@pytest.mark.parametrize(
    "settings", [{"optimiser": "lbfgs", "epochs": 9}, {"time": 0.6, "check_every": 5}]
)
def test_other_kinds_of_run_resume_to_what_their_config_repeats(settings):
    with pytest.raises(KeyboardInterrupt):
        densefit.train(*blobs(), out="run", callbacks=press_ctrl_c(2), **settings)
    resumed = densefit.train(*blobs(), resume="run", report=False)
    assert len(resumed.history) > 2
    assert same_weights(resumed, densefit.train(*blobs(), config="run/config.toml"))


def test_resuming_needs_the_same_data_and_settings():
    with pytest.raises(KeyboardInterrupt):
        quick(*blobs(), out="run", callbacks=press_ctrl_c(1))
    with pytest.raises(DensefitError, match="data has changed"):
        densefit.train(*blobs(seed=1), resume="run")
    assert "pass it again" in refusal("train", "--resume", "run")
    assert "its own settings" in refusal("train", "--resume", "run", "--epochs", 3)
    assert "unfinished run" in refusal("train", "moons", "--out", "run")
    assert "no checkpoint" in refusal("train", "--resume", "elsewhere")


@pytest.fixture(scope="module")
def never_signalled(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "people.csv"
    people(2000).to_csv(path, index=False)
    return densefit.train(path, epochs=150, hidden=32, folds=1)


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signalled_command_resumes_to_the_same_weights(
    number, code, never_signalled, monkeypatch
):
    people(2000).to_csv("people.csv", index=False)
    settings = ["--epochs", 150, "--hidden", 32, "--folds", 1, "--checkpoint-every", 0]
    with start_command("train", "people.csv", "--out", "run", *settings) as process:
        wait_until(Path("run/checkpoint.safetensors").exists)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == code
    assert not load_checkpoint(Path("run")).states[0].finished
    monkeypatch.setattr("densefit.training.checkpoint.Checkpoint.save", lambda *_: None)
    monkeypatch.chdir("run")
    assert command("train", "--resume", ".", "--no-report").exit_code == 0
    assert same_weights(densefit.load("."), never_signalled)
