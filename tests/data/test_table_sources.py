"""Every way to deliver a table gives the model that a data frame gives."""

import datetime
import gzip
import io
import json
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pyreadstat
import pytest
from helpers import (
    barely,
    command,
    echoed,
    kinds,
    notices,
    people,
    predicted,
    quick,
    refusal,
    same_weights,
    write,
)
from typer.testing import CliRunner

import densefit
from densefit.cli import app


def as_json(orient):
    return lambda frame: frame.to_json("t.json", orient=orient) or "t.json"


def as_parquet(name):
    return lambda frame: frame.to_parquet(name, compression="gzip") or name


def csv_parts(frame):
    Path("parts").mkdir()
    for number in range(12):
        part = frame[17 * number : 17 * (number + 1)]
        part.iloc[:, :: -1 if number % 2 else 1].to_csv(f"parts/{number}.csv.gz", index=False)
    return write("parts/README.md", "People") and "parts"


def arrow_stream(frame):
    with pa.ipc.new_stream("t.arrow", pa.table(frame).schema) as writer:
        writer.write_table(pa.table(frame), 17)
    return "t.arrow"


class Exporter:
    def __init__(self, frame):
        self.reader = pa.table(frame).to_reader(17)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


FILES = {
    "feather": lambda frame: frame.to_feather("t.feather") or "t.feather",
    "arrow stream": arrow_stream,
    "stata": lambda frame: frame.to_stata("t.dta", write_index=False, version=118) or "t.dta",
    "spss": lambda frame: pyreadstat.write_sav(frame, "t.sav") or "t.sav",
    "sas": lambda frame: pyreadstat.write_xport(frame, "t.xpt") or "t.xpt",
    "folder": csv_parts,
    "pattern": lambda frame: csv_parts(frame) + "/*.csv.gz",
    **{orient: as_json(orient) for orient in ("columns", "split", "table", "index")},
    **{name: as_parquet(name) for name in ("t.parquet.gzip", "t.parquet.gz", "t.parq", "t")},
}
OBJECTS = {
    "lazy frame": lambda frame: pl.from_pandas(frame).lazy(),
    "dataset": lambda frame: pyarrow.dataset.dataset(pa.table(frame)),
    "stream": Exporter,
}


@pytest.mark.parametrize("kind", FILES)
def test_files(kind, people_model, monkeypatch):
    monkeypatch.setattr("densefit.data.batches.CELLS_PER_BATCH", 1)
    monkeypatch.setattr("densefit.data.tables.statistical._USUAL_BATCHES_AT_ONCE", 2)
    path = FILES[kind](people())
    assert same_weights(quick(path), people_model)
    answers = predicted(people_model, path)
    np.testing.assert_allclose(
        answers["p_large"], people_model.predict_proba(people())[:, 0], atol=1e-6
    )
    assert answers["row"].tolist() == list(range(1, 201))


@pytest.mark.parametrize("kind", OBJECTS)
def test_objects(kind, people_model):
    make, rows = OBJECTS[kind], people()
    assert same_weights(quick(make(rows)), people_model)
    assert same_weights(quick(make(rows.drop(columns="size")), rows["size"]), people_model)
    assert list(people_model.predict_frame(make(rows))["label"]) == list(people_model.predict(rows))


@pytest.mark.parametrize(
    "content",
    [
        people().to_csv(index=False).encode(),
        gzip.compress(people().to_json(orient="records", lines=True).encode()),
        people().to_parquet(),
    ],
    ids=["csv", "json lines", "parquet"],
)
def test_pipes(content, people_model):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()
    assert same_weights(quick("pipe"), people_model)
    people_model.save("model")
    written = CliRunner().invoke(app, ["predict", "model", "-"], input=content).stdout
    labels = pd.read_csv(io.StringIO(written))["label"]
    assert labels.tolist() == list(people_model.predict(people()))


def in_parts(*frames):
    Path("parts").mkdir()
    for number, frame in enumerate(frames):
        people(len(frame)).assign(**frame).to_parquet(f"parts/{number}.parquet")
    return "parts"


@pytest.mark.parametrize(
    ("first", "second", "meant"),
    [
        (None, ["u"], ["", "u"]),
        ([None], ["u"], ["", "u"]),
        ([1], [1.5], ["1", "1.5"]),
        ([1], ["u"], ["1", "u"]),
        (pd.Categorical(["a"]), pd.Categorical(range(300)).astype(str), ["a", "0", "1"]),
        ([datetime.date(2024, 1, 1)], [pd.Timestamp("2024-01-02 17:00")], ["2024-01-01 00:00:00"]),
    ],
)
def test_the_parts_schemas_are_unified(first, second, meant, people_model):
    earlier = pd.DataFrame(index=[0]) if first is None else pd.DataFrame({"c": first})
    folder = in_parts(earlier, pd.DataFrame({"c": second}))
    assert echoed(people_model, "c", folder)[: len(meant)] == meant


def test_folder_names_are_columns_of_the_type_that_was_written(height_model):
    rows = people().assign(zip=["02111", "10001"] * 100, shop=pd.Categorical([3, 17] * 100))
    rows.assign(region=rows["region"].mask(rows.index < 9)).to_parquet(
        "hive", partition_cols=["zip", "shop", "region"]
    )
    found = kinds(quick("hive", target="size"))
    assert (found["zip"], found["shop"]) == ("category", "category")
    assert set(echoed(height_model, "region", "hive")) == {"", "NA", "EU", "Côte d'Azur"}
    pl.from_pandas(people().assign(year=[2023, 2024] * 100)).write_parquet("h", partition_by="year")
    assert list(kinds(barely("h", target="size"))) == ["height", "income", "region", "year"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": "x,y", "_delta_log/0.json": "{}"}, "a Delta table"),
        ({"train.csv": "x,y", "test.csv": "x,y"}, "--test"),
        ({"sales.csv": "x,y", "shops.csv": "a,b"}, "different columns"),
    ],
)
def test_folders_that_are_not_one_table(files, cause):
    for name, header in files.items():
        write(f"data/{name}", header, "1,2", "3,4")
    assert cause in refusal("train", "data")


def test_predictions_never_replace_a_part(people_model):
    people_model.save("model")
    part = csv_parts(people()) + "/0.csv.gz"
    assert "also an input" in refusal("predict", "model", "parts", "--out", part, "--overwrite")


def test_spark_s_timestamps_do_not_overflow(height_model):
    table = pa.table({"until": [datetime.datetime(9999, 12, 31)], "height": [1.7]})
    pyarrow.parquet.write_table(
        table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert echoed(height_model, "until", "t.parquet") == ["9999-12-31 00:00:00"]


def test_value_labels_and_declared_missing_codes(height_model):
    rows = pd.DataFrame({"sex": [1.0, 2, 9], "age": [30.0, 99, 41], "shop": [7.0, 8, 7]})
    pyreadstat.write_sav(
        pd.concat([rows] * 10).assign(height=people(30)["height"].to_numpy()),
        "t.sav",
        variable_value_labels={"sex": {1: "male", 2: "female", 9: "refused"}},
        missing_ranges={"sex": [9], "age": [99]},
        variable_measure={"shop": "nominal"},
    )
    assert echoed(height_model, "sex", "t.sav")[:3] == ["male", "female", ""]
    assert echoed(height_model, "age", "t.sav")[:3] == ["30", "", "41"]
    assert kinds(barely("t.sav"))["shop"] == "category"


@pytest.fixture(scope="module")
def class_model():
    return barely(pd.DataFrame({"class": ["a", "b"] * 10, "y": [0, 0, 1, 1] * 5}), target="y")


@pytest.mark.parametrize(
    ("attribute", "rows", "meant"),
    [
        ("'start date' numeric", ["1,a", "?,b"], ["1", ""]),
        ("x integer [1,10] % a range", ["1,a % one", "2.5\tb"], ["1", "2.5"]),
        ("x { 'p q', r }", ["'p q' ,a,{5}", "r,b"], ["p q", "r"]),
        ("x string", [r"'it\'s 5%, or so',a"], ["it's 5%, or so"]),
        ("x real", ["{1 b}", "{0 3, 1 a}"], ["0", "3"]),
        ('x date "dd-MM-yyyy"', ["01-02-2024,a"], ["2024-02-01 00:00:00"]),
    ],
)
def test_arff(attribute, rows, meant, class_model):
    head = ["@relation r", f"@ATTRIBUTE\t{attribute}", "@attribute class {a,b}", "@data"]
    name = "start date" if "start date" in attribute else "x"
    assert echoed(class_model, name, write("t.arff", *head, *rows)) == meant


def test_other_layouts_of_json(people_model):
    rows = people(3)
    wrapped = {"count": 3, "results": rows.to_dict("records")}
    for document in (wrapped, rows.to_dict("list"), rows.values.tolist()):
        path = write("t.json", "", json.dumps(document, indent=1))
        np.testing.assert_array_equal(people_model.encode(path), people_model.encode(rows))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("gbk", ["北京", "上海", "广州", "合格", "不合格"]),
        ("cp932", ["東京", "大阪", "京都", "合格", "不合格"]),
        ("cp949", ["서울", "부산", "대구", "합격", "불합격"]),
        ("cp1250", ["Plzeň", "Třebíč", "Děčín", "přijat", "zamítnut"]),
    ],
)
def test_any_encoding_but_utf_8_is_named(encoding, words):
    rows = people().assign(region=(words[:3] * 67)[:200], size=words[3:] * 100)
    rows.to_csv("t.csv", index=False, encoding=encoding)
    model, found = notices(quick, "t.csv", target="size")
    assert set(model.classes) == set(words[3:])
    assert any("--encoding" in notice for notice in found)


def test_predictions_in_parquet_and_in_csv_are_exact():
    rows = people().assign(
        id=[("+44 20 7946", "-ve", "=1+")[n % 3] + str(n) for n in range(200)],
        size=1.7e9 + people()["height"],
    )
    rows.to_parquet("t.parquet")
    model = quick(rows, target="size", out="run", report=False)
    for name in ("a.parquet", "a.parquet", "a.csv"):
        assert command("predict", "run", "t.parquet", "--out", name).exit_code == 0
    exact, text = pd.read_parquet("a.parquet"), pd.read_csv("a.csv", float_precision="round_trip")
    assert exact["prediction"].tolist() == text["prediction"].tolist()
    np.testing.assert_allclose(exact["prediction"], model.predict(rows), rtol=1e-15)
    assert exact["id"].tolist() == rows["id"].tolist()
    assert text["id"][:3].tolist() == ["+44 20 79460", "-ve1", "'=1+2"]
    exact.assign(note="mine").to_parquet("a.parquet")
    assert "--overwrite" in refusal("predict", "run", "t.parquet", "--out", "a.parquet")


def test_a_masked_input_is_not_bared():
    inputs = np.ma.masked_less(people()[["height", "income"]].to_numpy(), 1.6)
    with pytest.raises(densefit.DensefitError, match="NaN"):
        quick(inputs, people()["size"])
