"""How much the commands print, and that the table of scores is true."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import churners, command, people, refusal
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error

from densefit.cli import app

BRIEFLY = ("--epochs", 10, "--hidden", 16, "--folds", 2, "--members", "none")


def table_of(output):
    """The table of scores, as the cells of each row by its title."""
    [block] = [block for block in output.split("\n\n") if "95% interval" in block]
    rows = [re.split(r" {2,}", line.strip()) for line in block.splitlines()]
    return {title: cells for title, *cells in rows}


def test_a_run_prints_about_a_dozen_lines_and_the_rest_when_asked():
    churners(600).to_csv("t.csv", index=False)
    result = command("train", "t.csv", "--target", "left", *BRIEFLY)
    assert len(result.output.splitlines()) <= 13
    assert "Verdict: " in result.stdout
    assert str(Path("runs/t/report.html")) in result.stderr

    answers = pd.read_csv("runs/t/out_of_fold.csv")
    table = table_of(result.stdout)
    assert table["600 validation rows"][2:] == ["linear", "boosting", "guessing"]
    assert table["accuracy"][0] == f"{accuracy_score(answers['true'], answers['label']):.1%}"
    loss = log_loss(answers["true"], answers[["p_gone", "p_stays"]])
    assert float(table["log loss"][0]) == pytest.approx(loss, abs=0.002)
    linear = json.loads(Path("runs/t/metrics.json").read_text())["baselines"]["linear model"]
    assert float(table["log loss"][1]) == pytest.approx(linear["loss"], abs=0.002)

    definition = "The share of answers that are right."
    assert definition in Path("runs/t/report.html").read_text("utf-8")
    verbose = command("train", "t.csv", "--target", "left", *BRIEFLY, "--no-report", "-v").output
    assert definition not in result.output + verbose
    for detail in ("Training plan", "Read as number: 'months'", "balanced accuracy", "(recall)"):
        assert detail in verbose
        assert detail not in result.output


def test_a_regression_s_errors_stand_beside_those_of_guessing():
    frame = people(300)
    frame.to_csv("t.csv", index=False)
    command("train", "t.csv", "--target", "height", *BRIEFLY, "--no-report")
    table = table_of(command("evaluate", "runs/t", "t.csv").stdout)
    medians = np.full(300, frame["height"].median())
    guessing = mean_absolute_error(frame["height"], medians)
    assert float(table["MAE"][-1]) == pytest.approx(guessing, rel=0.01)
    assert float(table["RMSE"][-1]) == pytest.approx(frame["height"].std(), rel=0.01)


def test_quiet_prints_only_warnings_and_what_was_asked_for():
    people().to_csv("t.csv", index=False)
    training = ("train", "t.csv", *BRIEFLY, "--no-report", "--quiet")
    assert command(*training, "--target", "size", "--out", "run").output == ""
    assert command(*training).output.startswith("Target: 'size' (the last column)")
    assert command("evaluate", "run", "t.csv", "-q").output == ""
    assert command("compare", "run", "run", "t.csv", "-q").output == ""
    assert json.loads(command("evaluate", "run", "t.csv", "-q", "--json").stdout)["rows"] == 200
    predicted = command("predict", "run", "t.csv", "-q")
    assert (len(predicted.stdout.splitlines()), predicted.stderr) == (201, "")
    assert "only one of" in refusal(*training, "--verbose")


@pytest.mark.parametrize("flags", [(), ("--quiet",)])
def test_a_fault_is_said_once_however_little_is_printed(flags):
    churners(600).to_csv("t.csv", index=False)
    said = command("train", "t.csv", "--target", "shoe", *BRIEFLY, "--no-report", *flags).output
    assert said.count("Check that the target is the right one") == 1

    linear = ("--hidden", "none", "--members", "none", "--folds", 2)
    inputs = np.random.default_rng(0).normal(size=(600, 2))
    frame = pd.DataFrame(inputs, columns=["a", "b"]).assign(y=inputs[:, 0] + inputs.prod(axis=1))
    frame.to_csv("product.csv", index=False)
    said = command("train", "product.csv", "--target", "y", *linear, *flags).output
    assert said.count("Verdict: A baseline does better") == 1


def test_a_threshold_gets_a_few_short_lines():
    churners(600).to_csv("t.csv", index=False)
    options = ("--target", "left", "--decide", "cost=1:4", "--no-report")
    said = command("train", "t.csv", *options, *BRIEFLY).stdout
    answers = pd.read_csv("runs/t/out_of_fold.csv")
    recall = np.mean(answers["label"][answers["true"] == "gone"] == "gone")
    assert f"and recall {recall:.1%}.\n" in said
    assert "It reads 4 columns: 2 numeric, 1 categorical and 1 yes/no." in said
    assert "A false alarm costs" not in said


class Screen(io.StringIO):
    def isatty(self):
        return True


def test_a_screen_gets_six_digits_and_a_pipe_gets_all(people_model, monkeypatch):
    people_model.save("model")
    people(20).to_csv("t.csv", index=False)
    exact = people_model.predict_proba("t.csv")[:, 0]
    piped = io.StringIO(command("predict", "model", "t.csv").stdout)
    assert pd.read_csv(piped, dtype=str)["p_large"].map(float).tolist() == exact.tolist()

    screen = Screen()
    monkeypatch.setattr("sys.stdout", screen)
    app(["predict", "model", "t.csv"], standalone_mode=False)
    screen.seek(0)
    shown = pd.read_csv(screen, dtype=str)
    assert shown["p_large"].map(float).tolist() == [float(f"{value:.6g}") for value in exact]
