"""The help, and config.toml, say what applies and no more."""

import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command, people, same_weights, stripes, write_pictures
from typer.main import get_command

import densefit
from densefit.cli import app
from densefit.model.settings.config import SETTINGS

COMMANDS = get_command(app).commands


def options_in(*arguments):
    result = command(*arguments)
    assert result.exit_code == 0
    return re.findall(r"^  (?:-\w, )?--(?:\[no-\])?([\w-]+)", result.stdout, re.MULTILINE)


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_fits_a_screen_and_starts_with_examples(monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    lines = command(*name.split(), "--help").stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert lines[lines.index("") + 1].startswith(f"  densefit {name}")
    for example in (line for line in lines if line.startswith("  densefit ")):
        _, shown, *words = shlex.split(example)
        used = {word[2:] for word in words if word.startswith("--")}
        assert used <= set(options_in(shown, "--help-all"))


def test_the_short_help_leads_with_the_target_and_the_full_one_has_every_setting():
    assert options_in("train", "--help")[0] == "target"
    listed = {option.replace("-", "_") for option in options_in("train", "--help-all")}
    assert set(SETTINGS) <= listed


def test_help_leaves_out_what_does_not_apply_to_the_data():
    images, labels = stripes(8, channels=1)
    people().to_csv("table.csv", index=False)
    pixels = pd.DataFrame(images.reshape(8, -1)).add_prefix("pixel").assign(label=labels)
    pixels.to_csv("pixels.csv", index=False)
    write_pictures(Path("pictures"), images, labels)
    np.save("array.npy", images)

    def kept(*arguments):
        return {"mirror", "bins", "target", "decide"} & set(
            options_in("train", *arguments, "--help-all")
        )

    assert kept("table.csv") == {"bins", "target", "decide"}
    assert kept("table.csv", "--task", "regression") == {"bins", "target"}
    assert kept("pixels.csv") == {"mirror", "target", "decide"}
    assert kept("pictures") == kept("mnist") == {"mirror", "decide"}
    assert kept("array.npy") == {"mirror", "bins", "decide"}
    assert kept("absent.csv") == {"mirror", "bins", "target", "decide"}


@pytest.mark.parametrize(
    ("data", "given", "absent"),
    [
        (people(), {"target": "size", "folds": 2}, {"mirror", "elastic", "views", "tweedie_power"}),
        (people(), {"target": "height", "folds": 1}, {"mirror", "class_weight", "output"}),
        (stripes(60), {}, {"bins", "gates", "members", "min_frequency", "lookup_dropout"}),
    ],
    ids=["classes", "numbers", "images"],
)
def test_a_config_has_only_what_applies_and_still_repeats_its_run(data, given, absent):
    model = densefit.train(data, epochs=2, out="run", report=False, **given)
    assert not absent & set(tomllib.loads(Path("run/config.toml").read_text("utf-8")))
    again = densefit.train(data, config="run/config.toml")
    assert same_weights(model, again)
    assert again.config == model.config == densefit.load("run").config


def test_help_may_come_before_the_command():
    assert command("help", "train").stdout == command("train", "--help").stdout
