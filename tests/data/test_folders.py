"""A folder gives exactly its live rows, or a refusal that names the cause."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import predicted, quick, refusal, write


def put(*paths):
    """Write a part for each path, whose one row is that path."""
    for path in paths:
        write(path, "source,amount,size", f"{path},1,2")


@pytest.fixture(scope="module")
def rows_in():
    """The cells of one column, as `densefit predict` copies them for each row that it answers."""
    table = pd.DataFrame({"amount": np.arange(40) % 5, "size": np.arange(40) % 2})
    model = quick(table, epochs=1, backend="numpy", audit=False)
    return lambda data, name="source": predicted(model, data, "--id-column", name)[name].tolist()


@pytest.mark.parametrize("data", ["out", "out/*", "out/**/*.csv", "out/**", "o*"])
def test_a_writer_s_own_files_are_no_parts(data, rows_in):
    put("out/part-2.csv", "out/part-10.csv", "out/_temporary/0/part-2.csv", "out/_metadata.csv")
    write("out/README.md", "Sales, by month"), write("out/state.json", '{"a": 1}')
    Path("out/_SUCCESS").touch()
    assert rows_in(data) == ["out/part-2.csv", "out/part-10.csv"]
    assert rows_in("out/_meta*") == ["out/_metadata.csv"]


def test_a_linked_folder_is_read_once(rows_in):
    put("cold/year=2022/p.csv", "t/year=2023/p.csv")
    Path("t/year=2022").symlink_to("../cold/year=2022")
    Path("t/latest").symlink_to("year=2023")
    Path("t/year=2023/up").symlink_to("..")
    assert rows_in("t", "year") == [2022, 2023]
    Path("cold").rename("unmounted")
    assert "year=2022" in refusal("train", "t")


@pytest.mark.parametrize("data", ["t", "t/*/*.csv", "t/**/p.csv"])
def test_a_folder_that_cannot_be_read_is_named(data, monkeypatch):
    put("t/year=2022/p.csv", "t/year=2023/p.csv")

    def denying(list_folder):
        def guarded(path="."):
            if "2022" in str(path):
                raise PermissionError(13, "Permission denied", str(path))
            return list_folder(path)

        return guarded

    # No permission stops root, who may be running the tests.
    monkeypatch.setattr(os, "scandir", denying(os.scandir))
    monkeypatch.setattr(os, "listdir", denying(os.listdir))
    assert "year=2022" in refusal("train", data)


@pytest.mark.parametrize("data", ["lake", "lake/eu", "lake/*", "lake/*/*.csv"])
@pytest.mark.parametrize(
    ("log", "content", "cause"),
    [
        ("_delta_log/0.json", "{}", "a Delta table"),
        ("_spark_metadata/0", "v1", "a Spark streaming table"),
        ("_started_1", "", "part-0-tid-1-a.csv"),
        ("_committed_2", '{"removed": ["part-0-tid-1-a.csv"]}', "part-0-tid-1-a.csv"),
    ],
)
def test_files_that_a_log_calls_dead_are_refused(data, log, content, cause, rows_in):
    put("lake/eu/part-0-tid-1-a.csv", "lake/eu/part-0-tid-2-b.csv")
    write("lake/eu/_started_2"), write("lake/eu/_committed_2", '{"removed": []}')
    assert len(rows_in(data)) == 2
    write(f"lake/eu/{log}", content)
    assert cause in refusal("train", data)


@pytest.mark.parametrize("other", ["2024.tsv", "000001_0"])
def test_a_part_in_another_format_is_not_lost(other, rows_in):
    put("t/2022.csv", "t/2023.csv", f"t/{other}")
    assert "one format" in refusal("train", "t")
    assert len(rows_in("t/*.csv")) == 2
