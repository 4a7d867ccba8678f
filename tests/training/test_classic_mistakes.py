"""The mistakes of the tutorials that densefit grows from. Each test rules one out."""

import numpy as np
import pytest
from helpers import blobs, quick

import densefit
from densefit.features.augmentation import Augmentation
from densefit.model.settings.config import make_config
from densefit.net import CrossEntropy, Mode, Network
from densefit.net.layers import Dropout
from densefit.runs.tuning.curve import config_for_size
from densefit.runs.tuning.study import SearchDefinition, Study

PLAIN = {"recipe": "plain"}


@pytest.mark.parametrize(("name", "variance"), [("he", 2 / 400), ("glorot", 2 / 700)])
def test_starting_weights_have_the_variance_as_their_variance(name, variance):
    weights = Network.create((400, 300, 2), initialiser=name).weights[0].value
    assert weights.var() == pytest.approx(variance, rel=0.02)


def test_dropout_drops_its_rate_with_the_same_mask_and_scale_both_ways():
    ones = np.ones((200, 200))
    outputs, backward = Dropout(0.2).forward(ones, Mode(True, np.random.default_rng(0)))
    assert (outputs == 0).mean() == pytest.approx(0.2, abs=0.01)
    assert outputs.max() == 1.25
    np.testing.assert_array_equal(backward(ones), outputs)


def test_dropout_is_off_at_evaluation_and_listed_first_layer_first():
    inputs, _ = blobs()
    dropping = Network.create((4, 8, 8, 3), dropout=(0.1, 0.6))
    np.testing.assert_array_equal(
        dropping.scores(inputs), Network.create((4, 8, 8, 3)).scores(inputs)
    )
    assert [layer.rate for layer in dropping.layers if isinstance(layer, Dropout)] == [0.1, 0.6]


def test_the_best_weights_come_back_and_history_ends_at_the_stop(backend):
    inputs, labels = blobs(120, columns=30)
    noisy = np.where(np.arange(120) % 4, labels, (labels + 1) % 3)
    held = inputs[60:], noisy[60:]
    model = quick(
        inputs[:60],
        noisy[:60],
        validation_data=held,
        epochs=500,
        patience=5,
        learning_rate=0.05,
        backend=backend,
        **PLAIN,
    )
    losses = [check.validation_loss for check in model.history]
    assert len(losses) == np.argmin(losses) + 6 < 500
    assert model.evaluate(*held).loss == pytest.approx(min(losses), rel=1e-5)
    assert min(losses) < losses[-1]


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_huge_scores_do_not_overflow(output):
    loss, error = CrossEntropy(output)(np.array([[1e4, 0.0], [0.0, -1e4]]), np.array([1, 0]))
    assert loss == pytest.approx(5e3, rel=1e-3)
    assert np.isfinite(error).all()


def test_the_reported_loss_leaves_out_the_penalty(backend):
    first, second = (
        quick(*blobs(200), epochs=1, l2=l2, backend=backend, **PLAIN).history[0] for l2 in (0, 100)
    )
    assert first.training_loss == second.training_loss


def test_each_epoch_is_a_permutation_and_the_rate_decays_only_after_it():
    seen = []

    def note_rows(rows, _random):
        seen.extend(rows[:, 0])
        return rows

    inputs, labels = np.arange(40.0)[:, None], np.arange(40) % 2
    model = quick(
        inputs,
        labels,
        epochs=2,
        batch_size=10,
        decay=0.5,
        check_every=1,
        augment=note_rows,
        **PLAIN,
    )
    assert sorted(seen[:40]) == sorted(seen[40:]) == list(range(40))
    assert seen[:40] != seen[40:]
    assert [check.learning_rate for check in model.history] == [0.001] * 4 + [0.0005] * 4


def test_log_ranges_are_log_uniform():
    question = SearchDefinition({"learning_rate": densefit.LogRange(1e-7, 1e-3)}, make_config(), "")
    study = Study(question, None, None, "random")
    exponents = np.log10([study.ask()[1]["learning_rate"] for _ in range(400)])
    assert np.histogram(exponents, range=(-7, -3), bins=4)[0].min() > 75


def test_trials_are_ranked_on_validation_data():
    inputs, labels = blobs()
    # Against these labels, the trial that learns least is the best.
    contrary = blobs(seed=1)[0], (labels + 1) % 3
    result = densefit.search(
        inputs,
        labels,
        validation_data=contrary,
        space={"learning_rate": [1e-6, 0.1]},
        trials=6,
        sampler="random",
        epochs=5,
        **PLAIN,
    )
    assert {trial.settings["learning_rate"] for trial in result.trials} == {1e-6, 0.1}
    assert result.best.settings == {"learning_rate": 1e-6}


def test_every_size_of_a_curve_gets_the_settings_and_the_same_schedule():
    full = quick(*blobs(), epochs=10, batch_size=10, decay=0.9, l2=0.2).config
    small = config_for_size(full, 20, 1000)
    assert (small.steps, small.l2) == (1000, 0.2)
    assert small.decay ** (1000 / 2) == pytest.approx(0.9**10)


def test_shifts_and_angles_are_symmetric():
    random = np.random.default_rng(0)
    flips = np.zeros((4000, 1), bool)
    fields = np.zeros((1, 2, 9, 9))
    shifts = Augmentation(shift=3).draw(flips, fields, random).matrices[:, :, 2]
    assert np.unique(shifts).tolist() == [-3, -2, -1, 0, 1, 2, 3]
    angles = np.degrees(
        np.arcsin(Augmentation(rotation=7).draw(flips, fields, random).matrices[:, 1, 0])
    )
    assert (angles.min(), angles.max()) == pytest.approx((-7, 7), abs=0.05)


def test_augmentation_sees_raw_pixels():
    images = np.random.default_rng(0).integers(256, size=(20, 6, 6, 1), dtype=np.uint8)
    kinds = set()

    def note_kind(rows, _random):
        kinds.add((rows.dtype, rows.shape[1:]))
        return rows

    quick(images, np.arange(20) % 2, augment=note_kind, shift=1, **PLAIN)
    assert kinds == {(np.dtype("uint8"), (6, 6, 1))}
