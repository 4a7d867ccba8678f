"""Updating a trained model with new rows."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import ROOT, blobs, churners, command, notices, quick, refusal, stripes
from scipy.signal import lfilter

import densefit
from densefit.net import Quantile


def prices(rows, seed, level=1.0, towns=("north", "south", "west")):
    random = np.random.default_rng(seed)
    inputs = pd.DataFrame(random.uniform(0, 1, (rows, 5)), columns=list("abcde"))
    town = random.choice(towns, rows)
    premiums = pd.Series(town).map({"north": 0, "south": 2, "west": 4, "harbour": 12, "hill": -5})
    value = 20 + 6 * np.sin(7 * inputs["a"]) + 8 * inputs["b"] * inputs["c"] + premiums
    return inputs.assign(town=town, price=level * (value + random.normal(0, 0.7, rows)))


@pytest.fixture(scope="module")
def price_model():
    return densefit.train(prices(3000, 0), target="price", folds=2)


def test_it_beats_the_old_model_and_a_new_one_and_its_figures_hold(price_model):
    new, later = prices(300, 1, level=1.25), prices(3000, 2, level=1.25)
    price_model.save("before")
    updated = price_model.update(new)
    fresh, found = densefit.train(new, target="price"), updated.evaluate(later)
    assert found.rmse < min(each.evaluate(later).rmse for each in (price_model, fresh))
    assert found.coverage == pytest.approx(0.9, abs=0.05)
    assert updated.metrics["after"]["rmse"] == pytest.approx(found.rmse, rel=0.15)
    assert updated.metrics["before"]["rmse"] == pytest.approx(price_model.evaluate(new).rmse)
    assert updated.metrics["winner"] == "after"
    price_model.save("after")
    assert Path("before").read_bytes() == Path("after").read_bytes()
    assert np.array_equal(price_model.update(new).predict(later), updated.predict(later))


@pytest.fixture(scope="module")
def cost_model():
    return quick(churners(4000), target="left", positive="gone", decide="cost=1:5", folds=2)


def test_small_batches_of_an_unchanged_population_change_no_answer(price_model, cost_model):
    for model, rows in ((price_model, prices), (cost_model, churners)):
        updated = model
        for seed, size in enumerate((20, 30, 100), start=1):
            updated = updated.update(rows(size, seed))
        later = rows(1000, 9)
        assert updated.predict_frame(later).equals(model.predict_frame(later))
        assert updated.drift(later).summary() == model.drift(later).summary()
        assert updated.metrics["validation"] == model.metrics["validation"]
        assert "stay as they were" in updated.metrics["verdict"]


def test_editing_an_updated_model_leaves_the_earlier_one_alone(price_model):
    updated = price_model.update(prices(20, 1))
    assert updated.metrics["change"] == "kept"
    before = [network.parameters.copy() for network in price_model.networks]
    for network in updated.networks:
        network.parameters[:] = 0
    for network, parameters in zip(price_model.networks, before):
        np.testing.assert_array_equal(network.parameters, parameters)


def test_intervals_that_have_stopped_covering_are_fitted_again(price_model):
    def noisier(rows, seed):
        frame = prices(rows, seed)
        return frame.assign(
            price=frame["price"] + np.random.default_rng([seed, 1]).normal(0, 1.5, rows)
        )

    updated, later = price_model.update(noisier(400, 1)), noisier(2000, 2)
    assert updated.predict(later) == pytest.approx(price_model.predict(later))
    assert price_model.evaluate(later).coverage < 0.7
    assert updated.evaluate(later).coverage == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("stayers", [0, 10])
def test_rows_of_nearly_one_class_teach_nothing(cost_model, stayers):
    new = churners(1500, 1).groupby("left")
    chosen = pd.concat([new.get_group("gone")[:200], new.get_group("stays")[:stayers]])
    updated, said = notices(cost_model.update, chosen)
    assert "share of 'gone' went from 2" in said[-1]
    assert (updated.metrics["change"], updated.metrics["winner"]) == ("refused", None)
    assert updated.predict_frame(chosen).equals(cost_model.predict_frame(chosen))


def test_rows_that_lack_a_label_or_a_range_of_numbers_teach_nothing():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(3000, 3))
    numbers = inputs + random.normal(size=inputs.shape)
    for labels, is_chosen in [
        (numbers > 0.5, numbers[:, 1] < 0.5),
        (numbers[:, 0], numbers[:, 0] > 0),
        (numbers[:, 0], abs(numbers[:, 0]) < 0.7),
        (numbers[:, 0].clip(1) - 1, numbers[:, 0] > 1),
    ]:
        model = quick(inputs[:2000], labels[:2000])
        chosen = 2000 + np.flatnonzero(is_chosen[2000:])
        updated = model.update(inputs[chosen], labels[chosen])
        assert updated.metrics["change"] == "refused"
        assert np.array_equal(updated.predict(inputs), model.predict(inputs))


def test_a_rare_class_that_is_absent_by_chance_outlives_a_real_change():
    def rows(count, seed, rare_share, swapped):
        random = np.random.default_rng(seed)
        labels = np.where(random.random(count) < rare_share, 2, random.integers(2, size=count))
        centres = np.array([[0, 0], [3, 0], [1.5, 4]])
        inputs = centres[labels] + random.normal(size=(count, 2))
        return inputs, np.where(swapped & (labels < 2), 1 - labels, labels)

    model = quick(*rows(4000, 0, 0.015, False), epochs=20)
    updated = model.update(*rows(150, 1, 0, True))
    inputs, labels = rows(1000, 2, 0.3, True)
    is_right = updated.predict(inputs) == labels
    assert is_right[labels < 2].mean() > 0.8
    assert is_right[labels == 2].mean() > 0.8 * (model.predict(inputs) == 2)[labels == 2].mean()


def test_a_stretch_of_a_stationary_series_is_no_change_but_a_new_level_is():
    def series(rows, seed):
        random = np.random.default_rng(seed)
        wandering = lfilter([0.25], [1, -0.97], random.normal(size=rows + 200))[200:]
        inputs = pd.DataFrame({"x": random.normal(size=rows), "day": np.arange(rows)})
        inputs["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(inputs["day"], "D")
        return inputs.assign(y=inputs["x"] + wandering)

    model = quick(series(3000, 0), target="y", time_column="day")
    assert {model.update(series(120, seed)).metrics["change"] for seed in range(1, 6)} == {"kept"}
    assert model.update(series(200, 1).eval("y = y + 6")).metrics["change"] == "fine-tuned"


def test_the_cost_the_threshold_and_the_changed_decisions_are_shown(cost_model):
    new = churners(600, 1, rate=0)
    cost_model.save("old")
    new.to_csv("new.csv", index=False)
    result = command("update", "old", "new.csv", "--out", "new")
    updated = densefit.load("new")
    threshold = updated.metrics["threshold"]
    changed = np.count_nonzero(updated.predict(new) != cost_model.predict(new))
    assert updated.metrics["changed_decisions"] == changed > 0
    assert f"The decision changes for {changed} of 600 rows" in result.stdout
    assert f"new model, the threshold for 'gone' is {threshold:.4g}" in result.stdout
    assert "cost per row (1:5)" in result.stdout
    assert "keep the old one if the rows were chosen" in result.stderr
    # Calibrated probabilities have the same best threshold, whatever the share of the class.
    assert threshold == cost_model.metrics["threshold"]


def test_a_new_criterion_is_met_on_the_rows_of_training(cost_model):
    updated = cost_model.update(churners(30, 1), decide="recall=0.9")
    expected = cost_model.decided("recall=0.9").predictor.task.decision.threshold
    assert updated.metrics["threshold"] == expected
    assert updated.config.decide == "recall=0.9"


@pytest.mark.parametrize("name", ["format-1/shops", "format-2/classes", "format-3/classes"])
def test_models_of_earlier_formats_update_compare_and_drift(name):
    model = densefit.load(ROOT / f"tests/fixtures/{name}.safetensors")
    is_first = name.startswith("format-1")
    rows = pd.read_csv(
        ROOT / "tests/fixtures" / ("format-1/shops.csv" if is_first else "format-2/orders.csv")
    )
    if name.startswith("format-3"):
        rows = rows.assign(years=1.5, customer_name="Firm 31")
    target = "risk" if is_first else "late"
    one, other = model.classes[:2]
    swapped = rows.assign(**{target: rows[target].replace({one: other, other: one})})
    model.update(swapped).save("updated")
    updated = densefit.load("updated")
    assert densefit.compare(model, updated, swapped).differences["loss"].winner == "b"
    assert updated.drift(rows).drifted == []
    assert model.update(rows[rows[target] == one]).metrics["change"] in ("refused", "kept")


def test_new_categories_are_learnt_and_exported_and_old_ones_are_remembered(price_model):
    towns = ("north", "south", "harbour", "hill")
    price_model.update(prices(400, 1, towns=towns)).save("updated")
    updated, later = densefit.load("updated"), prices(1000, 2, towns=towns)
    answers, said = notices(updated.predict_frame, later)
    assert (said, set(answers["outside_training"])) == ([], {""})
    assert updated.evaluate(later).rmse < 1.2 < 5 < price_model.evaluate(later).rmse
    assert updated.evaluate(prices(500, 3, towns=["west"])).rmse < 2
    assert updated.drift(later).drifted == []
    assert updated.explain(later[later["town"] == "harbour"][:5]).importances["town"] > 5
    updated.export("updated.onnx")
    feed = {name: later[name].to_numpy() for name in "abcde"} | {"town": later["town"].tolist()}
    exported = onnxruntime.InferenceSession("updated.onnx").run(["prediction"], feed)[0]
    assert exported == pytest.approx(answers["prediction"], abs=1e-3)
    again = updated.update(prices(200, 4, towns=towns, level=1.1))
    assert again.evaluate(prices(1000, 5, towns=towns, level=1.1)).rmse < 1.4


def test_rare_and_personal_new_categories_are_not_stored_by_name(price_model):
    new = prices(300, 1)
    new.loc[:39, ["town", "price"]] = "ann.lee@example.org", 60
    new.loc[40:42, "town"] = "Little Whinging"
    updated = price_model.update(new)
    updated.save("updated")
    assert b"ann.lee" not in Path("updated").read_bytes()
    assert b"Whinging" not in Path("updated").read_bytes()
    assert updated.predict(new[:40]).mean() > 50


def test_numbers_of_both_the_old_and_the_new_rows_are_inside_the_training_range(price_model):
    def moved(rows, seed):
        return prices(rows, seed).eval("d = d + 5")

    updated = price_model.update(moved(300, 1))
    answers, said = notices(updated.predict_frame, pd.concat([moved(200, 2), prices(200, 2)]))
    assert said == []
    assert (answers["outside_training"] != "").mean() < 0.02


def test_probabilities_and_the_threshold_are_recalibrated():
    settings = {"positive": "gone", "decide": "recall=0.8", "members": (), "folds": 3}
    model = densefit.train(churners(3000), target="left", **settings)
    updated, later = model.update(churners(1000, 1, rate=-3)), churners(20_000, 2, rate=-3)
    is_gone = later["left"] == "gone"
    assert updated.predict_proba(later)[:, 0].mean() == pytest.approx(is_gone.mean(), abs=0.025)
    assert model.predict_proba(later)[:, 0].mean() > is_gone.mean() + 0.08
    assert updated.metrics["decide"] == "recall=0.8"
    assert updated.metrics["threshold"] < model.metrics["threshold"]
    assert (updated.predict(later)[is_gone] == "gone").mean() == pytest.approx(0.8, abs=0.08)


def test_a_threshold_that_is_out_of_reach_gives_the_nearest_and_a_notice():
    model = quick(churners(3000), target="left", decide="precision=0.6")
    noise = churners(400, 1).assign(left=np.where(np.arange(400) % 10, "stays", "gone"))
    updated, said = notices(model.update, noise)
    assert "threshold that comes nearest" in said[-1]
    assert updated.metrics["threshold"] is not None


def test_monotone_constraints_and_class_weights_are_kept():
    settings = {"increasing": "b", "members": "shallow", "folds": 2}
    densefit.train(prices(1500, 0), target="price", **settings).save("monotone")
    contrary = prices(400, 1).eval("price = price - 30 * b")
    updated = densefit.load("monotone").update(contrary)
    assert updated.metrics["rounds"] > 0
    curves = np.array([updated.predict(contrary.assign(b=b)) for b in np.linspace(0, 1, 12)])
    assert np.diff(curves, axis=0).min() > -1e-4

    quick(churners(2000, rate=-3), target="left", class_weight="balanced").save("balanced")
    later = churners(2000, 2, rate=-4)
    chances = densefit.load("balanced").update(churners(1500, 1, rate=-4)).predict_proba(later)
    assert chances[:, 0].mean() > 4 * (later["left"] == "gone").mean()


def test_a_custom_loss_must_be_given_again():
    model = quick(prices(1500, 0), target="price", loss=Quantile(0.9), epochs=40)
    with pytest.raises(densefit.DensefitError, match="pass it again"):
        model.update(prices(300, 1, level=1.3))
    updated, later = (
        model.update(prices(300, 1, level=1.3), loss=Quantile(0.9)),
        prices(999, 2, 1.3),
    )
    assert (later["price"] < updated.predict(later)).mean() == pytest.approx(0.9, abs=0.06)


def test_images_and_sets_of_labels():
    model, (images, labels) = quick(*stripes(200)), stripes(400, seed=1)
    updated = model.update(images[:200], 1 - labels[:200])
    assert updated.evaluate(images[200:], 1 - labels[200:]).accuracy > 0.95
    inputs, _ = blobs(1500)
    model = quick(inputs[:900], inputs[:900, :2] > 2)
    updated = model.update(inputs[900:1200], inputs[900:1200, :2] > 0)
    assert densefit.compare(model, updated, inputs[1200:], inputs[1200:, :2] > 0).winner == "b"


def test_the_command_shows_before_and_after_and_never_replaces_the_original():
    churners(1500).to_csv("old.csv", index=False)
    churners(500, 1, rate=1).to_csv("new.csv", index=False)
    brief = "--epochs", 5, "--folds", 1
    command("train", "old.csv", "--target", "left", *brief, "--out", "old", "--no-report")
    shutil.copytree("old", "other")
    original = {path: path.read_bytes() for path in Path("old").iterdir()}
    assert "also an input" in refusal("update", "old", "new.csv", "--out", "old", "--overwrite")
    assert "already holds" in refusal("update", "old", "new.csv", "--out", "other")
    said = command("update", "old", "new.csv", "--out", "other", "--overwrite").stdout
    assert "Better: the new model, by log loss on 500 rows" in said
    assert {path.name for path in Path("other").iterdir()} == {"model.safetensors", "metrics.json"}
    found = json.loads(command("update", "old", "new.csv", "--json").stdout)
    assert found["after"]["loss"] < found["before"]["loss"]
    assert densefit.load(found["out"]).metrics["winner"] == "after"
    assert {path: path.read_bytes() for path in Path("old").iterdir()} == original


def test_refusals():
    model, new = quick(churners(), target="left"), churners(300, 1)
    for data, settings, cause in [
        (new[:10], {}, "at least 20 labelled rows, not 10"),
        (new.assign(left=new["left"].mask(new.index < 5, "paused")), {}, "no class 'paused'"),
        (new.drop(columns="plan"), {}, "missing: 'plan'"),
        (new, {"hidden": 5}, "give no hidden"),
    ]:
        with pytest.raises(densefit.DensefitError, match=cause):
            model.update(data, **settings)
