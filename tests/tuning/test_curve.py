import json
from pathlib import Path

import pytest
from helpers import command

import densefit
from densefit.tuning.curve import CurvePoint, interpret_curve


def test_the_command_trains_geometric_sizes_for_the_same_steps():
    line = (
        "curve",
        "digits",
        "--points",
        4,
        "--smallest",
        6,
        "--epochs",
        6,
        "--convergence",
        "--json",
    )
    points = json.loads(command(*line).stdout)["points"]
    assert [point["rows"] for point in points] == [6, 36, 216, 1296]
    accuracies = [point["validation_accuracy"] for point in points]
    assert accuracies == sorted(accuracies)
    assert "Convergence with 36 rows" in Path("runs/digits-curve/report.html").read_text()
    assert len(Path("runs/digits-curve/curve.csv").read_text().splitlines()) == 5


def test_a_linear_model_of_moons_is_told_to_grow():
    result = densefit.curve("moons", hidden=(), bins=0, points=3, smallest=100, validation=0.4)
    assert len({point.history[-1].step for point in result.points}) == 1
    assert result.reading.startswith("A larger model")


@pytest.mark.parametrize(
    ("half", "full", "training", "start"),
    [
        (0.7, 0.8, 1.0, "More data should"),
        (0.8, 0.8, 1.0, "More data now helps only"),
        (0.999, 1, 1, "Neither"),
    ],
)
def test_readings(half, full, training, start):
    assert interpret_curve(
        [CurvePoint(50, 0, 0, 1, half, []), CurvePoint(100, 0, 0, training, full, [])]
    ).startswith(start)
