"""A model and its export hold nothing that belongs to a few rows or to one person."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, kinds, notices, quick, stripes
from sklearn.metrics import r2_score

import densefit


def shared_bytes(model):
    model.save("model")
    model.export("model.onnx")
    return Path("model").read_bytes() + Path("model.onnx").read_bytes()


def visits(names, rows_each, header="who"):
    """Several rows for each name, whose target has a part of its own."""
    random = np.random.default_rng(0)
    who = random.permutation(np.repeat(np.arange(len(names)), rows_each))
    x = random.normal(size=len(who))
    y = x + random.normal(size=len(names))[who]
    return pd.DataFrame({header: np.array(names)[who], "x": x, "y": y})


@pytest.mark.parametrize(
    ("header", "spelling", "count", "rows_each"),
    [
        ("who", "person{}@example.com", 6, 30),
        ("who", "+44 7700 900{:03}", 6, 30),
        ("who", "Anna Surname{}", 20, 30),
        ("who", "P{:04}", 20, 30),
        ("who", "nickname{}x", 80, 10),
        ("who", "nickname{}x", 30, 4),
        ("user_name", "nickname{}x", 6, 30),
    ],
)
def test_no_person_is_named(header, spelling, count, rows_each):
    names = [spelling.format(n) for n in range(count)]
    model = quick(visits(names, rows_each, header), categorical=header, epochs=1)
    stored = shared_bytes(model).lower()
    assert [name for name in names if name.lower().encode() in stored] == []


@pytest.mark.parametrize("spelling", ["+44 7700 900{:03}", "(555) 010-0{:03}", "p{}@example.com"])
def test_contact_details_are_left_out(spelling):
    frame = visits([spelling.format(n) for n in range(20)], 30)
    model, found = notices(quick, frame, target="y", epochs=1, audit=False)
    assert kinds(model) == {"x": "number"}
    assert "Left out (contact details): 'who'; --categorical uses such a column" in found


@pytest.mark.parametrize("spelling", ["036000291{:03}", "0306406{:03}", "123-45-6{:03}"])
def test_barcodes_and_part_numbers_are_inputs(spelling):
    model = quick(visits([spelling.format(n) for n in range(20)], 30), epochs=1, audit=False)
    assert kinds(model)["who"] == "category"


def patients(count, first, rare_condition):
    """Six visits each. Only the first patient has the rare condition."""
    random = np.random.default_rng(first)
    who = np.repeat(np.arange(count), 6)
    frame = pd.DataFrame({"patient": [f"P{first + n}" for n in who]})
    frame["x"] = random.normal(size=len(who))
    frame["height"] = random.normal(170, 10, count).round(1)[who]
    usual = random.choice(["flu", "cold", "asthma"], count)[who]
    frame["condition"] = np.where(who == 0, rare_condition, usual)
    return frame.assign(y=frame["x"] + random.normal(0, 3, count)[who])


def test_an_update_keeps_to_the_privacy_that_training_found():
    model = quick(patients(100, 0, "huntington"), epochs=1)
    stored = shared_bytes(model)
    assert b"asthma" in stored
    assert b"huntington" not in stored
    new = patients(7, 1000, "creutzfeldt")
    updated = model.update(new)
    assert b"creutzfeldt" not in shared_bytes(updated)
    assert updated.encode(new[:1])[0, -1] == -1


def test_an_update_names_nobody_in_a_column_that_training_hashed():
    model = quick(visits([f"Anna Surname{n}" for n in range(20)], 30), epochs=1, audit=False)
    new = visits(["Bert Newcomer", "Carl Newcomer"], 30)
    updated = model.update(new)
    assert b"Newcomer" not in shared_bytes(updated)
    assert set(updated.encode(new)[:, 0]) == {20, 21}


@pytest.mark.parametrize("settings", [{"folds": 1}, {"folds": 2}, {"features": "standard"}])
def test_neither_a_category_nor_a_pair_of_one_row_looks_up_its_label(settings):
    random = np.random.default_rng(0)
    shop, item = random.integers(40, size=(2, 2000))
    frame = pd.DataFrame({"shop": [f"s{n}" for n in shop], "item": [f"i{n}" for n in item]})
    frame["x"] = random.normal(size=2000)
    frame.loc[:199, "shop"] = [f"once{n}" for n in range(200)]
    labels = shop % 3 + item % 3 + random.normal(size=2000)
    model = quick(frame, labels, epochs=2, audit=False, **settings)
    asked = frame[:200].assign(item="i0", x=0.0)
    np.testing.assert_allclose(model.predict(asked), model.predict(asked.assign(shop="new")))

    rows = model.encode(frame)[~frame.duplicated(["shop", "item"], keep=False)]
    features = model.predictor.members[0].features
    pairs = [encoding for encoding in getattr(features, "encodings", ()) if encoding.columns[1:]]
    assert pairs or "features" in settings
    assert not any(encoding(rows).any() for encoding in pairs)


@pytest.mark.parametrize("has_validation_set", [False, True])
def test_the_folds_target_encodings_do_not_differ_by_single_rows(has_validation_set):
    frame = visits([f"shop{n}x" for n in range(60)], 8)
    validation = frame.assign(x=frame["x"] + 1) if has_validation_set else None
    model = quick(frame, validation_data=validation, folds=2, epochs=1, audit=False)
    (first,), (second,) = (member.features.encodings for member in model.predictor.members)
    np.testing.assert_array_equal(first.figures, second.figures)


def test_neither_one_groups_rows_nor_a_weight_make_a_value_common():
    frame = visits(["red", "green", "blue"], 100).assign(family=np.arange(300), weight=1.0)
    frame.loc[:29, ["who", "family"]] = "one family's", 0
    frame.loc[30, ["who", "weight"]] = "one row's", 15
    settings = {"group_column": "family", "weight_column": "weight", "epochs": 1}
    stored = shared_bytes(quick(frame, target="y", **settings))
    assert b"green" in stored
    assert b"one family" not in stored
    assert b"one row" not in stored


def test_duplicates_of_a_row_do_not_make_its_value_common():
    frame = visits(["red", "green", "blue"], 50)
    frame.loc[:11] = "a private remark", 0.5, 1.5
    assert b"private" not in shared_bytes(quick(frame, epochs=1))


def test_hashes_do_not_single_out_the_real_names_among_many_candidates():
    names = [f"K{n:06}" for n in range(0, 100_000, 1000)]
    model = quick(visits(names, 8), categorical="who", epochs=1)
    candidates = pd.DataFrame({"who": [f"K{n:06}" for n in range(100_000)], "x": 0.0})
    codes = model.encode(candidates)[:, 0]
    assert len(set(codes[::1000])) == len(names)
    # A few others match by chance, but fewer than one in a thousand.
    assert 0 < (codes >= 0).sum() - len(names) < 100
    # Alphabetical codes would tell the real names from those.
    assert abs(np.corrcoef(codes[::1000], np.arange(len(names)))[0, 1]) < 0.3


def test_hashed_categories_are_learnt_and_survive_a_spreadsheet():
    frame = visits([f"{n:05}" for n in range(100)], 20)
    quick(frame[:1500], categorical="who", epochs=30).save("model")
    model, new = densefit.load("model"), frame[1500:]
    assert r2_score(new["y"], model.predict(new)) > 0.9
    np.testing.assert_array_equal(model.encode(new.astype({"who": int})), model.encode(new))
    np.testing.assert_array_equal(model.encode(new.iloc[0].to_dict()), model.encode(new[:1]))


@pytest.mark.parametrize("counts", [(7, 7, 6), (13, 4, 3), (17, 3), (3, 3, 3)])
def test_a_small_table_learns_from_its_categories_and_notices_a_new_one(counts):
    colours = np.repeat(["red", "green", "blue"][: len(counts)], counts)
    frame = pd.DataFrame({"colour": colours})
    model = densefit.train(frame, colours == "green")
    assert model.predict(frame).tolist() == (colours == "green").tolist()
    assert "'mauve'" in notices(model.predict, pd.DataFrame({"colour": ["mauve"]}))[1][0]


def test_no_rows_number_is_stored():
    random = np.random.default_rng(0)
    phones = np.repeat(random.integers(4_400_000_000, 4_499_999_999, 41), 11)
    bonus = np.where(np.arange(len(phones)) == 7, 123_457, 0)
    x = random.normal(size=len(phones))  # It keeps the rows from being duplicates of each other.
    frame = pd.DataFrame({"phone": phones, "bonus": bonus, "x": x, "y": phones % 2 == 0})
    model = quick(frame, numeric=["phone"], bins=8, folds=1, validation=0, audit=False)
    features = model.predictor.members[0].features
    centres, scales = features.standardised.centres, features.standardised.scales
    piecewise_linear, flags = features.piecewise_linear, features.flags
    edges = (piecewise_linear.origins - 1 / piecewise_linear.slopes)[piecewise_linear.columns == 0]
    assert len(edges) == 8
    special = flags.origins[flags.columns == 0]
    assert len(special) > 0
    standard = np.concatenate([edges, special]).astype(float)
    stored = [*(standard.ravel() / scales[0] + centres[0]), *centres, *1 / scales]
    stored += [end for column in model.schema.columns for end in column.span]
    assert np.abs(np.subtract.outer(stored, [*phones, 123_457])).min() > 20


def messages(count, seed=0):
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("abcdefghij"), 5)) for _ in range(200)]
    return [" ".join(random.choice(words, 12)) for _ in range(count)]


def is_confirmed(model, secret, decoy):
    """Whether the model's terms tell a text of training from one that it never saw."""
    terms = [model.onnx_terms({"text": text})["text (terms)"] for text in (secret, decoy)]
    return not np.array_equal(*terms)


def test_text_keeps_no_term_of_one_person():
    texts, person = messages(300), np.arange(300)
    for n in range(12):
        texts[n] += " call 07700 900123 or pqrs@tuvw.org"  # No group marks these as one person's.
        texts[20 + n] = f"{texts[50]} zyzzyx {n}"
        texts[60 + n] += " wuvvuw"
        texts[80 + n] += " kommon"
    person[60:72] = 60
    frame = pd.DataFrame({"text": texts, "person": person, "y": np.arange(300) % 2 == 0})
    model = quick(frame, group_column="person", epochs=1)
    assert is_confirmed(model, "kommon", "rtssrt")
    assert not is_confirmed(model, "07700 900123", "01632 960456")
    assert not is_confirmed(model, "pqrs@tuvw.org", "lmno@stuv.net")
    assert not is_confirmed(model, "zyzzyx", "rtssrt")
    assert not is_confirmed(model, "wuvvuw", "rtssrt")


def test_a_model_finds_its_encoder_without_naming_the_home_folder(torch, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "ada-lovelace"))
    folder = shutil.copytree(ROOT / "tests/fixtures/format-2/encoder", Path.home() / "encoder")
    images, labels = stripes()
    model = quick(images, labels, encoder=folder)
    model.save("model")
    assert b"ada-lovelace" not in Path("model").read_bytes()
    assert (densefit.load("model").predict(images) == model.predict(images)).all()
