import itertools
import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, blobs, churners, command, predicted, quick, stripes

import densefit
from densefit.features.standard import Standardised
from densefit.model import shapley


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


def background_of(model, inputs):
    return pd.DataFrame(model.explain(inputs[:1]).background).to_numpy(float)


def test_the_background_holds_no_training_row():
    rows = np.random.default_rng(0).normal(size=(16, 8))
    background = background_of(quick(rows, [0, 1] * 8, validation=0), rows)
    assert not np.isin(background, rows).any()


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
    support = effects.mul(np.where(answers["label"] == "gone", 1, -1), axis=0)
    assert answers["reason_1"].tolist() == support.idxmax(axis=1).tolist()
    for name in ("out.csv", "out.jsonl") * 2:
        result = command("predict", "predicting.safetensors", "new.csv", "--explain", "--out", name)
        assert result.exit_code == 0
    with open("out.jsonl") as file:  # noqa: PTH123
        assert set(json.loads(file.readline())["effects"]) == set(effects)


def test_a_model_of_format_1_is_explained_and_one_of_images_is_not(image_model):
    folder = ROOT / "tests/fixtures/format-1"
    old, rows = densefit.load(folder / "shops.safetensors"), pd.read_csv(folder / "shops.csv")[:5]
    found = old.explain(rows, of=old.classes[0])
    total = found.baseline + found.effects.sum(axis=1)
    np.testing.assert_allclose(total, old.predict_proba(rows)[:, 0], atol=1e-5)
    with pytest.raises(densefit.DensefitError, match="not of images"):
        image_model.explain(stripes(2)[0])


def wide_table(count=600, seed=0):
    """Thirty-odd columns of every kind. The label also depends on a pair of large categories."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 26)).round(2)).add_prefix("x")
    frame.loc[::7, "x1"] = np.nan
    shop = random.integers(40, size=count)
    item = (shop + random.integers(2, size=count)) % 40
    return frame.assign(
        shop=[f"s{n}" for n in shop],
        item=[f"i{n}" for n in item],
        plan=random.choice(["a", "b", "c"], count),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=count), "D"),
        note=[f"the visit was {mood} indeed" for mood in random.choice(["fine", "awful"], count)],
        y=np.where((shop % 4 == item % 4) & (shop < 25), "yes", "no"),
    )


@pytest.mark.parametrize("kind", ["table", "matrix"])
def test_incremental_scoring_gives_the_effects_of_scoring_every_mixture(kind, monkeypatch):
    frame = wide_table()
    if kind == "table":
        model = quick(frame, text=["note"], categorical=["shop", "item"], folds=2, epochs=2)
        assert any(len(each.columns) == 2 for each in model.predictor.members[0].features.encodings)
    else:
        frame = frame.filter(like="x").fillna(0).to_numpy()
        model = quick(frame, frame[:, 0] * frame[:, 2], features="standard", epochs=2)
    found = model.explain(frame[:8])
    np.testing.assert_allclose(found.baseline + found.effects.sum(axis=1), found.answer, atol=1e-6)
    np.testing.assert_allclose(model.explain(frame[5:6]).effects[0], found.effects[5], atol=1e-6)
    monkeypatch.setattr(shapley, "_FEW_COLUMNS", 1000)
    np.testing.assert_allclose(found.effects, model.explain(frame[:8]).effects, atol=1e-6)


def test_a_wide_linear_model_has_exact_effects_and_work_that_is_linear(monkeypatch):
    cells, dense = [], Standardised.dense

    def counting(features, rows):
        cells[-1] += rows.size
        return dense(features, rows)

    for width in (30, 300):
        rows = np.random.default_rng(0).normal(size=(50, width))
        model = quick(rows, rows[:, 0], hidden=(), features="standard", epochs=2)
        cells.append(0)
        with monkeypatch.context() as patch:
            patch.setattr(Standardised, "dense", counting)
            found = model.explain(rows[:2])
        slopes = model.predict(np.eye(width)) - model.predict(np.zeros((1, width)))
        centres = pd.DataFrame(found.background).astype(float).mean().to_numpy()
        np.testing.assert_allclose(found.effects, (rows[:2] - centres) * slopes, atol=1e-5)
    assert cells[1] <= 10 * cells[0]


def staff(seed, people=60, rows_each=15):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "person": np.arange(people),
            "desk": [f"d{n}" for n in range(people)],
            "badge": random.permutation(people) + 1000,
            "pay": random.normal(60_000, 15_000, people).round(),
            "born": pd.Timestamp("1970") + pd.to_timedelta(random.integers(9000, size=people), "D"),
            "team": random.choice(["red", "blue"], people),
            "floor": random.integers(2, size=people),
        }
    )
    frame = frame.loc[frame.index.repeat(rows_each)]
    return frame.assign(y=random.normal(size=len(frame)))


@pytest.mark.parametrize("seed", range(3))
def test_the_background_has_no_cell_of_one_person_however_many_rows_or_much_weight(seed):
    frame = staff(seed).assign(weight=lambda rows: np.where(rows["person"] == 0, 20, 1))
    settings = {"group_column": "person", "weight_column": "weight", "audit": False, "epochs": 1}
    model = quick(frame, target="y", numeric=["badge"], categorical=["desk"], **settings)
    background = pd.DataFrame(model.explain(frame[:1]).background)
    for name in ("badge", "pay"):
        assert not background[name].astype(float).isin(frame[name]).any()
        assert background[name].astype(float).between(*frame[name].agg(["min", "max"])).all()
    assert not pd.to_datetime(background["born"], format="mixed").isin(frame["born"]).any()
    assert (model.predictor.background[:, list(background).index("desk")] == -1).all()
    assert set(background["desk"]) == {"(other)"}
    assert set(background["team"]) == {"red", "blue"}
    assert set(background["floor"].astype(float)) == {0, 1}


def test_a_weight_of_k_is_k_rows_in_the_background():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"who": range(300), "a": random.normal(size=300), "y": [0, 1] * 150})
    weights = np.where(frame["a"] > 0, 4, 1)
    settings = {"target": "y", "group_column": "who", "validation": 0, "folds": 1, "epochs": 1}
    weighted = quick(frame.assign(w=weights), weight_column="w", **settings)
    repeated = quick(frame.loc[frame.index.repeat(weights)], **settings)
    weighted = background_of(weighted, frame)
    np.testing.assert_allclose(weighted, background_of(repeated, frame))
    expected = np.quantile(frame["a"].repeat(weights), (np.arange(12) + 0.5) / 12)
    np.testing.assert_allclose(np.sort(weighted[:, 0]), expected, atol=0.1)


def test_values_that_all_of_a_few_sites_share_stay_in_the_background():
    frame = churners().assign(site=lambda rows: np.arange(len(rows)) % 4)
    model = quick(frame, target=churners().columns[-1], group_column="site", epochs=1)
    assert set(model.explain(frame[:1]).background["plan"]) == set(frame["plan"])


@pytest.mark.parametrize("decide", [None, "threshold=0.15"])
def test_the_reasons_for_the_label_that_was_given_come_first(model, decide):
    rows = churners(300, seed=2)
    answers = model.predict_frame(rows, explain=True, decide=decide)
    signs = np.where(answers["label"] == "gone", 1, -1)[:, None]
    support = answers.filter(like="effect_of_").to_numpy() * signs
    leading = answers[["effect_1", "effect_2", "effect_3"]].to_numpy() * signs
    np.testing.assert_array_equal(leading, -np.sort(-support)[:, :3])
    for of in ("gone", "stays"):
        reasons = model.decided(decide).explain(rows, of=of).reasons
        assert (reasons[:, 0] == answers["reason_1"]).mean() > 0.99


@pytest.mark.parametrize("task", ["regression", "classification", "multilabel"])
def test_the_first_reason_supports_the_prediction_in_every_task(task):
    inputs, classes = blobs()
    labels = {"regression": inputs @ [1, 2, -1, 0], "multilabel": inputs[:, :2] > 2}
    model = quick(inputs, labels.get(task, classes), epochs=30)
    found, predictions = model.explain(inputs), model.predict(inputs)
    is_up = {
        "regression": found.answer > found.baseline,
        "classification": np.full(len(inputs), True),
        "multilabel": predictions.reshape(len(inputs), -1).any(axis=1),
    }[task]
    expected = np.where(is_up, found.effects.max(axis=1), found.effects.min(axis=1))
    np.testing.assert_array_equal(found.as_answers().columns["effect_1"], expected)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_baseline_is_near_the_mean_prediction_although_columns_go_together(is_weighted):
    random = np.random.default_rng(0)
    rows = random.normal(size=(1500, 1)) + 0.7 * random.normal(size=(1500, 4))
    weights = np.where(is_weighted & (rows[:, 0] > 0), 4, 1)
    # With the columns shuffled, the mean of this product would be 0 and not about 1.
    model = quick(rows, rows[:, 0] * rows[:, 1], sample_weight=weights, epochs=40, hidden=(64,))
    mean = np.average(model.predict(rows), weights=weights)
    assert model.explain(rows[:1]).baseline[0] == pytest.approx(mean, abs=0.15)
    assert not np.isin(background_of(model, rows), rows).any()
