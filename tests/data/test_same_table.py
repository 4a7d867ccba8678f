"""A table is the same table by whatever source it arrives, with all of its rows in order."""

import sqlite3
from contextlib import closing
from pathlib import Path

import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from helpers import barely, kinds, notices, people, predicted, quick, refusal, same_weights

import densefit
from densefit.data.options import ReadOptions
from densefit.data.sources import load_dataset


def random_table(seed, rows=90):
    """Columns of every common type, in a random order, with gaps and repeated rows."""
    random = np.random.default_rng(seed)
    columns = {
        "weight": random.normal(70, 9, rows).round(2),
        "visits": random.poisson(4, rows),
        "season": random.choice(["Summer", "Winter", "Total", "Côte"], rows),
        "member": random.random(rows) < 0.4,
        "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D"),
        "rebate": np.where(random.random(rows) < 0.2, np.nan, random.random(rows).round(3)),
    }
    table = pd.DataFrame({name: columns[name] for name in random.permutation(list(columns))})
    outcome = table["weight"] + random.normal(size=rows).round(2)
    table["outcome"] = np.where(outcome > 70, "high", "low") if seed % 2 else outcome.round(2)
    return table.iloc[random.integers(rows, size=rows)].reset_index(drop=True)


def saved(method, name, **options):
    def save(table):
        getattr(table, method)(name, **options)
        return name

    return save


def in_sqlite(table):
    with closing(sqlite3.connect("t.sqlite")) as database:
        # SQLite has no type for booleans, and would store them as plain numbers.
        table = table.astype(dict.fromkeys(table.select_dtypes(bool), str))
        table.to_sql("t", database, index=False)
    return "t.sqlite"


def in_duckdb(table):
    with duckdb.connect("t.duckdb") as database:
        database.from_arrow(pa.table(table)).create("t")
    return "t.duckdb"


def in_parts(table):
    Path("parts").mkdir()
    for start in range(0, len(table), 8):
        table[start : start + 8].to_parquet(f"parts/part-{start:02}.parquet")
    return "parts"


KEEPING_AN_INDEX = {
    "pandas": lambda table: table,
    "arrow": pa.Table.from_pandas,
    "dataset": lambda table: pyarrow.dataset.dataset(in_parts(table)),
    "dask": lambda table: dask.dataframe.from_pandas(table, 3, sort=False),
    "parquet": saved("to_parquet", "t.parquet"),
    "feather": saved("to_feather", "t.feather"),
    "json table": saved("to_json", "t.json", orient="table"),
    "parts": in_parts,
}
SOURCES = KEEPING_AN_INDEX | {
    "csv": saved("to_csv", "t.csv", index=False),
    "json lines": saved("to_json", "t.jsonl", orient="records", lines=True, date_format="iso"),
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "sqlite": in_sqlite,
    "duckdb": in_duckdb,
}


@pytest.fixture(scope="module", params=[0, 1])
def trained(request):
    table = random_table(request.param)
    return table, quick(table, epochs=2)


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_columns_task_and_answers(source, trained, monkeypatch):
    monkeypatch.setattr("densefit.data.batches.CELLS_PER_BATCH", 1)
    table, expected = trained
    data = SOURCES[source](table)
    model = quick(data, epochs=2)
    assert (kinds(model), model.task) == (kinds(expected), expected.task)
    assert same_weights(model, expected)
    answers = [expected.predict(data)]
    if isinstance(data, str):
        answers.append(predicted(expected, data).iloc[:, 1])
    for found in answers:
        pd.testing.assert_series_equal(
            pd.Series(list(found)), pd.Series(list(expected.predict(table))), check_dtype=False
        )


def shuffling_frame(table, runs):
    """A lazy frame that counts its runs, and gives its rows in another order each time."""

    def shuffled(frame):
        runs.append(frame.height)
        return frame.sample(fraction=1, shuffle=True, seed=len(runs))

    return pl.from_pandas(table).lazy().map_batches(shuffled)


@pytest.mark.parametrize("source", ["sqlite", "duckdb", "lazy polars", "lazy polars 1.33"])
def test_a_large_query_in_random_order_gives_each_row_once(source, monkeypatch):
    monkeypatch.setattr("densefit.data.sampling.MOST_ROWS", 100)
    table, runs = people(600).assign(number=range(600)), []
    if source.startswith("lazy"):
        if source.endswith("1.33"):
            monkeypatch.delattr(pl.LazyFrame, "collect_batches")
        data, query = shuffling_frame(table, runs), None
    else:
        data, query = SOURCES[source](table), "SELECT * FROM t ORDER BY random()"
    raw = load_dataset(data, None, ReadOptions(target="size", query=query), may_sample=True)
    pieces = [raw.train, *(examples for _, examples in raw.remainder.chunks())]
    numbers = np.concatenate([piece.inputs.columns["number"].as_given() for piece in pieces])
    assert sorted(numbers) == list(range(600))
    assert len(runs) <= 1


def test_models_of_different_columns_get_the_rows_of_one_run(people_model, height_model):
    runs = []
    found = densefit.compare(people_model, height_model, shuffling_frame(people(), runs))
    expected = densefit.compare(people_model, height_model, people())
    assert found.differences["loss"][:4] == pytest.approx(expected.differences["loss"][:4])
    assert runs == [200]


def test_a_dask_frame_and_a_series_are_matched_by_name(people_model):
    rows = people().iloc[:, ::-1]
    expected = people_model.predict_proba(rows)
    np.testing.assert_array_equal(people_model.predict_proba(SOURCES["dask"](rows)), expected)
    np.testing.assert_allclose(people_model.predict_proba(rows.iloc[3]), expected[[3]], atol=1e-6)


DAYS = pd.date_range("2022-01-03", periods=40)


def inputs_seen(model):
    """The columns beside the target, whether the model uses them or left them out."""
    return {*kinds(model), *model.schema.left_out}


@pytest.mark.parametrize("source", KEEPING_AN_INDEX)
@pytest.mark.parametrize(
    ("index", "column", "has_notice"),
    [
        (pd.Index(np.arange(40) ** 2), None, False),
        (pd.Index([f"c{number}" for number in range(40)], name="customer"), None, True),
        (pd.RangeIndex(1980, 2020, name="year"), None, True),
        (DAYS.rename("day"), "day", False),
        (DAYS, "index", False),
    ],
)
def test_an_index_is_a_column_only_if_it_holds_dates(source, index, column, has_notice):
    model, said = notices(barely, KEEPING_AN_INDEX[source](people(40).set_axis(index)))
    assert inputs_seen(model) == {*filter(None, [column]), "height", "income", "region"}
    assert any("index" in notice for notice in said) == has_notice


@pytest.mark.parametrize("source", ["pandas", "arrow", "parquet"])
def test_an_index_that_repeats_a_column_adds_nothing(source):
    rows = people(40).assign(day=DAYS).set_index("day", drop=False)
    for data in (rows, rows.rename_axis(None)):
        assert inputs_seen(barely(SOURCES[source](data), target="size")) == set(rows) - {"size"}


def test_a_model_finds_its_columns_in_an_index(people_model):
    rows = people(40).set_axis(DAYS.rename("day"))
    dated = quick(rows)
    assert same_weights(dated, quick(rows.reset_index()))
    np.testing.assert_array_equal(dated.encode(rows), dated.encode(rows.reset_index()))
    np.testing.assert_array_equal(dated.encode(rows[3:4]), dated.encode(rows)[3:4])
    for data in (rows, rows.set_index("region", append=True)):
        found, said = notices(people_model.encode, pa.Table.from_pandas(data))
        np.testing.assert_array_equal(found, people_model.encode(people(40)))
        assert not said
    numbers = rows[["height", "income"]]
    of_matrix = quick(numbers.to_numpy(), rows[["size"]])
    np.testing.assert_array_equal(of_matrix.predict(numbers), of_matrix.predict(numbers.to_numpy()))


def test_a_library_that_keeps_no_index_does_not_make_it_an_input():
    people().sample(frac=1, random_state=0).to_parquet("t.parquet")
    assert inputs_seen(barely(pl.read_parquet("t.parquet"))) == {"height", "income", "region"}


def test_a_run_folder_is_no_data(people_model):
    Path("data").mkdir()
    people().to_csv("data/people.csv", index=False)
    quick("data", out="digits", report=False)
    assert "is a run folder" in refusal("train", "digits")
    Path("digits").rename("data/run")
    assert same_weights(quick("data"), people_model)


def test_columns_of_different_lengths(people_model):
    with pytest.raises(densefit.DensefitError, match="different lengths"):
        people_model.predict({"height": [1.7], "income": [1, 2], "region": ["EU"]})
