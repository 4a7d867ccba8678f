import json
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import blobs, command, people, real_data, start_command, stripes, wait_until

import densefit
from densefit import DensefitError, LogRange, Range


def stored_trials(folder="study"):
    path = Path(folder, "study.json")
    journal = json.loads(path.read_text())["journal"] if path.exists() else []
    return [entry["user_attr"]["record"] for entry in journal if "user_attr" in entry]


def search_command(epochs):
    """The reference engine spares each new process the loading of the kernels."""
    people(500).to_csv("people.csv", index=False)
    options = f"--epochs {epochs} --hidden 8 --folds 1 --backend numpy --no-prune --no-report"
    return ["search", "people.csv", *options.split()]


def test_ranges_lists_and_constants():
    space = {
        "learning_rate": LogRange(1e-3, 0.1),
        "batch_size": Range(20, 60),
        "hidden": [(4,), (4, 4)],
        "activation": "tanh",
    }
    result = densefit.search(*blobs(), space=space, trials=8, epochs=4, folds=1, out="study")
    for settings in (trial.settings for trial in result.trials):
        assert 1e-3 <= settings["learning_rate"] <= 0.1
        assert settings["batch_size"] in range(20, 61)
        assert settings["hidden"] in space["hidden"]
    config = tomllib.loads(Path("study/config.toml").read_text())
    assert (config["activation"], config["learning_rate"]) == (
        "tanh",
        result.best.settings["learning_rate"],
    )
    assert result.best.loss == min(t.loss for t in result.trials if t.loss)
    assert {"search.png", "search.csv", "model.safetensors", "report.html"} <= {
        p.name for p in Path("study").iterdir()
    }


@pytest.mark.parametrize("data", [(people(),), stripes()])
def test_the_default_space_starts_from_the_recipe_and_respects_the_user(data):
    result = densefit.search(*data, trials=3, epochs=2, activation="tanh", folds=1, threads=1)
    assert (
        result.trials[0].settings["learning_rate"]
        == densefit.train(*data, epochs=2, folds=1).config.learning_rate
    )
    assert {trial.config.activation for trial in result.trials} == {"tanh"}


def test_variations_on_the_command_line():
    line = "search moons --trials 1 --epochs 1 --folds 1 --no-report --out study"
    varied = "--vary learning-rate=log:1e-6:0.1 --vary dropout=0:.5 --vary hidden=none/8,8"
    assert command(*line.split(), *varied.split()).exit_code == 0
    question = json.loads(Path("study/study.json").read_text())["question"]
    assert question["logarithmic"] == ["learning_rate"]
    assert question["space"] == {
        "learning_rate": {"low": 1e-6, "high": 0.1},
        "dropout": {"low": 0, "high": 0.5},
        "hidden": [[], [8, 8]],
    }


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ({"l2": LogRange(0, 1)}, "above 0"),
        ({"dropout": Range(0, 2)}, "dropout cannot be 2"),
        ({"validation": [0.1, 0.2]}, "same for every trial"),
        ({"metric": ["accuracy", "roc_auc"]}, "same for every trial"),
        ({"learning_rate": [1e6, 1e7]}, "no trial finished"),
    ],
)
def test_impossible_spaces(space, cause):
    with pytest.raises(DensefitError, match=cause):
        densefit.search("moons", space=space, trials=2, epochs=1, folds=1)


def test_a_diverged_trial_fails_alone():
    result = densefit.search(
        "moons",
        space={"learning_rate": [0.01, 1e6]},
        trials=6,
        sampler="random",
        epochs=1,
        hidden=8,
        folds=1,
    )
    assert {(t.settings["learning_rate"], t.state) for t in result.trials} == {
        (0.01, "complete"),
        (1e6, "diverged"),
    }


def test_trials_that_fall_behind_are_pruned_and_get_no_score():
    space = {"learning_rate": LogRange(1e-6, 0.1)}
    result = densefit.search(
        *blobs(1000), space=space, trials=25, sampler="random", recipe="plain", hidden=8, threads=1
    )
    pruned = [trial for trial in result.trials if trial.state == "pruned"]
    assert pruned
    assert all(trial.loss is None and trial.settings["learning_rate"] < 1e-3 for trial in pruned)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_carries_on_after_a_signal(number):
    line = search_command(epochs=10)
    with start_command(*line, "--trials", 1000) as process:
        wait_until(lambda: list(Path().glob("runs/*/study.json")))
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    (folder,) = Path("runs").iterdir()
    before = stored_trials(folder)
    assert 0 < len(before) < 1000
    assert all(trial["state"] == "complete" and len(trial["milestones"]) == 3 for trial in before)
    assert command(*line, "--trials", len(before) + 3).exit_code == 0
    after = stored_trials(folder)
    assert after[: len(before)] == before
    assert len({json.dumps(trial["settings"]) for trial in after}) == len(before) + 3


def test_a_study_is_not_mixed_with_another():
    densefit.search(*blobs(), trials=1, epochs=1, folds=1, out="study", report=False)
    with pytest.raises(DensefitError, match="other data, settings or ranges"):
        densefit.search(*blobs(seed=1), trials=2, epochs=1, folds=1, out="study")
    assert len(stored_trials()) == 1


def test_the_tutorial_s_softmax_search_finds_its_rate():
    result = densefit.search(
        real_data("cifar-10-batches-bin"),
        validation=0.02,
        trials=10,
        sampler="random",
        space={"learning_rate": LogRange(1e-7, 1e-5), "l2": Range(0, 0.3)},
        recipe="plain",
        hidden=(),
        initialiser="zero",
        features="centred",
        optimiser="sgd",
        steps=300,
    )
    assert 1e-6 <= result.best.settings["learning_rate"] <= 9e-6


@pytest.fixture
def cluster():
    """A real scheduler and two workers on loopback."""
    shared = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "dask.json",
    ]
    with ExitStack() as stack:

        def start(*arguments):
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-m", "dask", *arguments, *shared])
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        wait_until(
            lambda: (
                Path("dask.json").exists() and Path("dask.json").read_text().strip().endswith("}")
            )
        )
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        yield json.loads(Path("dask.json").read_text())["address"], workers


def test_a_cluster_that_loses_a_worker_still_gives_every_trial(cluster):
    from distributed import Client

    address, workers = cluster
    line = [*search_command(epochs=80), "--trials", 7]
    with (
        Client(address) as client,
        start_command(*line, "--cluster", address, "--out", "study") as search,
    ):
        client.wait_for_workers(2)
        wait_until(lambda: stored_trials() and all(client.processing().values()))
        workers[0].kill()
        finished_before = stored_trials()
        errors = search.communicate(timeout=120)[1]
    assert search.returncode == 0, errors
    assert len(finished_before) < 7
    assert [trial["state"] for trial in stored_trials()] == ["complete"] * 7
    assert stored_trials()[: len(finished_before)] == finished_before
    on_cluster, at_home = (
        densefit.curve(
            *blobs(), points=3, epochs=3, folds=1, threads=1, backend="numpy", cluster=where
        )
        for where in (address, None)
    )
    assert [point.figures() for point in on_cluster.points] == [
        point.figures() for point in at_home.points
    ]
