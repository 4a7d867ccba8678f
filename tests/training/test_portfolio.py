"""The portfolio: which members are kept, and what time, size limits and clusters change."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from distributed import LocalCluster
from helpers import churners, real_data, same_weights
from sklearn.linear_model import LassoCV, LinearRegression, RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import densefit
from densefit.features.rows import Rows
from densefit.tasks.classes import Classes
from densefit.training import trainer
from densefit.training.clock import Clock
from densefit.training.recipes.portfolio import PORTFOLIO, Design
from densefit.training.selection import Candidates


@pytest.fixture
def trained(monkeypatch):
    """The spec of each network that the test trains, in order."""
    specs = []
    train_member = trainer.train_member

    def recording(spec, *arguments, **keywords):
        specs.append(spec)
        return train_member(spec, *arguments, **keywords)

    monkeypatch.setattr(trainer, "train_member", recording)
    return specs


def linear_share(model):
    members = model.predictor.members
    linear = [member for member in members if len(member.network.architecture.blocks) == 1]
    return sum(member.weight for member in linear) / sum(member.weight for member in members)


def wide(kind):
    random = np.random.default_rng(1)
    if kind == "sparse":
        inputs = random.normal(size=(450, 600))
        labels = inputs[:, :4] @ [2, 1.5, 1, 1] + 0.5 * random.normal(size=450)
        return inputs, labels, LassoCV()
    waves, amounts = np.linspace(0, 1, 200), random.random((450, 5))
    inputs = amounts @ np.exp(-(((waves - np.linspace(0.1, 0.9, 5)[:, None]) / 0.15) ** 2))
    inputs += random.normal(size=(450, 1)) + random.normal(0, 0.002, inputs.shape)
    return inputs, 10 * amounts[:, 0], make_pipeline(StandardScaler(), RidgeCV())


@pytest.mark.parametrize("kind", ["sparse", "spectra"])
def test_wide_tables_do_as_well_as_their_linear_models(kind):
    inputs, labels, reference = wide(kind)
    ours, theirs = (
        root_mean_squared_error(labels[150:], fitted.predict(inputs[150:]))
        for fitted in (
            densefit.train(inputs[:150], labels[:150]),
            reference.fit(inputs[:150], labels[:150]),
        )
    )
    assert ours < 1.2 * theirs


def test_a_trend_is_extrapolated_with_its_weekly_pattern():
    random, days = np.random.default_rng(1), pd.date_range("2021-01-01", periods=1275)
    known = np.column_stack([np.arange(1275), days.day_of_week >= 5, random.integers(2, size=1275)])
    frame = pd.DataFrame({"date": days, "promo": known[:, 2]})
    sales = 100 + known @ [0.3, 15, 20] + random.normal(0, 5, 1275)
    model = densefit.train(frame[:1095], sales[:1095])
    best = LinearRegression().fit(known[:1095], sales[:1095]).predict(known[1095:])
    ours, theirs = (
        root_mean_squared_error(sales[1095:], each) for each in (model.predict(frame[1095:]), best)
    )
    assert ours < 1.2 * theirs


def test_a_new_design_takes_one_entry_and_is_kept_only_where_it_helps(monkeypatch):
    monkeypatch.setitem(PORTFOLIO, "new", Design((), gates=False, bins=2, length=600))
    inputs = np.random.default_rng(0).normal(size=(700, 20))
    assert linear_share(densefit.train(inputs, inputs.sum(axis=1) > 0, members="new")) > 0.3
    product = inputs[:, 0] * inputs[:, 1]
    assert linear_share(densefit.train(inputs[:, :2], product, members="new,ridge")) == 0


@pytest.mark.parametrize("seed", range(4))
def test_the_folds_networks_are_about_equally_sure_of_themselves(seed):
    """Unless they are, one temperature cannot suit them all, and the validation loss jumps."""
    titanic = real_data("tables/titanic.csv")
    model = densefit.train(titanic, target="Survived", members="none", seed=seed, audit=False)
    assert model.metrics["validation"]["loss"] < 0.47


def test_hopeless_members_train_on_two_folds_only(trained):
    inputs = np.random.default_rng(0).normal(size=(700, 2))
    densefit.train(inputs, inputs.prod(axis=1), members="ridge")
    optimisers = [spec.optimiser for spec in trained]
    assert (len(optimisers), optimisers.count("ridge")) == (8, 2)


@pytest.mark.parametrize(("noise", "is_long"), [(0.01, True), (10, False)])
def test_long_designs_train_only_where_there_is_little_noise(trained, noise, is_long):
    random = np.random.default_rng(0)
    inputs = random.uniform(size=(1400, 2))
    labels = np.sin(10 * inputs).prod(axis=1) + inputs[:, 0] + random.normal(0, noise, 1400)
    densefit.train(inputs, labels, folds=2)
    steps = [spec.steps * spec.batch_size for spec in trained]
    assert (max(steps) > 5 * steps[0]) == is_long


def test_selection_mixes_what_differs_and_keeps_to_a_size():
    random, labels = np.random.default_rng(0), np.arange(4000) % 2
    rows = Rows(None, labels, labels, np.ones(4000), labels, labels)
    views = [np.eye(2)[labels] + random.normal(0, noise, (4000, 2)) for noise in (1, 1, 30)]
    candidates = Candidates.of([views[0], 5 * views[1], views[2]], rows, Classes((0, 1)))
    first, second, useless = candidates.select(np.ones(3))
    assert (useless, 5 * second / first) == (0, pytest.approx(1, abs=0.55))
    assert np.count_nonzero(candidates.select(np.ones(3), size_limit=1.5)) == 1
    assert np.count_nonzero(candidates.select(np.full(3, 500e6))) == 2
    assert candidates.gain_from(np.array([False, True, False])) > 0.15
    assert candidates.gain_from(np.array([False, False, True])) == pytest.approx(0, abs=1e-3)


def test_selection_among_many_members_does_not_flatter_noise():
    random, losses = np.random.default_rng(0), []
    for seed in range(4):
        inputs, labels = random.normal(size=(150, 10)), np.arange(150) % 2
        model = densefit.train(
            inputs, labels, members=["tiny_smooth"] * 8, seed=seed, backend="fused"
        )
        losses.append(model.metrics["validation"]["loss"])
    assert np.mean(losses) > 0.99 * np.log(2)


@pytest.fixture(scope="module")
def model():
    return densefit.train(churners(900))


def test_the_default_model_repeats_on_any_threads_exports_and_explains(model):
    assert model.config.gates
    assert same_weights(densefit.train(churners(900), config=model.config, threads=1), model)
    new = churners(50, seed=1).drop(columns="left").astype({"months": float})
    new.loc[:4, "months"] = [np.nan, -5, 1e9, 1, 69]
    model.export("model.onnx")
    inputs = {name: new[name].to_numpy() for name in new}
    (found,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], inputs)
    np.testing.assert_allclose(found, model.predict_proba(new), atol=1e-5)


def test_a_cluster_gives_the_same_model(model):
    options = {"threads_per_worker": 2, "processes": False, "dashboard_address": None}
    with LocalCluster(n_workers=2, protocol="tcp", host="127.0.0.1", **options) as cluster:
        remote = densefit.train(churners(900), cluster=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= 5
    assert same_weights(remote, model)
    assert remote.metrics["validation"] == model.metrics["validation"]


def test_a_timed_run_records_how_far_down_the_portfolio_it_went(monkeypatch, trained):
    monkeypatch.setattr(Clock, "seconds", property(lambda _: 1.0 + len(trained)))
    counts = []
    for budget in (14, 60):
        trained.clear()
        timed = densefit.train(churners(900), time=budget, folds=3)
        assert len(trained) < 1.3 * budget
        counts.append(len(timed.config.members))
    assert 0 < counts[0] < counts[1]
    assert timed.config.time is None
    assert same_weights(densefit.train(churners(900), config=timed.config), timed)


def test_a_budget_also_limits_the_members_that_a_config_lists(monkeypatch, model, trained):
    monkeypatch.setattr(Clock, "seconds", property(lambda _: 1.0 + len(trained)))
    densefit.train(churners(900), config=model.config, time=14)
    assert 6 < len(trained) < 1.3 * 14


def test_each_design_follows_one_of_an_earlier_round():
    for design in PORTFOLIO.values():
        assert not design.follows or PORTFOLIO[design.follows].round < design.round


@pytest.mark.parametrize("target", ["left", "months"])
def test_a_size_limit_holds_for_the_file(target):
    rows, new = churners(900), churners(3000, seed=1)
    small = densefit.train(rows, target=target, max_size="30kB", out="run", report=False)
    assert Path("run/model.safetensors").stat().st_size <= 30_000
    assert small.evaluate(new).loss < 1.03 * densefit.train(rows, target=target).evaluate(new).loss
    with pytest.raises(densefit.DensefitError, match="even the smallest model"):
        densefit.train(rows[:100], target=target, max_size=1000)


def test_a_size_limit_leaves_room_for_thresholds_and_gives_up_drift_last():
    rows = churners(6000)
    model = densefit.train(rows, target="left", max_size="25kB", decide="recall=0.8")
    assert model.evaluate(churners(9000, 1)).recall[0] == pytest.approx(0.8, abs=0.03)
    assert model.drift(rows).drifted == []
    single = {"target": "left", "hidden": (4,), "epochs": 1, "bins": 0, "folds": 1}
    densefit.train(rows, max_size="1MB", **single).save("model")
    tight = densefit.train(rows, max_size=Path("model").stat().st_size - 100, **single)
    with pytest.raises(densefit.DensefitError, match="max_size left no room"):
        tight.drift(rows)


def test_members_that_add_little_for_their_size_are_dropped():
    densefit.train(real_data("tables/titanic.csv"), target="Survived").save("model")
    assert Path("model").stat().st_size < 2_000_000
