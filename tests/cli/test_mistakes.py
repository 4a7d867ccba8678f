"""A newcomer's natural mistakes get one line, with a hint."""

import re
from pathlib import Path

import pytest
from helpers import blobs, command, people, refusal

import densefit
from densefit.model.settings.config import make_config

TRAIN = "train people.csv"


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        (f"{TRAIN} --test 0.2", "--validation 0.2"),
        (f"{TRAIN} --test-size 0.2", "use --validation"),
        (f"{TRAIN} --validation people.csv", "--validation-data"),
        (f"{TRAIN} --precision 0.9", "use decide with the value precision=0.9"),
        (f"{TRAIN} --recall 0.9", "use --decide with a value such as recall=0.9"),
        (f"{TRAIN} --loss mae", "use absolute"),
        (f"{TRAIN} --time soon", "90s, 5m or 1.5h"),
        (f"{TRAIN} --max-iter 5", "use --epochs, or --time"),
        (f"{TRAIN} --random_state 5", "use --seed"),
        (f"{TRAIN} --cat-features region", "use --categorical"),
        (f"{TRAIN} --optimizer sgd", "did you mean '--optimiser'?"),
        (f"{TRAIN} --output run", "use --out"),
        (f"{TRAIN} -o run", "use --out"),
        (f"{TRAIN} --frobnicate", "--help-all"),
        (f"{TRAIN} size", "follows --target"),
        (f"{TRAIN} --hidden 64 64", "commas and no spaces"),
        (f"{TRAIN} --target", "requires an argument"),
        (f"{TRAIN} --ignore region --ignore=income", "give it once, with commas"),
        ("predict run people.csv --coverage 0.8 --coverage 0.9", "--coverage is repeated"),
        ("train peeple.csv", "did you mean people.csv?"),
        ("predict people.csv run", "the model comes before the data"),
        ("evaluate people.csv run/model.safetensors", "the model comes before the data"),
        ("drift people.csv run", "the model comes before the data"),
        ("update people.csv run", "the model comes before the data"),
        ("compare people.csv run run", "the model comes before the data"),
        ("predict run", "For example: densefit predict runs/titanic new.csv"),
        ("predict run people.csv --max-iter 5", "predict has no option --max-iter"),
        ("fit people.csv", "did you mean train?"),
        ("people.csv", "densefit --help lists them"),
        ("--quiet train people.csv", "a command comes before --quiet"),
    ],
)
def test_a_mistaken_command_gets_a_hint(people_model, line, hint):
    people().to_csv("people.csv", index=False)
    Path("run").mkdir()
    people_model.save("run/model.safetensors")
    assert hint in refusal(*line.split())


@pytest.mark.parametrize(
    ("keywords", "hint"),
    [
        ({"test": 0.2}, "rows of its own"),
        ({"labels": "size"}, "target="),
        ({"loss": "mae"}, "use absolute"),
        ({"max_iter": 5}, "use epochs"),
        ({"random_state": 1}, "use seed"),
        ({"hidden_layer_sizes": (8,)}, "use hidden"),
        ({"eval_metric": "AUC"}, "use metric"),
        ({"eval_set": blobs()}, "use validation_data"),
        ({"n_jobs": 2}, "use threads"),
        ({"epoch": 2}, "did you mean 'epochs'?"),
    ],
)
def test_a_mistaken_keyword_gets_a_hint(keywords, hint):
    with pytest.raises(densefit.DensefitError, match=re.escape(hint)):
        densefit.train(people(), **keywords)


@pytest.mark.parametrize(
    ("written", "seconds"), [("90", 90), ("90s", 90), ("5m", 300), ("5 min", 300), ("1.5h", 5400)]
)
def test_a_time_may_have_a_unit(written, seconds):
    Path("time.toml").write_text(f"time = '{written}'")
    assert make_config(time=written).time == make_config("time.toml").time == seconds


def test_the_command_takes_a_time_with_a_unit_and_options_with_underscores():
    command("train", "moons", "--time", "0.005m", "--batch_size", 32, "--folds", 1, "--no-report")
    config = densefit.load("runs/moons").config
    assert (config.time, config.batch_size) == (pytest.approx(0.3), 32)
