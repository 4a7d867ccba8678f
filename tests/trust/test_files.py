"""No command loses a file."""

import contextlib
import errno
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    blobs,
    command,
    notices,
    people,
    press_ctrl_c,
    quick,
    refusal,
    same_weights,
    write,
)

import densefit
from densefit import DensefitError


@pytest.fixture(scope="module")
def trained_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with contextlib.chdir(folder):
        people().to_csv("train.csv", index=False)
        people(9, seed=1).to_csv("new.csv", index=False)
        quick("train.csv", out="run", report=False)
    return folder


@pytest.fixture
def files(trained_folder):
    shutil.copytree(trained_folder, ".", dirs_exist_ok=True)
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def are_intact(files):
    return all(path.read_bytes() == content for path, content in files.items())


@pytest.mark.parametrize(
    "out", ["train.csv", "run/history.csv", "run/metrics.json", "run/config.toml"]
)
def test_predict_replaces_no_other_file(files, out):
    assert "--overwrite" in refusal("predict", "run", "new.csv", "--out", out)
    assert are_intact(files)


@pytest.mark.parametrize("out", ["new.csv", "link.csv", "run/model.safetensors"])
def test_predict_never_replaces_its_input(files, out):
    Path("link.csv").symlink_to("new.csv")
    assert "also an input" in refusal("predict", "run", "new.csv", "--out", out, "--overwrite")
    assert are_intact(files)


@pytest.mark.parametrize("out", ["a.csv", "a.tsv", "a.jsonl", "a"])
def test_earlier_predictions_are_replaced_and_keep_their_mode(files, out):
    command("predict", "run", "train.csv", "--out", out)
    Path(out).chmod(0o600)
    assert command("predict", "run", "new.csv", "--out", out).exit_code == 0
    assert len(Path(out).read_text().splitlines()) <= 10
    assert stat.S_IMODE(Path(out).stat().st_mode) == 0o600
    Path(out).chmod(0o400)
    assert "read-only" in refusal("predict", "run", "train.csv", "--out", out)


def test_predictions_that_the_user_added_to_are_no_longer_the_command_s_own(files):
    command("predict", "run", "new.csv", "--out", "a.csv")
    pd.read_csv("a.csv").assign(checked="yes").to_csv("a.csv", index=False)
    assert "--overwrite" in refusal("predict", "run", "new.csv", "--out", "a.csv")
    assert command("predict", "run", "new.csv", "--out", "a.csv", "--overwrite").exit_code == 0


def test_standard_output_by_name_is_appended_to(files):
    Path("all.csv").write_text("earlier\n")
    with Path("all.csv").open("a") as file:
        line = [
            sys.executable,
            "-m",
            "densefit",
            "predict",
            "run",
            "new.csv",
            "--out",
            "/dev/stdout",
        ]
        subprocess.run(line, stdout=file, check=True)
    assert Path("all.csv").read_text().startswith("earlier\nrow,label")


@pytest.mark.parametrize("out", ["a.xlsx", "a.feather", "a.csv.gz", "a.json"])
def test_a_file_holds_what_its_name_says(files, out):
    assert "what its name says" in refusal("predict", "run", "new.csv", "--out", out)
    assert not Path(out).exists()


def test_export_replaces_only_its_own_graphs(files):
    Path("theirs.onnx").write_bytes(b"\x08\x08\x12\x07pytorch")
    assert "--overwrite" in refusal("export", "run", "--out", "theirs.onnx")
    assert [command("export", "run", "--out", "ours.onnx").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("verb", ["train", "search", "curve"])
def test_a_run_never_replaces_its_input(verb):
    people().to_csv("history.csv", index=False)
    people().to_csv("other.csv", index=False)
    Path("config.toml").write_text("epochs = 1  # Mine.")
    for inputs in (
        ["history.csv"],
        ["other.csv", "--test", "history.csv"],
        ["other.csv", "--config", "config.toml"],
    ):
        assert "also an input" in refusal(verb, *inputs, "--out", ".", "--overwrite")


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_run_into_a_busy_folder_is_refused(overwrite):
    def start_another(*_):
        with pytest.raises(DensefitError, match="another run is writing"):
            quick(*blobs(), out="run", overwrite=overwrite)
        return True

    first = quick(*blobs(), out="run", report=False, callbacks=[start_another])
    assert same_weights(densefit.load("run"), first)


def test_a_finished_model_stays_until_its_replacement_ends(files):
    with pytest.raises(KeyboardInterrupt):
        quick(
            "train.csv",
            epochs=30,
            out="run",
            overwrite=True,
            report=False,
            callbacks=press_ctrl_c(1),
        )
    with pytest.raises(KeyboardInterrupt):
        densefit.train(resume="run", callbacks=press_ctrl_c(1))
    assert are_intact(files)
    densefit.train(resume="run")
    assert same_weights(densefit.load("run"), quick("train.csv", epochs=30))
    assert not Path("run/report.html").exists()


def test_training_goes_on_without_its_checkpoints(monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("densefit.training.checkpoint.Checkpoint.save", no_space)
    model, (notice,) = notices(quick, *blobs(), out="run", report=False, checkpoint_every=0)
    assert "No space left" in notice
    assert same_weights(densefit.load("run"), model)


def test_resume_refuses_a_changed_test_file(files):
    with pytest.raises(KeyboardInterrupt):
        quick("train.csv", test="new.csv", out="again", callbacks=press_ctrl_c(1))
    people(9, seed=2).to_csv("new.csv", index=False)
    assert "test data has changed" in refusal("train", "--resume", "again")


@pytest.mark.parametrize("out", ["a.csv", "a.jsonl"])
def test_the_predictions_of_any_task_and_any_options_count_as_earlier_output(files, out):
    quick(people(), target="height").save("one")
    quick(people(), target=("height", "income")).save("two")
    for model, *options in (["run", "--explain"], ["one"], ["two", "--explain"], ["run"], ["run"]):
        assert command("predict", model, "new.csv", "--out", out, *options).exit_code == 0


@pytest.mark.parametrize(
    ("line", "is_replaced"),
    [
        ("row,labels,p_a,p_b", True),
        ("row,prediction,lower,upper,label", False),
        ("row,label,p_a,p_b,baseline", False),
        ("id,label", False),
        ("id,lower,upper", False),
        ('{"id": 1, "label": "a"}', False),
        ('{"id": 1, "label": "a", "probabilities": {}, "checked": true}', False),
        ("[1, 2]", False),
    ],
)
def test_only_the_columns_of_predictions_count_as_earlier_output(files, line, is_replaced):
    command("predict", "run", "new.csv", "--out", write("a.csv", line))
    assert (Path("a.csv").read_text() != f"{line}\n") == is_replaced
