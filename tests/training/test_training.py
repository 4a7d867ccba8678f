"""Training as users meet it."""

import logging
import tracemalloc

import numpy as np
import pytest
from helpers import blobs, people, quick, same_weights, stripes
from scipy import sparse
from sklearn.datasets import load_iris

import densefit
from densefit import DensefitError, DivergedError

LABEL_FORMS = {
    "strings": np.array(["ant", "bee"]),
    "booleans": np.array([False, True]),
    "floats": np.array([0.5, 1.5]),
    "from one": np.arange(1, 27),
    "one-hot": np.eye(3, dtype=int),
}


@pytest.mark.parametrize("kind", ["images", "table"])
def test_every_back_end_trains_and_repeats_itself(backend, kind):
    data = stripes() if kind == "images" else (people(),)
    settings = {"backend": backend, "epochs": 25, "dropout": 0.1, "hidden": (64, 16), "folds": 1}
    settings |= {"rotation": 5, "shift": 1, "elastic": 0.3} if kind == "images" else {}
    model = densefit.train(*data, **settings)
    assert model.metrics["train"]["accuracy"] > 0.9
    assert same_weights(model, densefit.train(*data, **settings))
    assert not same_weights(model, densefit.train(*data, seed=1, **settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"optimiser": "sgd"},
        {"optimiser": "sgd", "momentum": 0, "schedule": "decay"},
        {"optimiser": "lbfgs"},
        {"optimiser": "lbfgs", "batch_norm": True, "epochs": 60},
        {"hidden": "none", "initialiser": "zero", "epochs": 100},
        {"output": "sigmoid", "activation": "tanh", "initialiser": "glorot"},
        {"batch_norm": False, "epochs": 60},
    ],
)
def test_settings_that_should_learn(settings):
    assert densefit.train(*blobs(), **settings).evaluate(*blobs(seed=1)).accuracy > 0.95


@pytest.mark.parametrize("recipe", ["auto", "plain"])
def test_unscaled_features_give_the_same_result(recipe):
    inputs, labels = blobs(1000)
    unscaled = inputs * [1e6, 1e-5, 1, 300] + [0, 0, 1e9, -50]
    expected = quick(inputs, labels, recipe=recipe).predict_proba(inputs)
    np.testing.assert_allclose(
        quick(unscaled, labels, recipe=recipe).predict_proba(unscaled), expected, atol=0.02
    )


def test_sparse_input_gives_the_same_result():
    inputs, labels = blobs()
    assert same_weights(quick(sparse.coo_array(inputs), labels), quick(inputs, labels))


def test_a_wide_sparse_matrix_of_word_counts():
    random, labels = np.random.default_rng(0), np.arange(1000) % 2
    words = np.column_stack(
        [
            random.integers(3000, size=(1000, 20)),
            random.integers(10, size=(1000, 3)) * 2 + labels[:, None],
        ]
    )
    counts = sparse.coo_array(
        (np.ones(words.size), (np.repeat(np.arange(1000), 23), words.ravel()))
    )
    assert quick(counts, labels).metrics["validation"]["accuracy"] > 0.9


def test_150_rows_converge_and_do_not_stop_early():
    model = densefit.train(*load_iris(return_X_y=True))
    assert model.history[-1].step == model.config.steps
    assert model.metrics["train"]["accuracy"] > 0.95


def test_class_weights_raise_the_recall_of_a_rare_class():
    random = np.random.default_rng(0)
    labels = np.where(random.random(3000) < 0.03, "rare", "common")
    inputs = random.normal(size=(3000, 2)) + (labels == "rare")[:, None]
    equal, balanced, named = (
        quick(inputs, labels, class_weight=weight).metrics["train"]["recall"]["rare"]
        for weight in (None, "balanced", {"rare": 32})
    )
    assert equal < 0.3 < 0.6 < min(balanced, named)


def test_sample_weights_decide_between_conflicting_labels():
    inputs, labels = blobs(classes=2)
    both = np.concatenate([inputs, inputs]), np.concatenate([labels, 1 - labels])
    model = quick(*both, sample_weight=np.repeat([1, 9], 300), epochs=30)
    assert model.evaluate(inputs, 1 - labels).accuracy > 0.95


def test_a_tiny_class_is_kept_and_named(caplog):
    inputs, labels = blobs()
    labels[:2] = 9
    with caplog.at_level(logging.INFO, "densefit"):
        assert quick(inputs, labels).classes.tolist() == [0, 1, 2, 9]
    assert "'9' (2)" in caplog.text


@pytest.mark.parametrize("form", LABEL_FORMS)
@pytest.mark.parametrize(
    "settings", [{}, {"class_weight": "balanced", "patience": 9}, {"optimiser": "lbfgs"}]
)
def test_labels_come_back_as_given(form, settings):
    values = LABEL_FORMS[form]
    inputs, numbers = blobs(520, columns=26, classes=len(values))
    densefit.train(inputs, values[numbers], **settings).save("model")
    answers = densefit.load("model").predict(inputs)
    assert (answers.dtype.kind, answers.shape) == (values.dtype.kind, values[numbers].shape)
    assert (answers == values[numbers]).mean() > 0.9


@pytest.mark.parametrize(
    ("inputs", "labels", "cause"),
    [
        (np.ones((9, 2)), np.ones(9), "only one class"),
        (np.full((4, 2), np.nan), [0, 1, 0, 1], "NaN"),
        (np.ones((4, 2)), [0, 1], "4 inputs but 2 labels"),
        (np.ones(4), [0, 1, 0, 1], "shape"),
        (np.ones((4, 2)), np.ones((4, 2, 2)), "one label for each row"),
        (np.ones((0, 2)), [], "no rows"),
        ([["a"], ["b"]], [0, 1], "not an array of numbers"),
        (-np.ones((2, 5, 5)), [0, 1], "0-1 or 0-255"),
    ],
)
def test_unusable_data_is_refused_with_the_cause(inputs, labels, cause):
    with pytest.raises(DensefitError, match=cause):
        densefit.train(inputs, labels)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epochs": 0}, "epochs cannot be 0"),
        ({"dropout": 1}, "dropout cannot be 1"),
        ({"learning_rate": np.nan}, "cannot be nan"),
        ({"activation": "soft"}, "choose from relu"),
        ({"hiden": 3}, "did you mean 'hidden'"),
        ({"time": 1, "epochs": 1}, "only one of"),
        ({"hidden": (4,), "dropout": (0.1, 0.2)}, "2 rates for 1 hidden"),
        ({"mirror": True}, "needs images"),
        ({"optimiser": "lbfgs", "dropout": 0.1}, "fixed cost"),
        ({"patience": 2, "validation": 0}, "needs validation"),
        ({"class_weight": {"yak": 2}}, "the classes are"),
        ({"hidden": (10**6, 10**6)}, "GB of memory"),
        ({"initialiser": "zero"}, "never learn"),
        ({"batch_size": 1, "batch_norm": True}, "2 or more rows"),
    ],
)
def test_impossible_settings_are_refused_with_the_cause(settings, cause):
    with pytest.raises(DensefitError, match=cause):
        densefit.train(*blobs(), **settings)


@pytest.mark.parametrize(
    "settings", [{}, {"recipe": "plain"}, {"optimiser": "sgd"}, {"hidden": ()}]
)
def test_divergence_says_when_and_what_to_change_and_saves_nothing(backend, settings, tmp_path):
    inputs, labels = blobs(1000)
    with (
        pytest.raises(DivergedError, match=r"diverged at step \d.*lower the learning rate"),
        np.errstate(all="ignore"),
    ):
        densefit.train(
            inputs,
            np.roll(labels, 1) * (inputs[:, 3] > 0),
            learning_rate=1e6,
            backend=backend,
            out="run",
            **settings,
        )
    assert not (tmp_path / "run").exists()


def test_no_better_than_the_majority_is_said_plainly(caplog):
    random = np.random.default_rng(0)
    quick(random.normal(size=(3000, 2)), random.random(3000) < 0.2)
    assert "always answering with the commonest class is as good" in caplog.text
    assert "no better than always answering with the majority class" in caplog.text


def test_a_callback_sees_each_check_and_can_stop_training():
    seen = []
    model = quick(
        *blobs(),
        recipe="plain",
        callbacks=[lambda check, _: seen.append(check) or check.epoch == 3],
    )
    assert seen == model.history
    assert [check.epoch for check in seen] == [1, 2, 3]


def test_the_linear_schedule_warms_up_then_falls_to_zero():
    model = quick(*blobs(), epochs=None, steps=100, warm_up=0.1, learning_rate=0.01, check_every=1)
    expected = np.interp(np.arange(100) + 0.5, [0, 10, 100], [0, 0.01, 0])
    np.testing.assert_allclose([check.learning_rate for check in model.history], expected)


def test_calibration_undoes_label_smoothing():
    inputs, labels = blobs(6000)
    raw, calibrated = (
        quick(
            inputs / 2 + blobs(6000, seed=1)[0][:, 3:],
            labels,
            label_smoothing=0.4,
            calibrate=choice,
            validation=0.3,
        )
        for choice in (False, True)
    )
    held = blobs(6000, seed=2)[0] / 2 + blobs(6000, seed=3)[0][:, 3:]
    accuracy = calibrated.evaluate(held, labels).accuracy
    assert calibrated.predict_proba(held).max(axis=1).mean() == pytest.approx(accuracy, abs=0.02)
    assert raw.predict_proba(held).max(axis=1).mean() < accuracy - 0.1


def test_memory_does_not_grow_with_memory_mapped_pixels():
    def peak(count):
        np.save(
            "x.npy", np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        )
        np.save("y.npy", np.arange(count) % 2)
        tracemalloc.start()
        quick("x.npy", epochs=1, shift=1, mirror=True, threads=1)
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return allocated

    peak(100)
    # Both are large enough to fill the buffers, whose size is fixed.
    assert peak(37_000) - peak(10_000) < 0.1 * 27_000 * 3072
