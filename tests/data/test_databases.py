"""A query gives the model that its rows would give in a frame, and changes nothing."""

import os
import secrets
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi
from helpers import (
    command,
    echoed,
    kinds,
    people,
    predicted,
    press_ctrl_c,
    quick,
    refusal,
    same_weights,
    skip_without,
)

import densefit
from densefit.data.options import ReadOptions
from densefit.data.sources import open_source

PASSWORD = f"p@ss/{secrets.token_hex(6)}"


@pytest.fixture(scope="module")
def server():
    """A PostgreSQL of the tests' own, as the URL of its database."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not found:
        skip_without("PostgreSQL")
    programs, user = Path(found).resolve().parent, "nobody" if os.geteuid() == 0 else None
    with closing(socket.create_server(("127.0.0.1", 0))) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:  # The server refuses to run as root.
            shutil.chown(folder, user)

        def run(program, *arguments):
            line = [programs / program, "--pgdata=data", *arguments]
            subprocess.run(line, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=ada", "--pwfile=password", "--auth=scram-sha-256", "-NEUTF8")
        run(
            "pg_ctl",
            "start",
            "--wait",
            "--log=log",
            f"--options=-h 127.0.0.1 -p {port} -k {folder}",
        )
        url = f"postgresql://ada:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        try:
            with dbapi.connect(url, autocommit=True) as database, database.cursor() as cursor:
                cursor.adbc_ingest("people", pa.table(people()))
                cursor.execute("CREATE SEQUENCE counter")
            yield url
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def database(request):
    if request.param == "postgresql":
        return request.getfixturevalue("server")
    if request.param == "sqlite":
        with closing(sqlite3.connect("my #1.db")) as connection:
            people().to_sql("people", connection, index=False)
    else:
        with duckdb.connect("my #1.db") as connection:
            connection.from_arrow(pa.table(people())).create("people")
    return "my #1.db"


@pytest.fixture(scope="module")
def from_frames():
    """The models of all the people, and of the rich ones."""
    rows = people()
    return quick(rows), quick(rows[rows["income"] > 20000])


def test_a_table_or_a_query_trains_evaluates_and_predicts(database, from_frames):
    rows, query = people(), "SELECT * FROM people WHERE income > 20000; "
    expected, expected_of_rich = from_frames
    assert same_weights(quick(database), expected)
    assert same_weights(quick(database, query="people"), expected)
    rows[rows["income"] <= 20000].to_csv("test.csv", index=False)
    model = quick(database, query=query, test="test.csv")
    rich = rows[rows["income"] > 20000]
    assert same_weights(model, expected_of_rich)
    answers = predicted(model, database, "--query", query)
    np.testing.assert_allclose(answers["p_large"], model.predict_proba(rich)[:, 0], atol=1e-6)
    assert command("evaluate", "predicting.safetensors", database, "--query", query).exit_code == 0
    assert "'people'" in refusal("train", database, "--query", "persons")
    assert "age" in refusal("train", database, "--query", "SELECT age FROM people")
    assert "no rows" in refusal("train", database, "--query", "SELECT * FROM people WHERE 1 = 0")
    assert "for databases" in refusal("train", "test.csv", "--query", query)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM people",
        "DELETE FROM people RETURNING *",
        "SELECT 1; COMMIT; DROP TABLE people",
        "VACUUM INTO 'copy.db'",
        "COPY people TO 'copy.db'",
        "SELECT nextval('counter') AS a, 1 AS b",
    ],
)
def test_a_query_can_change_nothing(database, query, people_model):
    refusal("train", database, "--query", query)
    assert len(predicted(people_model, database)) == 200
    assert not Path("copy.db").exists()


def test_postgresql_s_own_types_keep_their_meaning(server):
    query = """SELECT 1.250::numeric(8, 3) AS price, 12.5::money AS fee, interval '1 day' AS wait,
        12345678901234567890::numeric AS code, 'infinity'::date AS until, '10.0.0.1'::inet AS host,
        ARRAY[0.5, 2]::numeric[] AS vector, ARRAY['a', 'b c'] AS tags, '01:30'::time AS clock"""
    table = open_source(server, ReadOptions(query=query)).read()
    assert [cells.texts[0] for cells in table.columns.values()] == [
        *("1.25", "12.5", "86400", "12345678901234567890", "", "10.0.0.1/32"),
        *('["0.5", "2"]', '["a", "b c"]', "5400"),
    ]
    assert not table.columns["price"].is_text


def test_a_materialized_view_of_json_in_a_latin_1_database(server, height_model):
    creation = "CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"
    view = """CREATE MATERIALIZED VIEW shops AS
        SELECT 'M' || chr(252) || 'nchen' AS city, '{"a": 1}'::jsonb AS details, 1.7 AS height"""
    url = server.removesuffix("postgres") + "latin"
    for address, statement in [(server, creation), (url, view)]:
        with dbapi.connect(address, autocommit=True) as database, database.cursor() as cursor:
            cursor.execute(statement)
    assert echoed(height_model, "city", url) == ["München"]
    assert echoed(height_model, "details", url) == ['{"a": 1}']


def test_a_duckdb_file_that_is_open_elsewhere_with_a_pivot_and_far_dates():
    with duckdb.connect("t.duckdb") as notebook:
        notebook.sql("CREATE TABLE t AS SELECT i % 3 AS k, i % 4 AS g, i FROM range(24) AS r(i)")
        assert open_source("t.duckdb", ReadOptions(query="T")).read().shape == (24, 3)
        pivot = ReadOptions(query="PIVOT t ON k USING sum(i) GROUP BY g")
        assert open_source("t.duckdb", pivot).read().shape == (4, 4)
        refusal("train", "t.duckdb", "--query", f"COPY ({pivot.query}) TO 'copy.csv'")
        assert not Path("copy.csv").exists()
        notebook.sql("SET TimeZone = 'Europe/Berlin'")
        ends = notebook.sql("SELECT timestamptz '9999-12-31 23:59:59Z', 'infinity'::date")
        texts = [cells.texts[0][:10] for cells in open_source(ends).read().columns.values()]
        assert texts == ["9999-12-31", ""]


def test_sqlite_is_read_without_writing_to_its_folder(height_model):
    Path("data").mkdir()
    with closing(sqlite3.connect("data/t.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        city = "CAST(x'4dfc6e6368656e' AS TEXT)"
        connection.execute(f"CREATE TABLE t AS SELECT {city} AS city, 1.7 AS height")
    assert "--encoding" in refusal("train", "data/t.db")
    assert echoed(height_model, "city", "data/t.db", "--encoding", "latin-1") == ["München"]
    assert [path.name for path in Path("data").iterdir()] == ["t.db"]


def test_sqlite_s_cells_may_differ_in_type():
    with closing(sqlite3.connect("t.sqlite")) as connection:
        rows = people().astype({"income": object})
        rows.loc[150:, "income"] = "n/a"
        rows.to_sql("a", connection, index=False, dtype={"income": "INTEGER"})
        rows.to_sql("b", connection, index=False)
    assert "'a', 'b'" in refusal("train", "t.sqlite")
    assert kinds(quick("t.sqlite", query="a"))["income"] == "number"


@pytest.mark.parametrize("spelling", ["escaped", "as typed", "parameter"])
def test_the_password_is_in_no_file_and_no_message(server, spelling, monkeypatch):
    escaped, secret = quote(PASSWORD, safe=""), PASSWORD[-12:]
    url = {
        "escaped": server,
        "as typed": server.replace(escaped, PASSWORD).replace("sql://", "sql+psycopg://"),
        "parameter": server.replace(f":{escaped}", "") + f"?password={escaped}",
    }[spelling]
    with pytest.raises(densefit.Interrupted):
        quick(url, out="run", callbacks=press_ctrl_c(2), check_every=1)
    said = [path.read_bytes().decode("latin-1") for path in Path("run").iterdir()]
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    densefit.train(resume="run", callbacks=press_ctrl_c(0))
    said += [path.read_bytes().decode("latin-1") for path in Path("run").iterdir()]
    said.append(command("predict", "run", url, url).output)
    said.append(command("inspect", url, "--out", "guess.toml").output)
    said.append(Path("guess.toml").read_text())
    for wrong in (url.replace("ada", "bob"), url + "%zz", url.replace("postgresql", "mysql")):
        with pytest.raises(densefit.DensefitError) as error:
            densefit.train(wrong)
        said += traceback.format_exception(error.value)
    assert not [text for text in said if secret in text]


def test_a_missing_extra_gets_its_command(monkeypatch):
    duckdb.connect("t.duckdb").close()
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert 'pip install "adbc-driver-postgresql>=' in refusal("train", "t.duckdb")
