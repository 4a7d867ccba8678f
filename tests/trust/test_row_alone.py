"""A row's answer depends on that row and the model, and on nothing else."""

import struct
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    blobs,
    command,
    notices,
    predicted,
    quick,
    refusal,
    stripes,
    write,
    write_pictures,
)
from PIL import Image

import densefit


@cache
def parcels(low=1.0, high=3.0, spelling="{:.3f}", **saving):
    values = np.random.default_rng(0).uniform(low, high, 200)
    kinds = np.where(values > (low + high) / 2, "heavy", "light")
    frame = pd.DataFrame({"mass": [spelling.format(v) for v in values], "kind": kinds})
    frame.to_csv("parcels.csv", index=False, **saving)
    return quick("parcels.csv", epochs=30)


def mixed_table(rows, seed):
    """Every kind of column, in spellings that could each be read two ways."""
    random = np.random.default_rng(seed)
    days = pd.Timestamp("1940") + pd.to_timedelta(random.integers(25_000, size=rows), "D")
    return pd.DataFrame(
        {
            "mass": [f"{v:.3f}" for v in random.uniform(0.2, 3, rows)],
            "pay": [f"${v:,}" for v in random.integers(500, 4000, rows)],
            "used": [f"{v}%" for v in random.integers(1, 100, rows)],
            "born": days.strftime("%d/%m/%y"),
            "zip": [f"0{v}" for v in random.integers(2100, 2160, rows)],
            "member": random.choice(["yes", "no", ""], rows),
            "note": [
                " ".join(random.choice(["late", "paid", "in", "full", "cash", "not"], 7))
                for _ in range(rows)
            ],
            "kind": random.choice(["a", "b"], rows),
        }
    )


@pytest.fixture(scope="module")
def mixed_model():
    return quick(mixed_table(300, 0), epochs=2)


@pytest.mark.parametrize("seed", range(4))
def test_a_table_s_row_in_any_company_order_and_chunking(seed, mixed_model, monkeypatch):
    random, model = np.random.default_rng(seed), mixed_model
    assert len(model.schema.columns) == 7
    new = mixed_table(60, 1 + seed).drop(columns="kind")
    alone = np.array([model.predict_proba(new[row : row + 1])[0, 0] for row in range(len(new))])
    junk = ["3,4", "1.250", "13/01/2020", "01/13/2020", '"q" x', "a\nb", "", "7;8", "é"]
    for size in (200, 5000):
        monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", size)
        rows = random.integers(len(new), size=random.integers(1, 90))
        company = new.iloc[rows].assign(unused=random.choice(junk, len(rows)))
        company = company.sample(frac=1, axis=1, random_state=seed)
        company.to_csv("new.csv", index=False, sep=random.choice([",", ";", "\t"]))
        np.testing.assert_allclose(predicted(model, "new.csv")["p_a"], alone[rows], atol=1e-5)
        np.testing.assert_allclose(model.predict_proba(company)[:, 0], alone[rows], atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["matrix", "uint8", "shares", "uint16", "mask"])
def test_an_array_s_row_in_any_company_order_and_chunking(kind, seed, monkeypatch):
    random, (images, labels) = np.random.default_rng(seed), stripes(60)
    dimmed = images * random.choice([0, 0.005, 0.05, 1], (60, 1, 1, 1))
    inputs = {
        "matrix": blobs(60)[0],
        "uint8": dimmed.astype(np.uint8),
        "shares": dimmed / 255,
        "uint16": (dimmed * 200).astype(np.uint16),
        "mask": (images > 128).astype(np.float32),
    }[kind]
    model = quick(inputs, labels, epochs=2)
    alone = np.array([model.predict_proba(inputs[row : row + 1])[0, 0] for row in range(60)])
    monkeypatch.setattr("densefit.data.streams._ROWS_AT_ONCE", int(random.integers(13, 30)))
    rows = random.integers(60, size=40)
    np.save("new.npy", inputs[rows])
    np.testing.assert_allclose(predicted(model, "new.npy")["p_0"], alone[rows], atol=1e-5)


def test_a_wide_file_s_rows_in_joined_blocks(monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(70, 410)).round(2)).add_prefix("x")
    model = quick(frame, frame["x0"] > 0, recipe="plain", epochs=1, backend="numpy", audit=False)
    frame.to_csv("new.csv", index=False)
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", 20_000)
    found = predicted(model, "new.csv")
    assert found["row"].tolist() == list(range(1, 71))
    np.testing.assert_allclose(found.iloc[:, 2], model.predict_proba(frame)[:, 0], atol=1e-5)


def test_an_unused_column_does_not_set_the_decimal_mark():
    new = write("new.csv", "mass,shelves", '1.250,"3,4"', "1.100,7")
    assert predicted(parcels(), new)["label"].tolist() == ["light", "light"]


def test_without_evidence_the_model_s_decimal_mark_holds():
    amounts = np.random.default_rng(0).integers(100, 9000, 200)
    lines = [
        f"{a:,}\t{a % 7},5\t".replace(",", ".", int(a > 999)) + "ab"[int(a > 3000)] for a in amounts
    ]
    model = quick(write("t.tsv", "amount\trate\tsize", *lines))
    assert model.encode(write("new.tsv", "amount\trate", "7.250\t4")).tolist() == [[7250, 4]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,250", "2,5"], None),
        (["1.5", "2,5"], [1.5, 2.5]),
        (["1.250", "2,5"], None),
        (["1,250"], None),
        (["1,250", "1.5", "2,5"], None),
    ],
)
def test_a_column_in_another_dialect_is_read_rightly_as_a_whole_or_refused(cells, expected):
    model, new = parcels(), write("new.csv", "mass;shelf", *(f"{cell};x" for cell in cells))
    if expected:
        assert model.encode(new)[:, 0].tolist() == expected
    else:
        model.save("model")
        assert "--decimal" in refusal("predict", "model", new)


def test_a_column_of_whole_numbers_has_no_fractions_to_guess_at():
    model = parcels(0, 4000, "{:.0f}")
    for delimiter in ";\t":
        with pytest.raises(densefit.DensefitError, match="--decimal"):
            model.encode(write("new.csv", f"mass{delimiter}x", f"1.234{delimiter}a"))


def test_a_doubtful_cell_deep_in_a_file_never_follows_its_neighbours(monkeypatch):
    model = parcels(0, 4000, "{:.1f}")
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", 50)
    path = write("new.tsv", "mass\tx", "0,5\ta", *["3\ta"] * 200, "3,000\ta", "3000\ta")
    model.save("model")
    assert "--decimal" in refusal("predict", "model", path)
    answers = predicted(model, path, "--decimal", "comma").iloc[:, -2].tolist()
    assert answers[-2] == pytest.approx(answers[1], rel=1e-4)
    assert answers[-1] != pytest.approx(answers[1], rel=1e-4)


def test_the_order_of_day_and_month_is_decided_once_for_a_file(monkeypatch):
    days = pd.date_range("2023", periods=365)
    model = quick(
        pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "late": days.month > 6}), epochs=40
    )
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", 50)
    american = write("new.csv", "day", *["02/11/2023"] * 60, "02/27/2023")
    assert not predicted(model, american)["label"].any()
    both = write("both.csv", "day", *["13/01/2023"] * 60, "01/13/2023")
    assert "order day and month differently" in refusal("predict", "predicting.safetensors", both)


@pytest.mark.parametrize("trained_on", ["%m/%d/%Y", "%m/%d/%y", "%d-%b-%y"])
def test_two_digit_years_fit_the_training_range(trained_on):
    days = pd.date_range("1935", "2001", periods=200).normalize()
    model = quick(
        pd.DataFrame({"born": days.strftime(trained_on), "old": days.year < 1960}), epochs=1
    )
    for spelling in ("%m/%d/%y", "%d %b %y", "%Y-%m-%d"):
        encoded = model.encode(pd.DataFrame({"born": days.strftime(spelling)}))
        np.testing.assert_array_equal(encoded[:, 0], (days - pd.Timestamp("1970")).days)


@pytest.mark.parametrize("year", [2000, 2027, 2040])
def test_short_years_just_ahead_are_not_taken_for_the_last_century(year):
    days = pd.date_range(f"{year - 3}", f"{year + 6}", periods=100).normalize()
    frame = pd.DataFrame({"due": days.strftime("%d.%m.%y"), "late": days.year > year})
    assert np.ptp(quick(frame, epochs=1).encode(frame)) == (days[-1] - days[0]).days


@pytest.mark.parametrize("spell", [lambda t: t, lambda t: t.map(pd.Timestamp.isoformat)])
def test_the_same_instants_in_another_time_zone(spell):
    times = pd.date_range("2024-01-01", periods=300, freq="29h", tz="Europe/Paris")
    model = quick(pd.DataFrame({"at": spell(times), "night": times.hour < 6}), epochs=1)
    answers = [
        model.encode(pd.DataFrame({"at": how(times.tz_convert(zone))}))
        for zone in ("Europe/Paris", "UTC", "Asia/Tokyo")
        for how in (lambda t: t, lambda t: t.map(pd.Timestamp.isoformat))
    ]
    assert np.ptp(answers, axis=0).max() == 0


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float64])
def test_a_mask_is_a_mask_in_any_type(dtype):
    images, labels = stripes()
    model = quick((images > 128).astype(np.float32), labels)
    np.testing.assert_array_equal(model.encode((images > 128).astype(dtype)), 255 * (images > 128))


def test_a_dim_sixteen_bit_image_stays_dim_alone():
    frames = np.full((20, 8, 8), 200, np.uint16)
    frames[::2] = 50_000
    assert quick(frames, np.arange(20) % 2).encode(frames[1:2]).max() == 1


@pytest.mark.parametrize("bits", [10, 12])
def test_deep_pictures_use_the_training_set_s_range(bits):
    images, labels = stripes(20, channels=1)
    images[0, 0, 0] = 255
    deep = (images * ((2**bits - 1) / 255)).round().astype(np.uint16)
    model = quick(write_pictures(Path("set"), deep, labels))
    assert np.abs(model.encode("set/1/001.png")[0] - images[1].astype(int)).max() <= 1
    np.testing.assert_array_equal(model.encode(deep), images)


def test_deep_colour_keeps_its_low_bits():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    images, labels = stripes(8)
    for number, image in enumerate((images * (1023 / 255)).round().astype(">u2")):
        rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image))
        header = chunk(b"IHDR", struct.pack(">2I5B", 12, 12, 16, 2, 0, 0, 0))
        Path(f"{number}.png").write_bytes(
            b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
        )
    paths = [f"{number}.png" for number in range(8)]
    np.testing.assert_array_equal(quick(paths, labels).encode(paths), images)


def test_a_dark_picture_file_is_not_brightened():
    model = quick(stripes()[0] / 255, stripes()[1])
    assert model.encode(Image.new("RGB", (12, 12), (1, 1, 1))).max() == 1


@pytest.mark.parametrize(
    ("low", "high", "trained", "new", "same"),
    [
        (1, 99, "{:.0f}%", "45", "45%"),
        (1, 99, "{:.0f}%", "0.45", "45%"),
        (1, 99, "{:.1f}", "45.0%", "45.0"),
        (0, 1, "{:.2f}", "45%", "0.45"),
        (1, 3, "{:.2f} kg", "1500 g", "1.5"),
    ],
)
def test_a_cell_is_read_in_the_column_s_training_unit(low, high, trained, new, same):
    first, second = parcels(low, high, trained).encode(pd.DataFrame({"mass": [new, same]}))
    assert first == pytest.approx(second)


def test_a_respelled_category_is_matched_only_if_one_fits():
    frame = pd.DataFrame({"zip": ["02111", "02112", "7", "07"] * 30, "kind": ["a", "b", "b"] * 40})
    model = quick(frame)
    codes, found = notices(model.encode, pd.DataFrame({"zip": ["02111", "2111", "2111.0", "007"]}))
    assert codes[0] == codes[1] == codes[2] != codes[3] == -1
    assert len(found) == 1


@pytest.mark.parametrize("gap", [",", "", " , "])
def test_row_is_the_row_s_place_in_the_file(gap):
    answers = predicted(parcels(), write("new.csv", "mass,shelf", "1.100,2", gap, "2.900,4"))
    assert answers[["row", "label"]].values.tolist() == [[1, "light"], [3, "heavy"]]


def test_the_estimator_s_rounding_does_not_depend_on_a_row_s_place():
    inputs, labels = blobs(101)
    fitted, order = (
        densefit.DenseClassifier(random_state=0).fit(inputs, labels),
        np.arange(101)[::-1],
    )
    np.testing.assert_allclose(
        fitted.predict_proba(inputs[order]), fitted.predict_proba(inputs)[order], atol=1e-12
    )


def test_the_command_says_each_thing_once_however_many_chunks(monkeypatch):
    parcels().save("model")
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", 20)
    result = command("predict", "model", write("new.csv", "mass", *["-999", "2.1"] * 40))
    notice, threshold, count = result.stderr.splitlines()
    assert "40 cells far outside" in notice
    assert "the threshold of 0.5" in threshold
    assert " of 80 rows" in count
