"""What the report and the terminal say agrees with the data, and with each other."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import churners, command, quick, same_weights
from matplotlib.figure import Figure

import densefit
from densefit.report.description import describe_training, loss_table
from densefit.report.effects import effect_figures
from densefit.report.error_bands import describe_bands, error_bands
from densefit.report.label_errors import mistakes

BRIEFLY = "--epochs", 8, "--hidden", 16, "--folds", 2, "--members", "none", "--threads", 1


@pytest.fixture
def outcomes(monkeypatch):
    """What each run would have made its report from."""
    found = []
    monkeypatch.setattr("densefit.report.page.write_report", lambda _, each, __: found.append(each))
    return found


def test_the_page_the_terminal_and_the_copied_command_agree_on_counts_and_costs(browser):
    frame = churners(900)
    frame.insert(0, "customer_id", [f"=C{number:04}<b>" for number in range(900)])
    frame[:600].to_csv("old.csv", index=False)
    frame[600:].to_csv("-Ann's $new.csv", index=False)
    options = "--test", "./-Ann's $new.csv", "--decide", "cost=1:4.5", "--out", "my $run's"
    said = command("train", "old.csv", *options, *BRIEFLY, "--verbose").stdout
    page = browser.new_page()
    page.goto(Path("my $run's/report.html").resolve().as_uri())
    sentences = page.locator(".lead, .findings li").all_inner_texts()
    assert len(sentences) > 7
    assert [each for each in sentences if each not in said] == []
    definitions = page.locator(".meaning").all_inner_texts()
    assert len(definitions) == 5
    assert not any(definition in said for definition in definitions)

    held = pd.read_csv("my $run's/out_of_fold.csv")
    # The quote keeps a spreadsheet from running the id as a formula.
    assert held["customer_id"].tolist() == [f"'{each}" for each in frame["customer_id"][:600]]
    for line in page.locator("#label-errors tbody tr").all_inner_texts():
        id_, place, *_ = line.split("\t")
        assert id_ == frame["customer_id"][int(place.split()[1]) - 1 + 600 * ("test" in place)]

    page.get_by_label("Your new data").fill("-Ann's $new.csv")
    is_gone = held["true"] == "gone"
    for threshold in (None, 0.07, 0.35):
        is_flagged = held["p_gone"] >= threshold if threshold else held["label"] == "gone"
        if threshold:
            page.get_by_role("slider").fill(str(threshold))
        cost = (is_flagged & ~is_gone).sum() + 4.5 * (is_gone & ~is_flagged).sum()
        assert page.inner_text("#flagged") == str(is_flagged.sum())
        assert float(page.inner_text("#cost").replace(",", "")) == cost
        page.get_by_role("button", name="Copy").click()
        program, *arguments = shlex.split(page.evaluate("getSelection().toString()"))
        result = command(*arguments)
        flagged = (pd.read_csv("predictions.csv")["label"] == "gone").sum()
        assert (program, page.inner_text("#test-flagged")) == ("densefit", str(flagged))
        assert f"the threshold of {page.input_value('#chosen')}" in result.stderr
        assert f"It flags {flagged} of 300 rows" in result.stderr
        assert threshold or f"It flags {flagged} of 300 rows" in said


def test_an_id_column_leaves_the_other_columns_their_names():
    frame = churners(200).assign(fold=np.arange(200) + 1000)
    quick(frame, target="left", id_column="fold", folds=2, members=(), out="run", report=False)
    saved = pd.read_csv("run/out_of_fold.csv")
    assert set(saved["fold"]) == {1, 2}
    assert saved["fold (2)"].tolist() == frame["fold"].tolist()


def test_effect_plots_show_what_was_observed_and_no_answer_for_impossible_rows(outcomes):
    random = np.random.default_rng(0)
    internet = random.choice(["fibre", "DSL", "none"], 900)
    frame = pd.DataFrame(
        {
            "internet": internet,
            "backup": np.where(
                internet == "none", "no internet", random.choice(["on", "off"], 900)
            ),
            "bill": random.lognormal(6, 1, 900),
            "weight": random.integers(1, 4, 900),
        }
    )
    rates = frame["internet"].map({"fibre": 0.45, "DSL": 0.2, "none": 0.07})
    frame["left"] = np.where(random.random(900) < rates, "yes", "no")
    quick(frame, target="left", weight_column="weight", epochs=30, out="run")
    figures = {figure.title: figure for figure in effect_figures(outcomes[0])}

    ax = figures["Effect of internet"].draw(ax=Figure().subplots())
    names = [label.get_text() for label in ax.get_yticklabels()]
    by_value = frame.assign(gone=frame["weight"] * (frame["left"] == "yes")).groupby("internet")
    observed = by_value["gone"].sum() / by_value["weight"].sum()
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(observed[names].tolist())
    answers = dict(zip(names, ax.lines[0].get_xdata()))
    assert np.isnan(answers["none"])
    assert answers["fibre"] > answers["DSL"]
    assert (
        "no dot for 'none', because that value always goes with a particular value of 'backup'"
        in figures["Effect of internet"].caption
    )

    ax = figures["Effect of bill"].draw(ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("bill", "rate of left = yes")
    assert all(re.fullmatch(r"0|−?\d+00", label.get_text()) for label in ax.get_xticklabels())


def test_the_account_of_training_is_of_what_ran():
    settings = {"epochs": 500, "patience": 3, "learning_rate": 0.05, "validation": 0.3}
    model = quick(churners(300), refit=False, recipe="plain", **settings)
    account, (*_, kept, _, _, last) = " ".join(describe_training(model)), model.history
    assert f"ran for {last.step} steps" in account
    assert "Up to 500 epochs were planned. Early stopping ended it" in account
    assert f"The weights of epoch {kept.epoch:.1f} were kept" in account
    losses = {row[0]: row[-1] for row in loss_table(model).rows}
    assert float(losses["Curve, validation"]) == pytest.approx(kept.validation_loss, rel=0.005)
    assert float(losses["Curve, training batches"]) == pytest.approx(kept.training_loss, rel=0.005)
    assert "Early stopping" not in " ".join(describe_training(quick(churners(300), patience=0)))


def test_regression_says_where_it_errs_and_to_which_side():
    predictions = np.arange(1000.0)
    labels = predictions + np.tile([-3, 3], 500) + 20 * (predictions >= 800)
    bands = error_bands(predictions, labels, np.ones(1000), None)
    assert [band.side for band in bands] == ["no clear side"] * 4 + ["too low by 20"]
    assert describe_bands(bands) == (
        "Errors are largest for predictions from 800 to 999, where they average 20. "
        "Predictions from 800 to 999 are too low by 20 on average."
    )
    inputs = predictions[:, None] / 100
    scored = densefit.train(inputs, labels, hidden=(), epochs=2, folds=1).evaluate(
        inputs, labels + 5000
    )
    assert all("too low by" in answer for answer in mistakes(scored, 5).values())


@pytest.mark.parametrize("wild_rows", [0, 2])
def test_a_report_says_when_a_few_rows_make_most_of_the_error(wild_rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=900)})
    frame["y"] = 10 * frame["x"] + random.normal(size=900)
    test = frame[600:].copy()
    test.iloc[:wild_rows, 1] += 300
    model = quick(frame[:600], test=test, target="y", out="run")
    page = Path("run/report.html").read_text("utf-8")
    assert "typical" not in page
    found = re.findall(r"([\d.]+)% comes from just (\d+) rows?\. .* other rows is ([\d.]+)\.", page)
    assert len(found) == bool(wild_rows)
    squares = np.sort((model.predict(test) - test["y"]) ** 2)[::-1]
    for share, count, without in found:
        assert int(count) <= wild_rows
        assert float(share) / 100 == pytest.approx(
            squares[: int(count)].sum() / squares.sum(), 1e-3
        )
        assert float(without) == pytest.approx(squares[int(count) :].mean() ** 0.5, 1e-3)


def test_the_command_in_a_search_report_trains_with_the_best_settings(browser):
    churners(300)[["left", "months", "plan"]].to_csv("Ann's $data.csv", index=False)
    options = "--target", "left", "--trials", 2, "--vary", "learning_rate=log:1e-3:0.1"
    command("search", Path("Ann's $data.csv").resolve(), *options, *BRIEFLY, "--out", "a search")
    page = browser.new_page()
    page.goto(Path("a search/report.html").resolve().as_uri())
    assert str(Path.cwd()) not in page.content()
    _, *arguments = shlex.split(page.inner_text("#reuse"))
    assert command(*arguments, "--out", "again").exit_code == 0
    searched = densefit.load("a search")
    again = densefit.load("again")
    assert again.config.learning_rate == searched.config.learning_rate
    assert same_weights(again, searched)


def test_the_drift_page_names_the_model_and_counts_the_rows_that_predict_marks(browser):
    model = quick(churners(600), target="left", epochs=1, out="runs/<b>march", report=False)
    new = churners(200, seed=1)
    new.loc[:29, "months"] = 900
    new.loc[20:39, "plan"] = "weekly"
    new.to_csv("new.csv", index=False)
    command("drift", Path("runs/<b>march").resolve(), "new.csv", "--out", "drift.html")
    command("predict", "runs/<b>march", "new.csv", "--out", "predictions.csv")
    marks = pd.read_csv("predictions.csv")["outside_training"].dropna()
    page = browser.new_page()
    page.goto(Path("drift.html").resolve().as_uri())
    assert "'<b>march'" in page.inner_text("#model")
    assert model.provenance.model_id in page.inner_text("#model")
    assert str(Path.cwd()) not in page.content()
    assert f"Found {len(marks)} rows of 200" in page.inner_text("main")
    rows = [row.split("\t") for row in page.locator("#outside tbody tr").all_inner_texts()]
    assert rows[:2] == [["months", "30", "15.0%"], ["plan", "20", "10.0%"]]
