"""Files that a release wrote must open in every later one. Never regenerate these fixtures."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import ROOT, notices

import densefit

RELEASED = ROOT / "tests/fixtures/format-1"


@pytest.fixture
def data():
    return pd.read_csv(RELEASED / "people.csv", keep_default_na=False)


@pytest.mark.parametrize(
    "kind", ["compact-image", "plain-image", "drawing", "table", "shops", "matrix"]
)
def test_models_predict_the_same(kind):
    expected = json.loads((RELEASED / f"{kind}.json").read_text())
    inputs = (pd.DataFrame if isinstance(expected["inputs"], dict) else np.array)(
        expected["inputs"]
    )
    model = densefit.load(RELEASED / f"{kind}.safetensors")
    assert model.predict(inputs).tolist() == expected["labels"]
    np.testing.assert_allclose(model.predict_proba(inputs), expected["probabilities"], atol=1e-5)


def test_a_checkpoint_resumes_to_what_its_config_gives(data):
    resumed = densefit.train(data, resume=shutil.copytree(RELEASED / "run", "run"), report=False)
    repeated = densefit.train(data, config=RELEASED / "run/config.toml")
    np.testing.assert_allclose(resumed.predict_proba(data), repeated.predict_proba(data), atol=0.01)


def test_a_study_carries_on(data):
    stored = json.loads((RELEASED / "study/study.json").read_text())["trials"]
    space = {"learning_rate": densefit.LogRange(1e-3, 0.1), "hidden": [(4,), (4, 4)]}
    folder = shutil.copytree(RELEASED / "study", "study")
    result = densefit.search(data, space=space, trials=3, epochs=2, out=folder, report=False)
    assert len(result.trials) == 3
    assert [trial.loss for trial in result.trials[:2]] == [trial["loss"] for trial in stored]


def test_a_checkpoint_on_repeating_rows_keeps_its_split_and_ends_as_it_did():
    """Today's split would part these rows' repeats. The table also has percentages and dates."""
    shops, expected = (
        pd.read_csv(RELEASED / "shops.csv"),
        densefit.load(RELEASED / "shops.safetensors"),
    )
    folder = shutil.copytree(RELEASED / "shops-run", "run")
    repeated = densefit.train(shops, config="run/config.toml", audit=False)
    for model in (repeated, densefit.train(shops, resume=folder, report=False)):
        np.testing.assert_allclose(
            model.predict_proba(shops), expected.predict_proba(shops), atol=0.01
        )


def test_the_same_search_finds_its_study_under_runs_twice_over():
    shops, name = pd.read_csv(RELEASED / "shops.csv"), "data-search-e969d1"
    stored = json.loads((RELEASED / name / "study.json").read_text())["trials"]
    shutil.copytree(RELEASED / name, f"runs/{name}")
    settings = {"epochs": 2, "hidden": (4,), "out": True, "report": False}
    for total in (3, 4):
        found = densefit.search(
            shops, space={"dropout": densefit.Range(0, 0.5)}, trials=total, **settings
        )
        assert (found.model.folder.name, len(found.trials)) == (name, total)
        assert [trial.score for trial in found.trials[:2]] == [each["accuracy"] for each in stored]


def test_an_old_model_saved_again_is_the_same_and_reads_short_years_by_its_own_dates():
    old = densefit.load(RELEASED / "shops.safetensors")
    old.save("again")
    shops = pd.read_csv(RELEASED / "shops.csv")
    short = shops.assign(opened=shops["opened"].str.replace(r"/\d\d(\d\d)$", r"/\1", regex=True))
    np.testing.assert_array_equal(
        densefit.load("again").predict_proba(short), old.predict_proba(shops)
    )


SECOND = ROOT / "tests/fixtures/format-2"


@pytest.mark.parametrize("kind", ["classes", "numbers", "labels", "images", "encoded"])
def test_models_of_format_2_answer_the_same(kind, request):
    encoder = kind == "encoded" and request.getfixturevalue("torch") and SECOND / "encoder"
    model = densefit.load(SECOND / f"{kind}.safetensors", encoder=encoder or None)
    expected = json.loads((SECOND / f"{kind}.json").read_text())
    is_table = kind not in ("images", "encoded")
    inputs = pd.read_csv(SECOND / "orders.csv")[:8] if is_table else np.load(SECOND / "images.npy")
    found = model.predict_interval(inputs) if kind == "numbers" else model.predict_proba(inputs)
    np.testing.assert_allclose(found, expected["figures"], rtol=1e-4, atol=1e-4)
    if kind != "numbers":
        assert model.predict(inputs).tolist() == expected["answers"]
    if is_table:
        np.testing.assert_allclose(model.explain(inputs).effects, expected["effects"], atol=1e-3)
    if kind == "classes":
        assert model.predict(inputs, decide="f1").tolist() == expected["by f1"]


def test_a_checkpoint_and_a_study_of_format_2_carry_on():
    orders = pd.read_csv(SECOND / "orders.csv")
    resumed = densefit.train(orders, resume=shutil.copytree(SECOND / "run", "run"))
    repeated = densefit.train(orders, config=SECOND / "run/config.toml")
    np.testing.assert_allclose(
        resumed.predict_proba(orders), repeated.predict_proba(orders), atol=0.01
    )

    folder, space = shutil.copytree(SECOND / "study", "study"), {"dropout": densefit.Range(0, 0.5)}
    settings = {"target": "late", "epochs": 2, "hidden": (4,), "report": False}
    found = densefit.search(orders, space=space, trials=3, out=folder, **settings)
    stored = json.loads((SECOND / "study.json").read_text())
    assert [trial.loss for trial in found.trials][:-1] == stored


THIRD = ROOT / "tests/fixtures/format-3"
FOURTH = ROOT / "tests/fixtures/format-4"
KINDS = ["classes", "numbers", "portfolio", "labels", "sparse", "images", "encoded"]


@pytest.mark.parametrize(
    ("release", "kind"),
    [(THIRD, kind) for kind in KINDS] + [(FOURTH, kind) for kind in [*KINDS, "macro"]],
    ids=lambda value: getattr(value, "name", value),
)
def test_models_of_later_formats_answer_the_same_and_keep_their_summary(release, kind, request):
    encoder = kind == "encoded" and request.getfixturevalue("torch") and SECOND / "encoder"
    model = densefit.load(release / f"{kind}.safetensors", encoder=encoder or None)
    expected = json.loads((release / f"{kind}.json").read_text())
    if kind in ("images", "encoded"):
        inputs = np.load(SECOND / "images.npy")
    elif kind == "sparse":
        inputs = scipy.sparse.eye_array(4, 2000, format="csr")
    else:
        inputs = pd.read_csv(release / "new-orders.csv")

    found = model.predict_frame(inputs, explain="effect_1" in expected["answers"])
    answers = pd.DataFrame(expected["answers"])
    pd.testing.assert_frame_equal(found[[*answers]], answers, check_dtype=False, atol=1e-3)
    assert model.drift(inputs).drifted == expected["drifted"]
    assert model.config.learning_rate == expected["learning_rate"]
    assert model.metrics["validation"]["loss"] == pytest.approx(expected["loss"], rel=1e-3)
    assert model.importances == expected["importances"]
    if kind == "classes":
        assert model.predict(inputs, decide="f1").tolist() == expected["by f1"]
    if release == FOURTH:
        assert model.config.metric == expected["metric"]
        for name, value in expected["provenance"].items():
            assert getattr(model.provenance, name) == value


def test_a_model_of_format_2_that_was_saved_again_as_format_3_still_flags_far_values():
    orders = pd.read_csv(SECOND / "orders.csv")[:2].assign(mass=["2 kg", "900 kg"])
    first, _ = notices(densefit.load(SECOND / "numbers.safetensors").predict_frame, orders)
    again = densefit.load(THIRD / "numbers-of-format-2.safetensors")
    answers, _ = notices(again.predict_frame, orders)
    assert answers["outside_training"].tolist() == ["", "mass"]
    pd.testing.assert_frame_equal(answers, first)


@pytest.mark.parametrize("release", [THIRD, FOURTH], ids=lambda release: release.name)
def test_a_checkpoint_a_config_and_a_study_of_a_later_format_carry_on(release):
    orders = pd.read_csv(SECOND / "orders.csv")
    expected = json.loads((release / "run.json").read_text())
    resumed, said = notices(densefit.train, orders, resume=shutil.copytree(release / "run", "run"))
    assert not any("starts again" in notice for notice in said)
    repeated, said = notices(densefit.train, orders, config=release / "run/config.toml")
    assert not any("other data" in notice for notice in said)
    for model in (resumed, repeated):
        np.testing.assert_allclose(model.predict_proba(orders[:8]), expected, atol=0.01)

    folder = shutil.copytree(release / "study", "study")
    space = {"dropout": densefit.Range(0, 0.5)}
    settings = {"target": "late", "epochs": 2, "hidden": (4,), "report": False}
    found = densefit.search(orders, space=space, trials=3, out=folder, **settings)
    stored = json.loads((release / "study.json").read_text())  # In the order in which they ended.
    assert sorted(trial.loss for trial in found.trials[:-1]) == sorted(stored)
