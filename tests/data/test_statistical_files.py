"""Stata, SPSS and SAS files give their own numbers."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from helpers import ROOT, echoed, kinds, notices, quick, refusal

import densefit

WRITERS = {"t.sav": pyreadstat.write_sav, "t.dta": pyreadstat.write_dta}
WRITERS["t.xpt"] = pyreadstat.write_xport
DAY = datetime.date(2020, 4, 1)
STATA_DAY = (DAY - datetime.date(1960, 1, 1)).days
SPSS_DAY = (DAY - datetime.date(1582, 10, 14)).days


@pytest.mark.parametrize(
    ("path", "shown_as", "number", "meant"),
    [
        ("t.sav", "DTIME13", 49 * 3600, "176400"),
        ("t.sav", "TIME10", 25 * 3600, "90000"),
        ("t.sav", "EDATE10", SPSS_DAY * 86_400, "2020-04-01 00:00:00"),
        ("t.sav", "DATETIME22.1", SPSS_DAY * 86_400 + 1.5, "2020-04-01 00:00:01.500000"),
        ("t.xpt", "TIME8.", 25 * 3600, "90000"),
        ("t.xpt", "YYMMDD10.", STATA_DAY, "2020-04-01 00:00:00"),
        ("t.xpt", "DATETIME20.", STATA_DAY * 86_400 + 60, "2020-04-01 00:01:00"),
        ("t.dta", "%tdnn/dd/CCYY", STATA_DAY, "2020-04-01 00:00:00"),
        ("t.dta", "%tcnn/dd/ccYY_hh:MM", STATA_DAY * 864e5 + 6e4, "2020-04-01 00:01:00"),
        ("t.dta", "%tcHH:MM", 6e4, "60"),
        ("t.dta", "%tm", 60 * 12 + 3, "2020-04-01 00:00:00"),
        ("t.dta", "%tq", 60 * 4 + 1, "2020-04-01 00:00:00"),
        ("t.dta", "%ty", 2020, "2020"),
    ],
)
def test_dates_and_durations(path, shown_as, number, meant, height_model):
    rows = pd.DataFrame({"when": [number, np.nan], "height": 1.7})
    WRITERS[path](rows, path, variable_format={"when": shown_as})
    assert echoed(height_model, "when", path) == [meant, ""]


def test_a_measurement_keeps_its_labelled_values_even_in_a_file_of_one_row():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "trust": random.integers(0, 11, 120).astype(float),
            "region": random.integers(1, 5, 120).astype(float),
            "income": random.lognormal(10, 0.5, 120).round(),
            "minutes": random.integers(0, 300, 120) * random.integers(0, 2, 120).astype(float),
        }
    )
    labels = {"trust": {0: "None", 10: "Complete"}, "minutes": {0: "No time"}}
    labels["region"] = {1: "North", 2: "South", 3: "East"}

    def save(rows):
        measures = {"income": "nominal"}
        pyreadstat.write_sav(rows, "t.sav", variable_value_labels=labels, variable_measure=measures)
        return "t.sav"

    model, said = notices(quick, save(rows), target="minutes")
    assert model.task == "regression"
    assert kinds(model) == {"trust": "number", "region": "category", "income": "number"}
    assert any("'minutes', 'trust' as numbers" in text for text in said)
    encoded = model.encode("t.sav")
    np.testing.assert_array_equal(encoded[:, 0], rows["trust"])
    for row in (rows["trust"].argmax(), rows["region"].argmax(), rows["region"].argmin()):
        np.testing.assert_array_equal(model.encode(save(rows.iloc[[row]])), encoded[[row]])


def test_text_in_another_encoding(height_model):
    rows = pd.DataFrame({"city": ["XXXXXX"], "height": [1.7]})
    rows.to_stata("t.dta", version=117, write_index=False)
    pyreadstat.write_xport(rows, "t.xpt")
    for path in map(Path, ("t.dta", "t.xpt")):
        path.write_bytes(path.read_bytes().replace(b"XXXXXX", "Москва".encode("cp1251")))
        assert echoed(height_model, "city", path, "--encoding", "windows_1251") == ["Москва"]
    assert "--encoding" in refusal("train", "t.xpt")


def test_a_model_of_format_3_still_takes_a_labelled_number_for_missing():
    folder = ROOT / "tests/fixtures/format-3"
    model = densefit.load(folder / "classes.safetensors")
    rows = pd.read_csv(folder / "new-orders.csv")[:2].assign(years=[1.5, 9])
    pyreadstat.write_sav(rows, "t.sav", variable_value_labels={"years": {9: "Refused"}})
    expected = model.encode(rows.assign(years=[1.5, np.nan]))
    np.testing.assert_array_equal(model.encode("t.sav"), expected)
