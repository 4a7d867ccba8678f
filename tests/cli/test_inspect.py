"""`densefit inspect` shows each guess, and writes them as a config."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import command, kinds, people, quick, refusal, same_weights


def awkward():
    rows, random = people(), np.random.default_rng(0)
    rows.insert(0, "id", range(1000, 1200))
    rows.insert(1, "[b]old", random.choice(["\x1b[2Jx", "Female", "female"], 200))
    rows.insert(2, "joined", pd.date_range("2020", periods=200).strftime("%d/%m/%Y"))
    rows.insert(3, "vector", random.normal(size=(200, 3)).round(2).tolist())
    rows.insert(4, "same", "x")
    rows["income"] = [f"€{n}" if n % 4 else "?" for n in rows["income"]]
    rows.to_csv("t.csv", index=False)
    return rows


def test_each_column_has_a_line_and_nothing_is_trained():
    rows, shown = awkward(), command("inspect", "t.csv").stdout
    gaps = (rows["income"] == "?").mean()
    for line in (
        r"id +left out: id",
        r"\[b\]old +category",
        r"joined +date, dmy +200 +01/01/2020",
        r"vector +vector, 3 items",
        r"same +left out: constant",
        rf"income +number, in € +{gaps:.1%}",
        r"size +target: classification",
        r"Validation is on 6 random folds",
    ):
        assert re.search(line, shown), shown
    assert "\x1b" not in shown
    assert [path.name for path in Path().iterdir()] == ["t.csv"]
    assert "10 classes" in command("inspect", "digits").stdout


def test_the_config_gives_the_same_model_and_can_be_edited():
    awkward()
    assert command("inspect", "t.csv", "--out", "c.toml").exit_code == 0
    assert same_weights(quick("t.csv", config="c.toml"), quick("t.csv"))
    text = Path("c.toml").read_text().replace('    "height",\n', "")
    Path("c.toml").write_text(text.replace('"region",', '"region", "height",'))
    assert kinds(quick("t.csv", config="c.toml"))["height"] == "category"
    assert "--overwrite" in refusal("inspect", "t.csv", "--out", "c.toml")
    assert "also an input" in refusal("inspect", "t.csv", "--out", "t.csv", "--overwrite")


def test_a_series_has_one_description_of_its_split():
    walk = np.random.default_rng(0).normal(size=300).cumsum()
    pd.DataFrame({"day": pd.date_range("2020", periods=300), "y": walk}).to_csv(
        "t.csv", index=False
    )
    (said,) = re.findall("^Validation.*", command("inspect", "t.csv").stdout, re.MULTILINE)
    assert "forward in time by 'day'" in said
    assert quick("t.csv").metrics["split"]["reason"] == f"{said}."
