"""A sheet is read as it is shown, and without the rows that are not data."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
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
from openpyxl.chart import BarChart, Reference


def row_count(path, **settings):
    return barely(path, validation=0, **settings).metrics["train"]["rows"]


def save(frame, name):
    (frame.to_excel if name.endswith("xlsx") else frame.to_csv)(name, index=False)
    return name


def total(rows, label, how="sum"):
    return pd.DataFrame([{"region": label, **rows[["height", "income"]].agg(how).round(2)}])


@pytest.fixture(scope="module", params=range(3))
def by_region(request):
    """Each region's rows, and the model of them all."""
    groups = dict(list(people(seed=request.param).groupby("region")))
    return groups, quick(pd.concat(groups.values()), target="income")


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_totals_and_subtotals_are_left_out_with_their_lines(name, by_region):
    groups, expected = by_region
    clean = pd.concat(groups.values())
    parts = [part for key, rows in groups.items() for part in (rows, total(rows, f"{key} Total"))]
    save(pd.concat([*parts, total(clean, "Grand total"), total(clean, "Average", "mean")]), name)
    model, found = notices(quick, name, target="income")
    assert same_weights(model, expected)
    first = len(parts[0]) + 2
    assert any(f"5 rows of totals, at lines {first}, " in notice for notice in found)
    assert len(predicted(model, name)) == 200
    assert len(predicted(model, name, "--all-rows")) == 205


def test_the_subtotals_of_small_groups_beside_a_grand_total():
    rows = people(12)
    groups = [rows[:1], rows[1:3], rows[3:5], rows[5:]]
    parts = [part for n, rows in enumerate(groups) for part in (rows, total(rows, f"{n} Total"))]
    path = save(pd.concat([*parts, total(rows, "Grand Total")]), "t.csv")
    assert row_count(path, target="income") == 12


def test_subtotals_across_blocks(monkeypatch):
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", 1000)
    groups = [people()[start : start + 8] for start in range(0, 200, 8)]
    rows = pd.concat([part for rows in groups for part in (rows, total(rows, "Subtotal"))])
    assert row_count(save(rows, "t.csv"), target="income") == 200


@pytest.mark.parametrize("seed", range(20))
def test_categories_called_total_or_average_are_data(seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "loss": random.choice(["Total Loss", "Average", "Minor"], 300),
            "cars": random.integers(4, size=300),
            "age": random.integers(18, 60, 300),
        }
    )
    assert row_count(save(rows.iloc[:, : 2 + seed % 2], "t.csv")) == 300


@pytest.mark.parametrize("padding", ["", ",,,"])
def test_a_second_block_and_notes_below(padding, people_model):
    north, south = (part.to_csv(index=False) for part in (people()[:100], people()[100:]))
    Path("t.csv").write_text(
        f"North\n{north}\nSouth{padding}\n{south}\nSource: a survey{padding}\n"
    )
    model, said = notices(quick, "t.csv")
    assert same_weights(model, people_model)
    assert "at lines 104, 207" in " ".join(said)


def test_a_survey_s_three_header_rows():
    with Path("t.csv").open("w", newline="") as file:
        head = [["Q1", "Q2"], ["How tall?", "How rich?"], ['{"ImportId":"1"}', '{"ImportId":"2"}']]
        csv.writer(file).writerows(head + people()[["height", "income"]].values.tolist())
    assert row_count("t.csv", target="Q2") == 200
    said = command("inspect", "t.csv").stdout
    assert "Q1" in said and "at line 3" in said
    assert kinds(barely("t.csv", header_row=2, target="How rich?")) == {"How tall?": "number"}


def test_merged_cells_hold_for_all_their_rows():
    rows = people().sort_values(["region", "size"]).replace("NA", "US")
    rows.set_index(["region", "size"]).to_excel("merged.xlsx")
    model = barely(rows, target="height")
    np.testing.assert_array_equal(model.encode("merged.xlsx"), model.encode(rows))


def test_a_header_in_two_rows():
    names = pd.MultiIndex.from_product([["height", "width"], ["min", "max"]])
    pd.DataFrame(np.arange(120).reshape(30, 4) / 7, columns=names).to_excel("t.xlsx")
    model = barely("t.xlsx", target="width max", validation=0)
    assert list(kinds(model)) == ["height min", "height max", "width min"]
    assert model.metrics["train"]["rows"] == 30


def test_percentages_and_padded_codes_are_what_the_sheet_shows():
    book = openpyxl.Workbook()
    book.active["B2"] = "A merged title"
    book.active.merge_cells("B2:D2")
    book.active.append([None, "discount", "zip", "plain"])
    for share in (0.2, 0.01234, 1.5):
        book.active.append([None, share, 2111, share])
        book.active.cell(book.active.max_row, 2).number_format = "0.0%"
        book.active.cell(book.active.max_row, 3).number_format = "00000"
    chart = BarChart()
    chart.add_data(Reference(book.active, 2, 4, 2, 6))
    book.create_chartsheet("Chart", 0).add_chart(chart)
    book.save("t.xlsx")
    model = quick(write("t.csv", "discount,y", *(f"{n / 2}%,{n % 2}" for n in range(200))))
    assert model.encode("t.xlsx")[:, 0].tolist() == pytest.approx([0.2, 0.01234, 1.5])
    first_row = [echoed(model, name, "t.xlsx")[0] for name in ("discount", "zip", "plain")]
    assert first_row == ["20%", "02111", "0.2"]


def test_an_error_lists_the_other_sheets_and_column_numbers_are_no_header(people_model):
    with pd.ExcelWriter("t.xlsx") as book:
        notes = pd.DataFrame({"About": ["height", "size"], "Meaning": ["in m", "the outcome"]})
        notes.to_excel(book, sheet_name="Notes", index=False)
        people().to_excel(book, sheet_name="Data", index=False, startrow=1)
        for column in (2, 3, 4):
            book.sheets["Data"].cell(1, column, column - 1)
    assert "--sheet picks another: 'Data'" in refusal("train", "t.xlsx", "--target", "size")
    model = quick("t.xlsx", sheet="Data")
    assert same_weights(model, people_model)
    model.save("model")
    assert "--sheet picks another: 'Data'" in refusal("predict", "model", "t.xlsx", "--header")
