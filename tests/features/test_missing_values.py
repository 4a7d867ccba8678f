"""What a network learns from missing values."""

import numpy as np
import pandas as pd

import densefit


def sites(seed):
    """Five measurements that tell two kinds apart, and a site that is right 95% of the time."""
    random, kinds = np.random.default_rng(seed), np.arange(300) % 2
    rows = pd.DataFrame(random.normal(size=(300, 5)) + 2 * kinds[:, None]).add_prefix("x")
    rows["site"] = np.where((kinds == 1) ^ (random.random(300) < 0.05), "north", "south")
    return rows, kinds


def test_one_unmeasured_row_does_not_decide_the_label_of_all_others():
    chances = []
    for rows, kinds in map(sites, range(4)):
        rows.iloc[:2, :5], rows.loc[:1, "site"] = np.nan, ["south", "north"]
        model = densefit.train(rows.drop(1), np.delete(kinds, 1))
        chances.append(model.predict_proba(rows.loc[[1]])[0, 1])
    assert np.mean(chances) > 0.5


def test_a_gap_that_many_rows_of_one_class_have_is_learnt():
    rows, kinds = sites(0)
    rows = rows[["x0"]].assign(noise=np.random.default_rng(1).normal(size=300))
    rows.loc[:40:2, "noise"] = np.nan
    model = densefit.train(rows, kinds)
    undecided = model.predict_proba(pd.DataFrame({"x0": [1.0, 1.0], "noise": [0.0, np.nan]}))
    assert undecided[0, 0] < 0.7 < undecided[1, 0]
