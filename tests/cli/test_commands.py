import csv
import json
import os
import pty
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, command, people, quick, refusal, same_weights

import densefit
from densefit.model.settings.config import SETTINGS

BRIEFLY = ("--epochs", 2, "--hidden", 8, "--folds", 1, "--no-report")


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "densefit", "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.split("|")[-1].strip() for row in result.stderr.splitlines()}
    assert "typer" in imported
    assert not {"numba", "sklearn", "matplotlib", "scipy", "optuna"} & imported


def test_version_and_completion(monkeypatch):
    assert command("--version").stdout == f"densefit {densefit.__version__}\n"
    words = {
        "_DENSEFIT_COMPLETE": "complete_bash",
        "COMP_WORDS": "densefit train --activation sig",
        "COMP_CWORD": "3",
    }
    assert subprocess.check_output(
        [sys.executable, "-m", "densefit"], env=os.environ | words, text=True
    ).split() == ["sigmoid"]


def test_train_evaluate_and_predict_agree():
    trained = json.loads(command("train", "digits", "--epochs", 10, "--json").stdout)
    names = {path.name for path in Path("runs/digits").iterdir()}
    assert names == {
        "model.safetensors",
        "config.toml",
        "history.csv",
        "metrics.json",
        "report.html",
    }
    assert json.loads(Path("runs/digits/metrics.json").read_text())["test"] == trained["test"]
    assert trained["test"]["accuracy"] > 0.95
    assert (
        json.loads(command("evaluate", "runs/digits", "digits", "--json").stdout) == trained["test"]
    )
    header, *rows = csv.reader(
        command("predict", "runs/digits/model.safetensors", "digits").stdout.splitlines()
    )
    assert header == ["row", "label", *(f"p_{digit}" for digit in range(10))]
    assert [row[1] for row in rows] == [str(np.array(row[2:], float).argmax()) for row in rows]
    assert (
        Path("runs/digits/history.csv")
        .read_text()
        .startswith("step,epoch,seconds,learning_rate,training_loss")
    )


def test_options_override_the_config_file():
    Path("config.toml").write_bytes(
        b"\xef\xbb\xbftime = 900\r\nactivation = 'tanh'\r\nhidden = [5]\r\n"
    )
    command(
        "train",
        "moons",
        "--config",
        "config.toml",
        "--dropout",
        ".25",
        "--no-batch-norm",
        "--class-weight",
        "0=2",
        *BRIEFLY,
    )
    config = densefit.load("runs/moons").config
    assert (config.time, config.epochs, config.activation, config.hidden) == (None, 2, "tanh", (8,))
    assert (config.dropout, config.batch_norm, config.class_weight) == (0.25, False, {"0": 2})


def test_every_setting_is_an_option():
    from typer.main import get_command

    from densefit.cli import app

    assert set(SETTINGS) <= {option.name for option in get_command(app).commands["train"].params}


def test_a_run_never_overwrites_another_unless_told():
    for seed in (0, 1):
        command("train", "moons", "--seed", seed, *BRIEFLY)
    first, second = densefit.load("runs/moons"), densefit.load("runs/moons-2")
    assert "--overwrite" in refusal("train", "moons", "--out", "runs/moons", "--seed", 1, *BRIEFLY)
    refusal(
        "train", "moons", "--out", "runs/moons", "--overwrite", "--learning-rate", 1e6, *BRIEFLY
    )
    assert same_weights(densefit.load("runs/moons"), first)
    command("train", "moons", "--out", "runs/moons", "--overwrite", "--seed", 1, *BRIEFLY)
    assert same_weights(densefit.load("runs/moons"), second)


def test_separate_test_and_validation_files():
    for name, rows in (("train", 200), ("valid", 40), ("test", 30)):
        people(rows, seed=rows).sample(frac=1, axis=1, random_state=rows).to_csv(
            f"{name}.csv", index=False
        )
    arguments = (
        "--target",
        "size",
        "--test",
        "test.csv",
        "--validation-data",
        "valid.csv",
        "--json",
    )
    metrics = json.loads(command("train", "train.csv", *arguments, *BRIEFLY).stdout)
    assert [metrics[part]["rows"] for part in ("train", "validation", "test")] == [200, 40, 30]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train"], "give the data"),
        (["train", "mnsit"], "one of the names"),
        (["train", "moons", "--epochs", "many"], "epochs cannot be 'many'"),
        (["train", "moons", "--config", "none.toml"], "none.toml: No such file"),
        (["search", "moons", "--vary", "l2=a:b"], "NAME=LOW:HIGH"),
    ],
)
def test_mistyped_commands(arguments, cause):
    assert cause in refusal(*arguments)


def test_an_absent_device(torch, monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    assert "there is no mps device" in refusal("train", "moons", "--device", "mps")


def test_labels_and_ids_never_become_formulas_and_json_lines_keep_them():
    texts = ["=1+1", "+cmd|x!A0", "-2+3", "@SUM(A1)", "-1"]
    frame = people(100).assign(size=texts * 20, id=[f"=A{n}" for n in range(100)])
    frame.to_csv("people.csv", index=False)
    quick(frame, target="size", epochs=40).save("model")
    for name in ("out.csv", "out.jsonl"):
        command("predict", "model", "people.csv", "--out", name)
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    lines = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert {row[1] for row in rows[1:]} == {"'=1+1", "'+cmd|x!A0", "'-2+3", "'@SUM(A1)", "-1"}
    assert (rows[1][0], lines[0]["id"]) == ("'=A0", "=A0")
    assert {line["label"] for line in lines} == set(texts)


def test_labels_cannot_drive_the_terminal():
    people().assign(size=["\x1b[2Jwipe", "[red]x"] * 100).to_csv("people.csv", index=False)
    output = command("train", "people.csv", *BRIEFLY, "--verbose").stdout
    assert r"\x1b[2Jwipe" in output
    assert "[red]x" in output


def test_a_failed_prediction_keeps_the_earlier_file_and_inputs_are_safe(people_model):
    people_model.save("model")
    people().to_csv("good.csv", index=False)
    people().drop(columns="income").to_csv("bad.csv", index=False)
    Path("out.csv").write_text("earlier")
    assert "'income'" in refusal(
        "predict", "model", "good.csv", "bad.csv", "--out", "out.csv", "--overwrite"
    )
    assert Path("out.csv").read_text() == "earlier"
    assert "also an input" in refusal("predict", "model", "good.csv", "--out", "good.csv")


def test_prediction_s_memory_does_not_grow_with_the_rows(monkeypatch, people_model):
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", 10_000)
    monkeypatch.setattr("densefit.data.tables.text._SAMPLE_SIZE", 5000)
    monkeypatch.setattr("densefit.data.tables.libsvm._SAMPLE_SIZE", 5000)
    people_model.save("model")

    def peak(rows):
        people(rows).to_csv("new.csv", index=False)
        tracemalloc.start()
        command("predict", "model", "new.csv", "--out", "out.csv")
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(Path("out.csv").read_text().splitlines()) == rows + 1
        return allocated

    peak(10)
    assert peak(40_000) < 1.3 * peak(8000)


def test_arrays_are_predicted_from_files():
    inputs, labels = blobs()
    model = quick(inputs, labels)
    model.save("model"), np.save("a.npy", inputs[:2]), np.savez("b.npz", x=inputs[2:3])
    rows = list(csv.reader(command("predict", "model", "a.npy", "b.npz").stdout.splitlines()))[1:]
    assert [row[0] for row in rows] == ["a.npy:1", "a.npy:2", "b.npz:1"]
    assert [int(row[1]) for row in rows] == model.predict(inputs[:3]).tolist()


def test_progress_shows_in_a_terminal_and_not_in_a_pipe():
    line = [sys.executable, "-m", "densefit", "train", "moons", *map(str, BRIEFLY)]
    screen, terminal = pty.openpty()
    subprocess.run(
        line,
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    assert b"left" in os.read(screen, 100_000)
    piped = subprocess.run(line, capture_output=True, check=True).stderr
    assert b"left" not in piped
    assert b"\x1b" not in piped
