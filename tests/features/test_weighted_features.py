"""A weight of k is k rows in every fitted feature. Rows that are really repeated are the oracle."""

import numpy as np
import pandas as pd
import pytest
from helpers import quick

from densefit.features.tables.target_encoding import Outcomes, TargetEncoding


def table(rows=1200, seed=0):
    random = np.random.default_rng(seed)
    shop, amount = random.integers(40, size=rows), random.integers(100, size=rows)
    x = random.lognormal(size=rows)
    return pd.DataFrame(
        {
            "x": x,
            "amount": amount,
            "shop": [f"s{n}" for n in shop],
            "y": (amount == 50) | (np.log(x) + shop % 2 * 2 + random.normal(size=rows) > 2),
            "weight": random.integers(1, 5, rows).astype(float),
        }
    )


def features(frame, **settings):
    """The first network's features for some other rows."""
    fixed = {"steps": 1, "epochs": None, "folds": 1, "validation": 0, "audit": False, "bins": 6}
    model = quick(frame, target="y", weight_column="weight", **fixed | settings)
    return model.predictor.members[0].features.dense(np.asarray(model.encode(table(200, seed=1))))


@pytest.mark.parametrize("kind", ["standard", "robust"])
def test_whole_weights_are_repeated_rows(kind):
    frame = table()
    repeated = frame.loc[frame.index.repeat(frame["weight"])].assign(weight=1.0)
    settings = {"features": kind, "ignore": "shop"}
    np.testing.assert_allclose(features(frame, **settings), features(repeated, **settings), 1e-6)


def test_fractional_weights_move_the_centre_to_the_weighted_mean():
    frame = table().assign(weight=lambda f: f["amount"] / 7 + np.pi)
    found = features(frame, features="standard", bins=0)[:, 1]
    mean = np.average(frame["amount"], weights=frame["weight"])
    spread = np.average((frame["amount"] - mean) ** 2, weights=frame["weight"]) ** 0.5
    np.testing.assert_allclose(found, (table(200, seed=1)["amount"] - mean) / spread, atol=0.05)


def test_the_scale_of_the_weights_and_rows_with_tiny_ones_change_nothing():
    frame = table()
    wild = table(300, seed=2).assign(x=1e9, amount=-5, shop="s1", y=True, weight=1e-6)
    expected = features(frame)
    np.testing.assert_array_equal(features(frame.assign(weight=frame["weight"] / 7)), expected)
    np.testing.assert_array_equal(features(pd.concat([frame, wild])), expected)


def test_target_encoding_weighs_rows_and_keeps_a_group_from_seeing_itself():
    random = np.random.default_rng(0)
    codes, targets = random.integers(50, size=(400, 1)).astype(float), random.normal(size=(400, 1))
    weights = random.integers(1, 5, 400)
    rows = np.repeat(np.arange(400), weights)
    weighted = TargetEncoding.fit((0,), codes, Outcomes.of(targets, weights, np.arange(400)))
    repeated = TargetEncoding.fit((0,), codes[rows], Outcomes.of(targets[rows], rows * 0 + 1, rows))
    np.testing.assert_allclose(weighted.figures, repeated.figures, atol=1e-6)
    assert not weighted.out_of_fold(codes, Outcomes.of(targets, weights, codes[:, 0])).any()
