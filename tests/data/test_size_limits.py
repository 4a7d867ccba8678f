"""A small file must never take much memory: it is read cheaply, or refused at once."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from helpers import blobs, notices, people, predicted, quick, refusal, same_weights, write
from scipy import sparse

import densefit
from densefit.data.sources import open_source
from densefit.data.tables import text
from densefit.data.tables.extent import extent_read_on_demand
from densefit.support import limits


def spread_out(matrix, columns, width):
    rows = sparse.csr_array(matrix)
    return sparse.csr_array((rows.data, columns[rows.indices], rows.indptr), (len(matrix), width))


def test_a_sparse_matrix_costs_and_answers_as_its_filled_columns_do():
    (inputs, labels), columns = blobs(), np.array([3, 10**6, 10**9, 10**11 - 1])
    wide = spread_out(inputs, columns, 10**11)
    narrow = quick(sparse.csr_array(inputs), labels)
    quick(wide, labels, out="run")
    model = densefit.load("run")
    assert same_weights(model, narrow)
    np.testing.assert_array_equal(model.predict_proba(wide), narrow.predict_proba(inputs))
    found = model.explain(wide[:3])
    assert found.columns == [f"column {place + 1}" for place in columns]
    np.testing.assert_array_equal(found.values, inputs[:3])

    further = wide + spread_out(np.ones((300, 1)), np.array([77]), 10**11)
    answers, (notice,) = notices(model.predict_proba, further)
    np.testing.assert_array_equal(answers, narrow.predict_proba(inputs))
    assert "Left out 300 values" in notice


def test_a_libsvm_file_with_a_large_column_number():
    write("a.libsvm", *(f"{k % 2} {k % 2 + 1}:1 19999999:{k}" for k in range(60)))
    model = quick("a.libsvm", epochs=40)
    tracemalloc.start()
    answers = predicted(model, "a.libsvm", "--explain")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert answers["p_1"].round().tolist() == [0, 1] * 30
    assert "effect_of_column 19999999" in answers
    assert peak < 19_999_999
    assert Path("predicting.safetensors").stat().st_size < 20_000


def test_dense_rows_frames_and_onnx_agree_with_a_sparse_matrix():
    runtime = pytest.importorskip("onnxruntime")
    inputs, labels = blobs()
    wide = spread_out(inputs, np.array([3, 50, 700, 1100]), 1200)
    model, dense = quick(wide, labels), wide[:9].toarray()
    expected = model.predict_proba(wide[:9])
    for rows in (dense, pd.DataFrame(dense)):
        np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-6)
    model.export("model.onnx")
    session = runtime.InferenceSession("model.onnx")
    for rows in (dense, model.encode(wide[:9]).toarray()):
        (found,) = session.run(["probabilities"], {"inputs": rows})
        np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"inputs": dense[:, :5]})


def test_a_matrix_s_stored_range_encloses_its_values_and_is_no_row_s_own():
    inputs, labels = blobs()
    inputs = inputs * [1, 1e-6, 1e6, 1] + [0, 0, 0, 1e9]
    lows, highs = ends = quick(inputs, labels).schema.ends
    assert ((lows < inputs) & (inputs < highs)).all()
    assert (np.ptp(ends, axis=0) <= 1.4 * np.ptp(inputs, axis=0)).all()


def zipped(**files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as tar:
        entry = tarfile.TarInfo("t.csv")
        entry.size = len(data)
        tar.addfile(entry, io.BytesIO(data))
    return content.getvalue()


PACKERS = {
    **dict.fromkeys(["t.json.gz", "t.libsvm.gz", "t.parquet.gz", "t.sav.gz"], gzip.compress),
    **dict.fromkeys(["t.npz", "t.xlsx", "t.ods"], lambda data: zipped(**{"t.csv": data})),
}
STREAMED = {
    "t.csv.gz": gzip.compress,
    "t.csv.bz2": bz2.compress,
    "t.csv.xz": lzma.compress,
    "t.csv.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "t.tar.gz": tarred,
    "t.zip": lambda data: zipped(**{"t.csv": data}),
}


@pytest.mark.parametrize("name", STREAMED)
def test_the_limit_on_unpacked_size_spares_what_is_streamed(name, monkeypatch):
    Path(name).write_bytes(STREAMED[name](people().to_csv(index=False).encode()))
    monkeypatch.setattr(limits, "UNPACKED", limits.Limit(1000, "bytes when unpacked"))
    monkeypatch.setattr(text, "BLOCK_SIZE", 500)
    assert len(predicted(quick(name), name)) == 200
    assert "must be read whole" in refusal("evaluate", "predicting.safetensors", name)


@pytest.mark.parametrize("name", PACKERS)
def test_whatever_unpacks_past_the_limit_is_refused_before_it_is_parsed(
    name, monkeypatch, people_model
):
    people_model.save("model")
    Path(name).write_bytes(PACKERS[name](("città,y\n" + ("x" * 999 + ",a\n") * 1500).encode()))
    monkeypatch.setattr(limits, "UNPACKED", limits.Limit(1_400_000, "bytes when unpacked"))
    monkeypatch.delattr(text, "_parse")
    assert "unpacked; the limit is 1,400,000" in refusal("train", name)
    assert "unpacked; the limit is 1,400,000" in refusal("predict", "model", name)


@pytest.mark.parametrize("cell", ["long " * 400, [0] * 400])
@pytest.mark.parametrize("name", ["t.parquet", "t.parquet.gz"])
def test_parquet_s_repeated_texts_and_lists_count_in_full(cell, name):
    content = pd.DataFrame({"x": [cell] * 6000, "y": [0, 1] * 3000}).to_parquet()
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    assert max(batch.nbytes for batch in open_source(name).batches()) < 4_000_000


def workbook_with(cell, value, sheet="Data"):
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as writer:
        people().to_excel(writer, sheet_name="Data", index=False)
        writer.book.create_sheet("Other")["A1"] = "notes"
        writer.book[sheet][cell] = value
        writer.book[sheet][cell].font = openpyxl.styles.Font(bold=True)
    return "t.xlsx"


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576", "XFD300"])
def test_a_stray_cell_in_a_workbook_is_named(cell):
    assert f"cell {cell} of sheet 'Data'" in refusal("train", workbook_with(cell, " "))


@pytest.mark.parametrize(
    "stray", [("XFD1048576", None), ("Z2000", " "), ("XFD1048576", " ", "Other")]
)
def test_a_cell_that_is_only_styled_or_near_or_on_another_sheet_does_no_harm(stray, people_model):
    assert same_weights(quick(workbook_with(*stray)), people_model)


def ods(row, column, repeats=1):
    """A sheet "Data" with a number in A1 and one in this cell."""
    number = '<table:table-cell office:value-type="float" office:value="1" {}/>'
    across, down = 'table:number-columns-repeated="{}"', 'table:number-rows-repeated="{}"'
    content = (
        f'<table:table table:name="Data"><table:table-row>{number.format("")}</table:table-row>'
        f"<table:table-row {down.format(row - 1)}/><table:table-row {down.format(repeats)}>"
        f"<table:table-cell {across.format(column)}/>{number.format(across.format(repeats))}"
        "</table:table-row></table:table>"
    )
    return zipped(**{"content.xml": content})


def xls(row, column, stated_size=4096):
    def record(kind, body=b""):
        return struct.pack("<HH", kind, len(body)) + body

    sheet = record(0x85, struct.pack("<IHBB", 20, 0, 4, 0) + b"Data") + record(0x0A)
    cells = (record(0x203, struct.pack("<HHHd", *at, 0, 1)) for at in [(0, 0), (row, column)])
    end, none = 0xFFFFFFFE, 0xFFFFFFFF

    def entry(name, kind, child, start, size):
        links = struct.pack("<HBB3I36x", 2 * len(name) + 2, kind, 1, none, none, child)
        return name.encode("utf-16-le").ljust(64, b"\0") + links + struct.pack("<IQ", start, size)

    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack("<16x5H10x", 62, 3, 0xFFFE, 9, 6)
    header += struct.pack("<9I", 1, 1, 0, 4096, end, 0, end, 0, 0)
    table = struct.pack("<10I", end, end, *range(3, 10), end)
    entries = entry("Root Entry", 5, 1, end, 0) + entry("Workbook", 2, none, 2, stated_size)
    sectors = header.ljust(512, b"\xff"), table.ljust(512, b"\xff"), entries.ljust(512, b"\0")
    return b"".join(sectors) + (sheet + b"".join(cells) + record(0x0A)).ljust(4096, b"\0")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.ods", ods(1_048_575, 25), "cell Z1048576 of sheet 'Data'"),
        ("t.ods", ods(2, 1, repeats=16_000), "the limit is"),
        ("t.xls", xls(65_535, 255), "cell IV65536 of sheet 'Data'"),
        ("t.xls", xls(1, 1, stated_size=2**31), "larger than the file"),
    ],
    ids=["ods", "repeated ods", "xls", "overstated xls"],
)
def test_other_kinds_of_workbook_are_measured_too(name, content, cause):
    Path(name).write_bytes(content)
    assert cause in refusal("train", name)


def test_a_stray_cell_in_a_binary_workbook_is_named():
    def record(kind, body):
        return kind + bytes([len(body)]) + body

    def wide(name):
        return struct.pack("<I", len(name)) + name.encode("utf-16-le")

    rows = (
        record(b"\0", struct.pack("<I", row)) + record(b"\5", struct.pack("<IId", column, 0, 1))
        for row, column in [(0, 0), (1_048_575, 16_383)]
    )
    link = '<Relationships><Relationship Id="r1" Target="worksheets/a.bin"/></Relationships>'
    files = {
        "xl/workbook.bin": record(b"\x9c\1", bytes(8) + wide("r1") + wide("Data")),
        "xl/_rels/workbook.bin.rels": link,
        "xl/worksheets/a.bin": b"".join(rows),
    }
    with pytest.raises(densefit.DensefitError, match="cell XFD1048576 of sheet 'Data'"):
        extent_read_on_demand(zipped(**files), "Data").check()
