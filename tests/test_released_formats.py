"""Files that a release wrote must open in every later one. Never regenerate these fixtures."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import densefit

RELEASED = ROOT / "tests/fixtures/format-1"


@pytest.fixture
def data():
    return pd.read_csv(RELEASED / "people.csv", keep_default_na=False)


@pytest.mark.parametrize("kind", ["compact-image", "plain-image", "drawing", "table", "matrix"])
def test_models_predict_the_same(kind):
    expected = json.loads((RELEASED / f"{kind}.json").read_text())
    inputs = pd.DataFrame(expected["inputs"]) if kind == "table" else np.array(expected["inputs"])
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
