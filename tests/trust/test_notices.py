"""What is left out, guessed or unlike training reaches a script as one warning each."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, notices, people, quick, real_data, stripes

import densefit
from densefit import DensefitError


@pytest.fixture(scope="module")
def model():
    return quick(people(), target="size")


@pytest.mark.parametrize(
    ("cells", "parts"),
    [
        ([-999, 9999, 1.7], ["2 cells far outside", "1.46 to 1.9", "'-999'"]),
        ([170, 182, 165], ["3 cells far outside", "'170'"]),
        ([np.nan] * 3, ["3 cells with no value"]),
        (["#REF!"] * 3, ["3 cells that cannot be read", "'#REF!'"]),
    ],
)
def test_one_notice_for_a_column_that_is_unlike_training(model, cells, parts):
    _, (notice,) = notices(model.predict, people(3).assign(height=cells))
    assert all(part in notice for part in ["'height'", *parts])


def test_rows_from_one_end_of_the_training_range_give_no_notice(model):
    richest = people(2000, seed=1).query("86_000 < income < 89_000").assign(height=1.7)
    assert len(richest) > 50
    assert notices(model.predict, richest)[1] == []


@pytest.mark.parametrize("cell", ["#REF!", "tall"])
def test_a_column_of_which_nothing_can_be_read_is_an_error(model, cell):
    with pytest.raises(
        DensefitError, match=f"none of the 50 filled cells of column 'height'.*{cell}"
    ):
        model.predict(people(50).assign(height=cell))


def test_arrays_on_another_scale():
    inputs, labels = blobs()
    _, (notice,) = notices(quick(inputs, labels).predict, inputs * 255)
    assert "far outside training's range" in notice
    images, labels = stripes()
    assert "outside" in notices(quick(images, labels).predict, images * 2.0)[1][0]
    with pytest.raises(DensefitError, match="trained on pixels from 0 to 255"):
        quick(images, labels).predict(images.astype(np.uint16) * 257)


def test_data_like_the_training_data_gives_no_notice():
    model, found = notices(densefit.train, people(), target="size")
    assert found + notices(model.evaluate, people(500, seed=1))[1] == []
    assert notices(quick(*blobs()).predict, blobs(2000, seed=1)[0])[1] == []


@pytest.mark.parametrize("entry", ["train", "estimator", "search", "curve"])
def test_training_warns_of_each_thing_once(entry):
    frame = people().assign(site="north", id=np.arange(200))
    frame["height"] = frame["height"].astype(object).mask(frame.index == 3, "1..7")
    inputs, labels = frame.drop(columns="size"), frame["size"].mask(frame.index < 2)
    work = {
        "train": lambda: densefit.train(inputs, labels),
        "estimator": lambda: densefit.DenseClassifier().fit(inputs, labels),
        "search": lambda: densefit.search(inputs, labels, trials=2, epochs=20),
        "curve": lambda: densefit.curve(inputs, labels, points=2, epochs=20),
    }[entry]
    found = notices(work)[1]
    for part in ("(constant): 'site'", "(id): 'id'", "'1..7'", "2 rows with no label"):
        assert sum(part in notice for notice in found) == 1
    assert len(found) == 4


def test_a_guessed_target_is_a_warning_at_the_user_s_own_line():
    with warnings.catch_warnings(record=True, action="always") as caught:
        densefit.train(real_data("tables/penguins.csv"), epochs=1)
    assert "Target: 'year' (the last column)" in str(caught[0].message)
    assert (caught[0].category, caught[0].filename) == (densefit.DensefitWarning, __file__)


def test_indexes_in_different_orders():
    frame = people()
    assert (
        "different orders"
        in notices(quick, frame[["height"]].sort_values("height"), frame["size"])[1][0]
    )
    assert notices(quick, frame[["height"]].set_axis(frame.index + 500), frame["size"])[1] == []


def test_dates_with_a_zone_that_training_lacked():
    days = pd.date_range("2024", periods=60)
    model = quick(pd.DataFrame({"day": days, "kind": days.day > 9}))
    assert (
        "time zone" in notices(model.predict, pd.DataFrame({"day": days.tz_localize("UTC")}))[1][0]
    )
