"""Where a model came from: its release, its id, and the hash of its data."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import ROOT, barely, blobs, churners, notices, people, quick, stripes
from scipy.sparse import csr_array

import densefit
from densefit.data import sampling


def data_hash(*data, **settings):
    return barely(*data, **settings).provenance.data_hash


def test_it_survives_saving_and_is_in_the_metrics():
    frame = people()
    frame.loc[:2, "size"] = None
    model = barely(frame, out="run", report=False)
    provenance = model.provenance
    assert (provenance.version, provenance.rows) == (densefit.__version__, 197)
    assert densefit.load("run/model.safetensors").provenance == provenance
    assert json.loads(Path("run/metrics.json").read_text())["provenance"] == provenance.to_dict()


def test_a_repeated_run_gives_the_same_file_and_another_model_has_another_id():
    model = barely(people())
    model.save("first")
    barely(people()).save("second")
    assert Path("first").read_bytes() == Path("second").read_bytes()
    others = [barely(people(), seed=1), barely(people(), decide="f1"), model.decided("f1")]
    others += [barely(people(), metric="f1_macro"), barely(people(), calibrate=False)]
    assert len({one.provenance.model_id for one in [model, *others]}) == 6
    assert {one.provenance.data_hash for one in others} == {model.provenance.data_hash}
    assert model.decided().provenance == model.provenance


def test_an_update_has_a_new_id_and_describes_its_own_rows():
    model = quick(churners(400), backend="numpy")
    new = churners(100, seed=1)
    updated = model.update(new, out="run", backend="numpy")
    assert updated.provenance.model_id != model.provenance.model_id
    assert (updated.provenance.data_hash, updated.provenance.rows) == (data_hash(new), 100)
    assert densefit.load("run").metrics["provenance"] == updated.provenance.to_dict()


def test_each_pass_of_an_estimator_has_a_new_id():
    regressor = densefit.DenseRegressor(hidden=(), epochs=1, folds=1, backend="numpy")
    inputs, labels = blobs()
    fitted = regressor.fit(inputs, labels).model_.provenance
    passed = regressor.partial_fit(inputs, labels).model_.provenance
    assert (passed.data_hash, passed.rows) == (fitted.data_hash, 300)
    assert passed.model_id != fitted.model_id


def varied_table():
    frame = people()
    frame["joined"] = pd.date_range("2020-01-01", periods=200, freq="12h")
    frame["member"] = frame["income"] % 2 == 0
    frame["ratio"] = np.random.default_rng(0).normal(size=200)
    frame["seat"] = np.tile(["3a", "3b"], 100)
    frame.loc[5, ["ratio", "seat"]] = None
    return frame[frame["region"] != "NA"].reset_index(drop=True)


def test_the_same_table_has_the_same_hash_from_any_source_and_in_any_order():
    frame = varied_table()
    frame.to_csv("table.csv", index=False)
    frame.to_parquet("table.parquet")
    sources = [
        "table.csv",
        "table.parquet",
        pd.read_csv("table.csv"),
        pl.from_pandas(frame),
        frame.iloc[::-1, ::-1],
    ]
    expected = data_hash(frame.drop(columns="size"), frame["size"])
    assert [data_hash(source, target="size") for source in sources] == [expected] * len(sources)


def test_any_change_to_a_table_changes_its_hash():
    frame = varied_table()
    tables = [frame, frame[1:], pd.concat([frame, frame[:2]]), frame.rename(columns={"ratio": "r"})]
    for name in frame:
        # Each column keeps its values, and only two rows swap them.
        rows = frame[name].drop_duplicates().index[:2]
        swapped = frame.copy()
        swapped.loc[rows, name] = frame.loc[rows[::-1], name].to_numpy()
        tables.append(swapped)
    hashes = [data_hash(table, target="size") for table in tables]
    hashes.append(data_hash(frame, target="size", sample_weight=np.full(len(frame), 2)))
    assert len(set(hashes)) == len(hashes)


@pytest.mark.parametrize(
    ("make", "convert"), [(stripes, np.array), (blobs, np.array), (blobs, csr_array)]
)
def test_images_and_matrices_have_a_hash(make, convert):
    inputs, labels = make()
    before = data_hash(convert(inputs), labels)
    assert data_hash(convert(inputs), labels) == before
    inputs.flat[-1] += 1
    assert data_hash(convert(inputs), labels) != before


def test_a_table_on_disk_has_the_hash_of_all_its_rows(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 400)
    monkeypatch.setattr(sampling, "CHUNK_BYTES", 8000)
    churners(1500).to_csv("table.csv", index=False)
    on_disk = barely("table.csv").provenance
    assert (on_disk.data_hash, on_disk.rows) == (data_hash("table.csv", in_memory=True), 1500)


@pytest.mark.parametrize("name", ["format-1/table", "format-2/classes", "format-3/images"])
def test_an_older_file_has_only_an_id(name):
    path = ROOT / f"tests/fixtures/{name}.safetensors"
    model = densefit.load(path)
    model_id = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    expected = {"version": None, "model_id": model_id, "data_hash": None, "rows": None}
    assert model.provenance.to_dict() == expected
    model.save("again")
    assert densefit.load("again").provenance == model.provenance


def test_a_config_says_when_it_is_run_on_other_data():
    people().to_csv("table.csv", index=False)
    model = barely("table.csv", out="run", report=False)
    for config in ("run/config.toml", model.config):
        _, said = notices(densefit.train, people(), config=config)
        assert not [notice for notice in said if "other data" in notice]
        other, said = notices(densefit.train, people(seed=1), config=config)
        assert [notice for notice in said if "recorded for other data" in notice]
        assert other.config.data_hash == other.provenance.data_hash
