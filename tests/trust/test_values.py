"""Values are read as they were meant, and none is thrown away."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import blobs, kinds, notices, people, predicted, quick, real_data, stripes, write

import densefit

VALUES = np.random.default_rng(0).integers(1000, 990_000, 120) / 4 * np.resize([1, 1, -1], 120)
KINDS = np.resize(["a", "b"], 120)


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def signed(positive, negative):
    return lambda value: (positive if value > 0 else negative).format(abs(value))


SPELLINGS = {
    "reais": lambda v: f"R$ {european(v)}",
    "euros": lambda v: f"{european(v)} €",
    "francs": lambda v: f"CHF {v:,.2f}".replace(",", "'"),
    "kronor": lambda v: f"{v:,.2f} kr".replace(",", "\u202f").replace(".", ","),
    "rupees": lambda v: f"₹{v:.2f}",
    "a code behind": lambda v: f"{v} USD",
    "brackets": signed("${:,.2f}", "(${:,.2f})"),
    "a trailing minus": signed("{}", "{}-"),
    "a true minus": signed("+{}", "−{}"),
    "credits": signed("{} DR", "{} CR"),
    "a unit": lambda v: f"{v} km/h",
    "degrees": lambda v: f"{v}°C",
    "squares": lambda v: f"{v} m²",
    "limits": lambda v: f"{'<' * (v < 0)}{v}",
    "exponents": lambda v: f"{v:.9e}",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_numbers_however_they_are_written(name):
    pd.DataFrame({"x": [SPELLINGS[name](v) for v in VALUES.tolist()], "y": KINDS}).to_csv(
        "t.csv", index=False
    )
    np.testing.assert_allclose(quick("t.csv", epochs=1).encode("t.csv")[:, 0], VALUES)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("085", 85),
        ("12,34,567", 1234567),
        ("1.5k", 1500),
        ("10+", 10),
        ("４-", -4),
        ("n.d.", np.nan),
        ("1_0", np.nan),
    ],
)
def test_an_odd_cell_leaves_a_column_of_numbers_as_it_is(cell, value):
    frame = pd.DataFrame(
        {"x": [cell, *(f"{abs(v) % 900 + 100:.0f}" for v in VALUES[1:])], "y": KINDS}
    )
    np.testing.assert_equal(quick(frame, epochs=1).encode(frame)[0, 0], value)


@pytest.mark.parametrize(
    "cells",
    [
        ["3G", "4G", "5G"],
        ["A1", "A2", "B7"],
        ["1st", "2nd", "3rd"],
        ["10-19", "20-29"],
        ["007", "12"],
    ],
)
def test_codes_are_no_numbers(cells):
    assert kinds(quick(pd.DataFrame({"x": np.resize(cells, 120), "y": VALUES > 9e4}))) == {
        "x": "category"
    }


def test_serial_dates_and_durations_are_used():
    waits = pd.to_timedelta(np.abs(VALUES), "s").round("s")
    frame = pd.DataFrame({"sold": 45_000 + np.arange(120), "wait": waits, "y": KINDS})
    frame.to_csv("t.csv", index=False)
    for source in (frame, "t.csv"):
        model = quick(source)
        assert kinds(model) == {"sold": "date", "wait": "number"}
        np.testing.assert_array_equal(model.encode(source)[:, 1], waits.total_seconds())
    assert model.encode({"sold": "2023-03-15", "wait": 0})[0, 0] == model.encode(frame)[0, 0]


def pixel_frame(names):
    images, labels = stripes(side=4, channels=1)
    return pd.DataFrame(images.reshape(120, -1), columns=names), labels


def test_columns_beside_pixels_are_used_and_an_id_passes_through():
    pixels, labels = pixel_frame([f"pixel{n}" for n in range(16)])
    model, found = notices(quick, pixels.assign(age=VALUES), labels)
    assert "age" in kinds(model)
    assert any("'age'" in notice for notice in found)
    pixels.assign(ImageId=np.arange(120) + 7).to_csv("new.csv", index=False)
    model = quick(pd.read_csv("new.csv"), labels)
    assert (model.schema.shape, predicted(model, "new.csv")["ImageId"][0]) == ((4, 4, 1), 7)


def test_a_column_called_label_is_the_target_beside_pixels_named_by_place():
    pixels, labels = pixel_frame([f"{r}x{c}" for r in range(1, 5) for c in range(1, 5)])
    schema = quick(pd.concat([pd.DataFrame({"label": labels}), pixels], axis=1)).schema
    assert (schema.targets, schema.shape) == (("label",), (4, 4, 1))


@pytest.mark.parametrize(
    ("labels", "gap", "classes"),
    [
        (["0", "1", "0.0", "1.0"], "5", ["0", "1"]),
        (["True", "FALSE", "TRUE", "FALSE"], "5", ["FALSE", "True"]),
        (["0", "1", "NA", "?"], "5", ["0", "1"]),
        (["f", "m", "NA"], "NA", ["f", "m"]),
        (["f", "m", "#N/A", "#REF!"], "5", ["f", "m"]),
        (["EU", "AS", "NA"], "", ["AS", "EU", "NA"]),
    ],
)
def test_which_labels_are_classes(labels, gap, classes):
    rows = (
        f"{gap if n == 7 else value},{labels[n % len(labels)]}" for n, value in enumerate(VALUES)
    )
    model, found = notices(quick, write("t.csv", "x,y", *rows), target="y")
    assert model.classes.tolist() == classes
    assert any("'NA'" in notice for notice in found) == ("NA" in classes)
    assert model.evaluate("t.csv").scored.labels.min() == 0


def test_missing_labels_from_a_list_and_a_real_file():
    inputs, numbers = blobs()
    labels = [np.nan] * 20 + [("cat", "dog", "eel")[n] for n in numbers[20:]]
    assert densefit.DenseClassifier(epochs=1).fit(inputs, labels).classes_.tolist() == [
        "cat",
        "dog",
        "eel",
    ]
    assert quick(real_data("tables/penguins.csv"), target="sex").classes.tolist() == [
        "female",
        "male",
    ]


def test_a_workbook_s_typed_cells_stay_typed_and_its_hidden_sheet_stays_hidden():
    book = openpyxl.Workbook()
    book.active.append(["junk", "sheet"])
    book.active.sheet_state = "hidden"
    sheet = book.create_sheet("data")
    sheet.append(["mass", "price", "day", "y"])
    for n in range(40):
        price = 1.234 if n % 4 == 0 else f"{170 + n},40 €"
        sheet.append([1.234 + n, price, datetime.date(2024, 1 + n % 12, 2), "ab"[n % 2]])
    book.active = 1
    book.save("t.xlsx")
    assert quick("t.xlsx").encode("t.xlsx")[:2].tolist() == [
        [1.234, 1.234, 19724],
        [2.234, 171.4, 19755],
    ]


@pytest.mark.parametrize("source", ["pandas", "polars", "parquet"])
def test_long_integers_stay_exact_beside_a_null(source):
    ids = [None, *(10**18 + n for n in range(1, 120))]
    table = pa.table({"id": ids, "shop": [None, 10**18 + 1, 10**18 + 2] * 40, "y": KINDS})
    pyarrow.parquet.write_table(table, "t.parquet")
    data = {
        "pandas": table.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": pl.from_arrow(table),
        "parquet": "t.parquet",
    }
    model = quick(data[source])
    assert len({*model.encode(data[source])[:, 0]}) == 3
    assert predicted(model, "t.parquet")["id"].tolist() == ["", *map(str, ids[1:])]


def test_declared_categories_stay_categories_and_their_null_stays_missing():
    stores = pa.array([3, None, 10] * 40).dictionary_encode()
    for frame in (
        pa.table({"store": stores, "y": KINDS}),
        pd.DataFrame({"store": stores.to_pandas(), "y": KINDS}),
    ):
        assert set(quick(frame).schema.columns[0].categories) == {"", "3", "10"}


def test_a_frame_s_column_of_mixed_types():
    frame = pd.DataFrame({"x": [1.234, "2,5", 3, None] * 30, "y": VALUES > 9e4})
    np.testing.assert_equal(quick(frame).encode(frame)[:4, 0], [1.234, 2.5, 3, np.nan])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_after_megabytes_of_ascii(encoding):
    lines = [
        "note,place,y",
        *[f"{'x' * 500},Aruba,a", f"{'x' * 500},Cuba,b"] * 4100,
        *["x,Curaçao,a"] * 5,
    ]
    Path("t.csv").write_text("\n".join(lines), encoding)
    model = quick("t.csv", ignore="note", categorical="place", epochs=1, validation=0)
    assert "Curaçao" in model.schema.columns[0].categories


def test_a_pandas_index_in_parquet_is_no_column():
    people().sample(frac=0.9, random_state=0).to_parquet("t.parquet")
    assert quick("t.parquet").schema.source_columns == tuple(people().columns)


@pytest.mark.parametrize(
    ("head", "row_names", "names"),
    [
        (["400\t402\t404\tkind"], False, ["400", "402", "404"]),
        (["a\tb\tc\tkind"], True, ["a", "b", "c"]),
        (["a\tb\tc\tkind", "kg\tcm\t°C\t-"], False, ["a", "b", "c"]),
        (["a\tb\tc\tkind", "c\tc\tc\td", "\t\t\tclass"], False, ["a", "b", "c"]),
    ],
    ids=["wavelengths", "R", "units", "Orange"],
)
def test_the_header_is_found(head, row_names, names):
    inputs, labels = blobs(100, columns=3)
    rows = (
        [*[n + 1] * row_names, *row.round(2), "xyz"[k]]
        for n, (row, k) in enumerate(zip(inputs, labels))
    )
    model = quick(write("t.tsv", *head, *("\t".join(map(str, row)) for row in rows)))
    assert (kinds(model), model.classes.tolist()) == (
        dict.fromkeys(names, "number"),
        ["x", "y", "z"],
    )
    assert len(predicted(model, "t.tsv")) == 100


def assays(rows=600):
    """The outcome depends only on which text stands in place of a measurement."""
    random = np.random.default_rng(0)
    levels = random.uniform(5, 90, rows).round(1).astype(str).astype(object)
    texts = np.resize(["n.d.", "too high", "", "<5", "5", *[None] * 5], rows)
    levels = np.where(pd.isna(texts), levels, texts)
    is_ill = np.isin(texts, ["too high", "<5"])
    return pd.DataFrame({"level": levels, "age": random.uniform(20, 80, rows), "ill": is_ill})


def test_recurring_texts_among_numbers_are_told_apart():
    frame = assays()
    frame.to_csv("t.csv", index=False)
    model, found = notices(quick, frame, target="ill", epochs=60, audit=False)
    assert kinds(model)["level"] == "number"
    assert not found
    model.save("model.safetensors")
    loaded = densefit.load("model.safetensors")
    assert loaded.predict("t.csv").tolist() == frame["ill"].tolist()
    for cell, is_ill in [("too high", True), ("n.d.", False), ("<5", True), (5, False)]:
        for count in (1, 12):
            answers, found = notices(loaded.predict, [{"level": cell, "age": 50}] * count)
            assert answers.tolist() == [is_ill] * count
            assert not found


def test_a_text_among_numbers_that_few_rows_have_is_not_stored():
    frame = assays()
    frame.loc[5:7, "level"] = "ask Dr Okafor"
    model, found = notices(quick, frame, target="ill", epochs=1, audit=False)
    assert any("taken as missing" in notice for notice in found)
    model.save("model.safetensors")
    assert b"Okafor" not in Path("model.safetensors").read_bytes()
