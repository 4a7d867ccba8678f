import signal
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import (
    blobs,
    churners,
    command,
    kinds,
    notices,
    people,
    quick,
    same_weights,
    start_command,
    stripes,
    wait_until,
)
from sklearn.metrics import log_loss

import densefit
from densefit.data.sources import load_dataset
from densefit.model.settings.config import DIVERSIFIED, make_config
from densefit.training.checkpoint import load_checkpoint
from densefit.training.recipes import make_plan
from densefit.training.splits.prepare import prepare


def test_the_validation_figures_are_those_of_the_saved_out_of_fold_predictions():
    frame = people()
    frame.loc[4, "size"] = None
    model = densefit.train(frame, out="run", report=False)
    saved = pd.read_csv("run/out_of_fold.csv")
    assert len(model.networks) >= saved["fold"].nunique() == model.config.folds > 1
    assert (
        saved["true"].tolist()
        == frame["size"][saved["row"] - 1].tolist()
        == frame["size"].dropna().tolist()
    )
    expected = log_loss(saved["true"], saved[["p_large", "p_small"]])
    assert model.metrics["validation"]["loss"] == pytest.approx(expected, rel=1e-3)
    assert same_weights(densefit.load("run"), densefit.train(frame, config="run/config.toml"))


def test_out_of_fold_scores_do_not_flatter_noise():
    random = np.random.default_rng(0)
    model = densefit.train(random.normal(size=(1000, 30)), random.integers(2, size=1000))
    assert model.metrics["validation"]["loss"] > 0.99 * np.log(2)


@pytest.mark.parametrize(
    "settings",
    [
        {"folds": 1},
        {"recipe": "plain"},
        {"optimiser": "lbfgs"},
        {"callbacks": [lambda *_: True]},
        {"validation": 0},
        {"refit": True},
    ],
)
def test_whoever_asks_for_a_single_network_gets_one(settings):
    assert len(densefit.train(*blobs(), epochs=2, **settings).networks) == 1


def planned(data, base=None, **settings):
    """The resolved config and the members' specs, without training them."""
    config = make_config(base, audit=False, **settings)
    dataset = prepare(load_dataset(data), config)
    plan = make_plan(config, dataset)
    return plan.config, plan.specs


@cache
def default_config(rows):
    config, _ = planned(people(rows))
    return config


@pytest.mark.parametrize("rows", [200, 900])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hidden", (64, 64)),
        ("hidden", ()),
        ("dropout", (0.1, 0.2, 0.3)),
        ("batch_norm", True),
        ("gates", True),
        ("features", "standard"),
        ("epochs", 3),
        ("steps", 7),
        ("batch_size", 20),
        ("optimiser", "sgd"),
        ("patience", 2),
    ],
)
def test_a_given_setting_keeps_the_folds_and_holds_for_every_member(rows, name, value):
    default = default_config(rows)
    config, specs = planned(people(rows), **{name: value})
    assert config.folds == default.folds > 1
    assert len(specs) == 1 + len(default.members) > 1
    assert {getattr(spec, name) for spec in specs} == {value}
    assert planned(people(rows), config) == (config, specs)


def test_a_setting_laid_over_a_run_s_config_holds_for_every_member():
    default = default_config(900)
    _, specs = planned(people(900), default, hidden=8, epochs=3)
    assert len(specs) == 1 + len(default.members)
    assert {(spec.hidden, spec.epochs) for spec in specs} == {((8,), 3)}


def test_designs_that_coincide_are_merged():
    default = default_config(900)
    given = {name: getattr(default, name) for name in DIVERSIFIED if name != "batch_size"}
    config, specs = planned(people(900), **given)
    assert len({spec.batch_size for spec in specs}) == len(specs) > 1
    assert len(config.members) < len(default.members)


def test_ridge_joins_unless_the_settings_need_a_hidden_layer():
    frame = people(900).drop(columns="size")[["region", "income", "height"]]
    default, _ = planned(frame)
    assert "ridge" in default.members
    assert "ridge" in planned(frame, epochs=3)[0].members
    assert "ridge" not in planned(frame, hidden=8)[0].members
    assert "ridge" not in planned(frame, default, hidden=8)[0].members


def test_other_folds_over_a_config_keep_its_members():
    default = default_config(900)
    assert planned(people(900), default, folds=3)[0].members == default.members
    assert planned(people(900), default, folds=1)[0].members == ()
    config, _ = planned(people(900), default, validation=0.25)
    assert (config.folds, config.members) == (4, default.members)


def test_a_run_with_given_settings_is_an_ensemble_that_its_config_repeats():
    model = densefit.train(people(), hidden=(8, 8), activation="tanh", out="run", report=False)
    assert len(model.networks) >= model.config.folds > 1
    for network in model.networks:
        assert network.architecture.sizes[1:-1] == (8, 8)
        assert {block.activation.name for block in network.architecture.blocks[:-1]} == {"tanh"}
    assert same_weights(model, densefit.train(people(), config="run/config.toml"))


def test_a_validation_set_scores_the_ensemble_and_takes_nothing_from_it():
    held = people(80, seed=1)
    model = densefit.train(people(), validation_data=held, calibrate=False, out="run", report=False)
    assert same_weights(model, densefit.train(people(), calibrate=False))
    assert model.metrics["validation"]["rows"] == len(held)
    assert model.metrics["validation"]["loss"] == pytest.approx(model.evaluate(held).loss, rel=1e-3)


def test_a_validation_set_scores_the_target_encodings_that_are_saved():
    random = np.random.default_rng(0)
    shops = random.integers(300, size=1800)
    sales = 2 * random.normal(size=300)[shops] + random.normal(size=1800)
    frame = pd.DataFrame({"shop": [f"s{shop}z" for shop in shops], "sales": sales})
    held = frame[1200:]
    settings = {"folds": 3, "calibrate": False, "audit": False, "backend": "numpy"}
    model = quick(frame[:1200], target="sales", validation_data=held, **settings)
    assert model.metrics["validation"]["rmse"] == pytest.approx(model.evaluate(held).rmse, rel=1e-3)


@pytest.mark.parametrize("rows", [10, 30])
def test_a_tiny_table_has_every_row_held_out_and_needs_no_compiler(rows):
    model = densefit.train(*blobs(rows, classes=2))
    assert model.metrics["validation"]["rows"] == rows
    assert model.config.backend == "numpy"


def test_checkpoints_follow_the_run_s_clock_when_each_network_is_quicker(monkeypatch):
    now, written = [0.0], []

    def spend(rows, _random):
        now[0] += len(rows) * 1e-2
        return rows

    monkeypatch.setattr("densefit.training.clock.perf_counter", lambda: now[0])
    monkeypatch.setattr(
        "densefit.training.checkpoint.Checkpoint.save", lambda *_: written.append(now[0])
    )
    quick(*blobs(), folds=10, epochs=4, augment=spend, threads=1, out="run", report=False)
    assert now[0] / 10 < 30 < now[0] / 3
    assert np.diff([0, *written, now[0]]).max() < 35


def test_images_get_folds_only_if_asked():
    assert len(quick(*stripes(), epochs=None, steps=5, folds=None).networks) == 1
    assert len(quick(*stripes(), epochs=None, steps=5, folds=2).networks) == 2


def test_the_model_does_not_depend_on_the_threads():
    assert same_weights(densefit.train(people(), threads=1), densefit.train(people(), threads=3))


def test_a_timed_bag_keeps_to_one_budget(monkeypatch):
    now = [0.0]

    def spend(rows, _random):
        now[0] += len(rows) * 1e-4
        return rows

    monkeypatch.setattr("densefit.training.clock.perf_counter", lambda: now[0])
    model = densefit.train(
        *blobs(), time=6, folds=3, threads=1, hidden=(8,), members=(), augment=spend
    )
    assert model.seconds == pytest.approx(6, rel=0.03)
    assert np.ptp(np.reshape(model.config.stages, (3, -1)).sum(axis=1)) < 20


@pytest.fixture(scope="module")
def never_signalled(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "people.csv"
    people(2000).to_csv(path, index=False)
    return densefit.train(path, folds=5, epochs=60, hidden=32, members="shallow")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signalled_bag_resumes_to_the_same_weights(number, never_signalled):
    people(2000).to_csv("people.csv", index=False)
    settings = ["--folds", 5, "--epochs", 60, "--hidden", 32, "--members", "shallow"]
    settings += ["--checkpoint-every", 0.01, "--no-report"]
    with start_command("train", "people.csv", "--out", "run", *settings) as process:
        wait_until(
            lambda: (
                Path("run/checkpoint.safetensors").exists()
                and len(load_checkpoint(Path("run")).states) > 2
            )
        )
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert command("train", "--resume", "run").exit_code == 0
    assert same_weights(densefit.load("run"), never_signalled)


def test_every_row_is_held_out_once_and_classes_are_spread_evenly():
    labels = np.repeat([0, 1, 2, 3], [500, 50, 10, 1])
    inputs = np.arange(561.0)[:, None]
    quick(inputs, labels, folds=5, epochs=1, task="classification", out="run", report=False)
    saved = pd.read_csv("run/out_of_fold.csv")
    assert saved["row"].tolist() == list(range(1, 561))
    assert pd.crosstab(saved["fold"], saved["true"]).to_numpy().tolist() == [[100, 10, 2]] * 5


def reviews(rows=900, seed=0):
    random = np.random.default_rng(seed)
    is_good, shops = random.integers(2, size=rows), random.integers(150, size=rows)
    fillers = random.choice(
        ["the", "it", "was", "we", "had", "a", "very", "this", "room", "meal", "staff", "view"],
        (rows, 6),
    )
    words = np.array([["awful", "dirty", "rude"], ["lovely", "clean", "kind"]])[
        is_good, random.integers(3, size=rows)
    ]
    text = [" ".join([*some[:3], word, *some[3:]]) for some, word in zip(fillers, words)]
    return pd.DataFrame(
        {"text": text, "shop": [f"s{n}" for n in shops], "y": 2 * is_good + shops % 2}
    )


def test_words_and_many_categories_are_learnt_by_every_engine(backend):
    model = quick(reviews(), backend=backend, hidden=(32,), epochs=25)
    assert kinds(model) == {"text": "text", "shop": "category"}
    assert model.network.architecture.blocks[0].embeddings > 300
    assert model.evaluate(reviews(seed=1)).accuracy > 0.9


def test_a_text_that_tells_nothing_is_read_by_no_network():
    frame = churners(300)
    frame.insert(0, "text", reviews(300)["text"])
    model = densefit.train(frame)
    assert kinds(model)["text"] == "text"
    changed = frame.assign(text=reviews(300, seed=1)["text"])
    np.testing.assert_array_equal(model.predict_proba(changed), model.predict_proba(frame))


def test_text_alone_and_text_that_is_named():
    frame = reviews().assign(y=lambda f: f["y"] // 2)
    assert (
        densefit.train(frame[["text", "y"]], out="run")
        .evaluate(reviews(seed=1)[["text"]], reviews(seed=1)["y"] // 2)
        .accuracy
        > 0.97
    )
    assert b"lovely" not in Path("run/model.safetensors").read_bytes()
    assert kinds(quick(frame, text="shop"))["shop"] == "text"
    assert np.isfinite(densefit.load("run").predict_proba({"text": ["", "😀", None]})).all()


def test_a_bag_with_text_is_one_graph_and_export_says_what_stays_outside():
    model, new = quick(reviews(), folds=3), reviews(20, seed=1)
    new.loc[:2, "shop"] = "unseen"
    assert "outside the graph" in notices(model.export, "model.onnx")[1][0]
    feed = model.onnx_terms(new) | {"shop": new["shop"].to_numpy(object)}
    _, probabilities = onnxruntime.InferenceSession("model.onnx").run(None, feed)
    np.testing.assert_allclose(probabilities, model.predict_proba(new), atol=1e-4)


def test_folds_with_a_share_each_hold_out_that_share():
    model = densefit.train(churners(1000), folds=2, validation=0.1, steps=5, members=())
    assert model.metrics["validation"]["rows"] == pytest.approx(200, abs=2)
    assert (len(model.networks), model.config.validation) == (2, 0.1)
    with pytest.raises(densefit.DensefitError, match="cannot each hold out"):
        densefit.train(churners(1000), folds=4, validation=0.5)


def test_a_short_budget_trains_two_folds_on_most_of_the_rows_and_repeats():
    model = densefit.train(churners(3000), time=0.5)
    assert model.config.folds == 2
    assert model.config.validation < 0.2
    assert same_weights(densefit.train(churners(3000), config=model.config), model)
