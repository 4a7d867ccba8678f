import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command

import densefit

BRIEF = {"target": "y", "members": (), "threads": 1}


def test_the_command_trains_geometric_sizes_for_the_same_steps():
    line = "curve digits --points 4 --smallest 6 --epochs 6 --convergence --json"
    points = json.loads(command(*line.split()).stdout)["points"]
    assert [point["rows"] for point in points] == [6, 36, 216, 1296]
    accuracies = [point["validation_accuracy"] for point in points]
    assert accuracies == sorted(accuracies)
    assert "Convergence with 36 rows" in Path("runs/digits-curve/report.html").read_text()
    assert len(Path("runs/digits-curve/curve.csv").read_text().splitlines()) == 5


def test_a_linear_model_of_moons_is_told_to_grow():
    settings = {"hidden": (), "bins": 0, "folds": 1, "validation": 0.4}
    result = densefit.curve("moons", points=3, smallest=100, **settings)
    assert len({point.history[-1].step for point in result.points}) == 1
    assert "a larger model" in result.reading


def test_more_data_is_advised_where_it_helps_and_not_for_noise():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, 6)), columns=list("abcdef"))
    noise = random.normal(size=300)
    frame["y"] = frame["a"] * frame["b"] + frame["c"] * frame["d"] + 0.1 * noise
    settings = BRIEF | {"points": 2, "smallest": 100, "folds": 4}
    assert densefit.curve(frame, **settings).reading.startswith("More data should help")
    assert "too far apart" in densefit.curve(frame, **settings | {"smallest": 10}).reading
    reading = densefit.curve(frame.assign(y=noise), **settings).reading
    assert "not clearly better than guessing" in reading


@pytest.mark.parametrize("kind", ["time", "groups", "given"])
def test_the_last_point_is_what_train_reports(kind):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"x": random.normal(size=60), "y": random.normal(size=60).cumsum()})
    settings = BRIEF | {"folds": 2, "steps": 40}
    if kind == "time":
        frame["day"] = pd.date_range("2024-01-01", periods=60)
        settings["time_column"] = "day"
    elif kind == "groups":
        settings["groups"] = np.arange(60) // 3
    else:
        settings["validation_data"] = frame[40:]
        frame = frame[:40]
    smaller, full = densefit.curve(frame, points=2, **settings).points
    metrics = densefit.train(frame, **settings).metrics
    assert metrics["split"]["kind"] == kind
    assert full.validation_score == metrics["validation"]["r2"] != smaller.validation_score
