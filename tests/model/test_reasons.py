import itertools
import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, churners, command, predicted, quick, stripes

import densefit


def exact_shapley(answer, row, background):
    """By the definition, through the public interface alone."""
    names = list(background)
    subsets = [s for n in range(len(names) + 1) for s in itertools.combinations(names, n)]
    mixed = pd.concat([background.assign(**{name: str(row[name]) for name in s}) for s in subsets])
    worth = dict(zip(map(frozenset, subsets), answer(mixed).reshape(len(subsets), -1).mean(axis=1)))
    effects = dict.fromkeys(names, 0.0)
    orders = list(itertools.permutations(names))
    for order in orders:
        for place, name in enumerate(order):
            before = frozenset(order[:place])
            effects[name] += (worth[before | {name}] - worth[before]) / len(orders)
    return list(effects.values())


@pytest.fixture(scope="module")
def model():
    return densefit.train(churners(), folds=2)


def test_effects_are_exact_shapley_values_on_a_small_table(model):
    rows = churners(3, seed=1)
    found = model.explain(rows)
    for effects, (_, row) in zip(found.effects, rows.iterrows()):
        background = pd.DataFrame(found.background)
        exact = exact_shapley(lambda mixed: model.predict_proba(mixed)[:, 0], row, background)
        np.testing.assert_allclose(effects, exact, atol=1e-5)
    assert found.values[0].tolist() == rows.iloc[0, :4].astype(str).tolist()
    assert list(model.explain(churners(100)).importances)[:2] == ["months", "plan"]
    np.testing.assert_allclose(model.explain(rows, of="stays").effects, -found.effects, atol=1e-6)


def test_sampled_effects_come_close_add_up_and_depend_on_the_row_alone():
    rows = pd.DataFrame(
        np.random.default_rng(0).normal(size=(900, 7)).round(2), columns=[*"abcdefg"]
    )
    model = quick(rows, rows["a"] * rows["b"] * rows["c"] + 2 * rows["d"], epochs=40, hidden=(64,))
    found = model.explain(rows[:20])
    exact = exact_shapley(model.predict, rows.iloc[0], pd.DataFrame(found.background))
    np.testing.assert_allclose(
        found.effects[0], exact, atol=0.03 * np.abs(found.effects).max(axis=1).mean()
    )
    np.testing.assert_allclose(
        found.baseline + found.effects.sum(1), model.predict(rows[:20]), atol=1e-4
    )
    np.testing.assert_allclose(model.explain(rows[7:8]).effects[0], found.effects[7], atol=1e-5)


def test_the_background_holds_no_training_row():
    rows = np.random.default_rng(0).normal(size=(16, 8))
    background = quick(rows, [0, 1] * 8, validation=0).record.background
    assert (background[:, None] == rows).sum(axis=2).max() < 5


def test_text_is_measured_against_no_text():
    random = np.random.default_rng(0)
    moods = random.choice(["lovely", "awful"], 400)
    texts = [f"the visit number {n} was {mood} indeed" for n, mood in enumerate(moods)]
    frame = pd.DataFrame({"note": texts, "age": random.normal(size=400), "y": moods})
    found = quick(frame, text=["note"]).explain(frame[:30], of="lovely")
    assert set(found.background["note"]) == {""}
    assert ((found.effects[:, 0] > 0) == (moods[:30] == "lovely")).all()


def test_the_command_names_the_leading_columns_and_knows_its_own_file(model):
    churners(20, seed=3).rename(columns={"shoe": "SHOE"}).to_csv("new.csv", index=False)
    answers = predicted(model, "new.csv", "--explain")
    effects = answers.filter(like="effect_of_").rename(columns=lambda name: name[10:])
    np.testing.assert_allclose(
        answers["baseline"] + effects.sum(axis=1), answers["p_gone"], atol=1e-5
    )
    assert answers["reason_1"].tolist() == effects.abs().idxmax(axis=1).tolist()
    for name in ("out.csv", "out.jsonl") * 2:
        result = command("predict", "predicting.safetensors", "new.csv", "--explain", "--out", name)
        assert result.exit_code == 0
    with open("out.jsonl") as file:  # noqa: PTH123
        assert set(json.loads(file.readline())["effects"]) == set(effects)


def test_a_model_of_format_1_is_explained_and_one_of_images_is_not():
    folder = ROOT / "tests/fixtures/format-1"
    old, rows = densefit.load(folder / "shops.safetensors"), pd.read_csv(folder / "shops.csv")[:5]
    found = old.explain(rows, of=old.classes[0])
    total = found.baseline + found.effects.sum(axis=1)
    np.testing.assert_allclose(total, old.predict_proba(rows)[:, 0], atol=1e-5)
    with pytest.raises(densefit.DensefitError, match="not of images"):
        quick(*stripes()).explain(stripes(2)[0])
