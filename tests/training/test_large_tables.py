"""A large table trains from disk. The limit is lowered here, to make small tables large."""

import errno
import gc
import tracemalloc

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import command, press_ctrl_c, quick, refusal, same_weights

import densefit
from densefit.data import sampling
from densefit.runs.user_data import UserData
from densefit.training.splits.prepare import prepare


@pytest.fixture(autouse=True)
def _low_limits(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 4000)
    monkeypatch.setattr(sampling, "CHUNK_BYTES", 100_000)


def table(rows=20_000, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 4)).round(5), columns=list("abcd"))
    signal = frame["a"] * frame["b"] + np.sin(2 * frame["c"]) + 0.3 * random.normal(size=rows)
    return frame.assign(label=np.digitize(signal, [-0.7, 0, 0.7]))


def prepared(frame, **settings):
    config = densefit.Config(**settings)
    return prepare(UserData(frame).read(config, may_sample=True), config)


def trained_on(dataset, train):
    """The cells of all the rows that a network of this split gets."""
    shards = (dataset.stored.shard(n, train) for n in range(dataset.stored.shard_count))
    return np.vstack([train.inputs(), *(shard.inputs() for shard in shards)])


def test_every_row_is_trained_on_or_held_out_once_and_each_shard_is_like_the_whole():
    frame = table().sort_values("label")
    dataset = prepared(frame)
    cells = np.vstack([trained_on(dataset, dataset.first_train), dataset.first_validation.inputs()])
    assert sorted(map(tuple, cells)) == sorted(map(tuple, frame[list("abcd")].values))
    shares = frame["label"].value_counts(normalize=True).sort_index()
    assert dataset.stored.shard_count > 5
    for number in range(dataset.stored.shard_count):
        labels = dataset.stored.shard(number, dataset.first_train).labels
        np.testing.assert_allclose(np.bincount(labels) / len(labels), shares, atol=0.04)


def test_sorted_rows_on_disk_train_as_well_as_shuffled_rows_in_memory():
    table().sort_values("label").to_csv("t.csv", index=False)
    new, settings = table(seed=1), {"folds": 1, "refit": False}
    model = densefit.train("t.csv", out="run", test=new, **settings)
    expected = densefit.train(table(), in_memory=True, **settings).evaluate(new).loss
    assert model.metrics["test"]["loss"] < 1.02 * expected
    assert "cannot train from disk" in model.metrics["verdict"]
    assert "20,000 rows" in command("inspect", "t.csv").stdout


def test_a_table_of_many_categories_does_not_get_worse_as_it_becomes_large():
    random = np.random.default_rng(0)
    items = random.integers(600, size=6000)
    frame = pd.DataFrame({"item": [f"i{n}" for n in items], "x": random.normal(size=6000)})
    frame["y"] = random.normal(0, 3, 600)[items] + frame["x"] + random.normal(0, 0.5, 6000)
    small, large = (quick(frame[:rows], refit=False, audit=False) for rows in (3900, 4200))
    assert large.evaluate(frame[4200:]).rmse < 1.15 * small.evaluate(frame[4200:]).rmse


def test_no_stored_row_gives_away_a_validation_row():
    random, frame = np.random.default_rng(0), table()
    frame["d"] = frame["who"] = random.integers(300, size=len(frame))
    dataset = prepared(frame, group_column="who", target="label")
    held = dataset.first_validation.inputs()[:, 3]
    assert not np.isin(trained_on(dataset, dataset.first_train)[:, 3], held).any()

    dataset = prepared(pd.concat([table(10_000)] * 2))
    copies = set(map(tuple, dataset.first_validation.inputs()))
    assert not copies & set(map(tuple, trained_on(dataset, dataset.first_train)))

    frame = table().assign(d=random.permutation(20_000) / 7)
    dataset = prepared(frame, time_column="d")
    for fold in dataset.harder:
        times = trained_on(dataset, fold.train)[:, 3]
        assert times.max() < fold.scored.inputs()[:, 3].min()
        assert len(times) > 0.7 * (frame["d"] < times.max()).sum()


def test_test_rows_that_copy_stored_rows_do_not_count():
    model = quick(table(), epochs=1, test=pd.concat([table()[:300], table(100, seed=1)]))
    assert model.metrics["test"]["rows"] == 100


def test_a_class_that_the_sample_misses_is_still_a_class():
    frame = table().astype({"label": str})
    frame.loc[[7, 19_000, 19_001], "label"] = ["rare", "rarer", ""]
    for data in ([frame], [frame[list("abcd")], frame["label"]]):
        assert quick(*data, epochs=1).classes.tolist() == ["0", "1", "2", "3", "rare", "rarer"]


def test_text_categories_weights_and_numbers_work_from_disk():
    random, frame = np.random.default_rng(0), table(8000).drop(columns="label")
    shops, is_good = random.integers(100, size=8000), random.random(8000) < 0.5
    frame["shop"] = [f"s{shop}" for shop in shops]
    frame["note"] = [f"item {n} is {('poor', 'good')[int(g)]}" for n, g in enumerate(is_good)]
    labels, is_wrong = shops % 3 + 2.0 * is_good + frame["a"] / 10, random.random(8000) < 0.3
    model = densefit.DenseRegressor(random_state=0, epochs=6, folds=1).fit(
        frame, labels + 50 * is_wrong, sample_weight=~is_wrong
    )
    assert model.score(frame, labels) > 0.97


def test_a_run_resumes_exactly_and_refuses_a_changed_row_on_disk():
    (frame := table()).to_parquet("t.parquet")
    settings = {"epochs": 2, "check_every": 10, "report": False, "class_weight": "balanced"}
    with pytest.raises(densefit.Interrupted):
        quick("t.parquet", out="run", callbacks=press_ctrl_c(7), **settings)
    frame.assign(a=frame["a"].mask(frame.index == 12_345, 1.0)).to_parquet("t.parquet")
    with pytest.raises(densefit.DensefitError, match="has changed"):
        densefit.train(resume="run", callbacks=press_ctrl_c(0))
    frame.to_parquet("t.parquet")
    resumed = densefit.train(resume="run", callbacks=press_ctrl_c(0))
    assert same_weights(resumed, quick("t.parquet", **settings))


def test_memory_does_not_grow_with_the_rows_and_the_store_is_removed():
    peaks = []
    for rows in (20_000, 20_000, 200_000):  # The first run compiles and imports.
        table(rows).to_parquet("t.parquet")
        tracemalloc.start()
        model = quick("t.parquet", epochs=None, steps=50, threads=1, validation=0.2)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1] + 500_000
    gc.collect()
    files = psutil.Process().num_fds()
    models = [model, quick("t.parquet", epochs=None, steps=5, threads=1)]
    assert psutil.Process().num_fds() == files, models


def test_a_full_disk_gets_a_clear_error(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    table().to_csv("t.csv", index=False)
    monkeypatch.setattr("densefit.support.spool.pickle.dump", full)
    assert "(No space left on device); make room there" in refusal("train", "t.csv")
