import numpy as np
import pytest
from helpers import blobs, quick, stripes
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from densefit import plots
from densefit.features.augmentation import Augmentation
from densefit.model.importance import input_gradients, permutation_importance
from densefit.plots.style import distinct_labels


@pytest.fixture
def ax():
    return Figure().subplots()


def test_every_plot_draws_on_the_given_axes_and_returns_them():
    (images, labels), (points, groups) = stripes(), blobs(columns=2)
    model = quick(images, labels)
    scored = model.evaluate(images, 1 - labels)
    calls = {
        plots.activations: (),
        plots.network: ([784, 9, 1],),
        plots.convergence: (model.history,),
        plots.gradient_norm: (model.history,),
        plots.calibration: (scored,),
        plots.samples: (images, labels),
        plots.confusion_matrix: (scored, model.classes),
        plots.mistakes: (images, scored, model.classes),
        plots.augmented_samples: (images, Augmentation(rotation=20)),
        plots.weights: (model,),
        plots.saliency: (model, images),
        plots.labelled_points: (points, groups),
        plots.clusters: (points, 4),
        plots.decision_boundary: (quick(points, groups).predict, points, groups),
    }
    for plot, arguments in calls.items():
        ax = Figure().subplots()
        assert plot(*arguments, ax=ax) is ax
        assert ax.has_data()
        ax.figure.draw_without_rendering()


def test_the_confusion_matrix_has_true_classes_in_rows(ax):
    inputs, labels = blobs()
    model, labels = quick(inputs, labels), np.minimum(labels + (np.arange(300) % 5 == 0), 2)
    plots.confusion_matrix(model.evaluate(inputs, labels), model.classes, ax=ax)
    drawn = np.zeros((3, 3))
    for text in ax.texts:
        drawn[text.get_position()[::-1]] = int(text.get_text())
    np.testing.assert_array_equal(drawn, confusion_matrix(labels, model.predict(inputs)))


@pytest.mark.parametrize("backward", [False, True])
def test_a_wide_network_stays_legible(ax, backward):
    plots.network([3072, 2], backward=backward, labels=["$x$", "δ"], ax=ax)
    arrows = ax.collections[0]
    assert (arrows.N, set(np.sign(arrows.U))) == (16, {-1 if backward else 1})
    assert [text.get_text() for text in ax.texts] == ["$x$", "3,072", "δ", "2"]


def test_saliency_is_the_slope_of_the_winning_score():
    images, labels = stripes()
    model = quick(images, labels, activation="tanh")
    image, nudge = (
        images[:1].astype(np.float32),
        np.random.default_rng(0).normal(0, 0.1, images[:1].shape),
    )
    above, below = (
        model.network.scores(model.predictor.members[0].features(image + sign * nudge)).max()
        for sign in (1, -1)
    )
    assert (input_gradients(model, image) * nudge).sum() == pytest.approx(
        (above - below) / 2, rel=0.02
    )


def test_importance_finds_the_column_that_matters():
    inputs = blobs(600, classes=1)[0]
    labels = (inputs[:, 2] > 0).astype(int)
    rises = permutation_importance(quick(inputs, labels), inputs, labels)
    assert rises[2] > 10 * np.abs(rises[[0, 1, 3]]).max()


@pytest.mark.parametrize("words", [("price", "speed", "staff"), ("1", "11", "111")])
def test_long_names_keep_the_part_that_tells_them_apart(words):
    names = [f"customer_satisfaction_survey_question_{word}_in_the_last_quarter" for word in words]
    inputs, labels = blobs()
    evaluation = quick(inputs, labels, epochs=1).evaluate(inputs, labels)
    values = np.arange(3.0)
    for plot, arguments in {
        plots.feature_importance: (values, names),
        plots.dependence: (names, {"rate": values}),
        plots.distribution_shift: (names, values, values),
        plots.confusion_matrix: (evaluation, names),
    }.items():
        ax = plot(*arguments, ax=Figure().subplots())
        shown = [label.get_text() for label in ax.get_yticklabels()]
        assert all(word in label for word, label in zip(words, shown, strict=True))
        assert len(set(shown)) == 3
        assert max(len(line) for label in shown for line in label.splitlines()) <= 25


@given(st.lists(st.text("ab_ …", max_size=30), unique=True), st.sampled_from([1, 2]))
def test_different_names_never_get_the_same_label(middles, lines):
    names = [f"a_long_common_start{middle}a_long_common_end" for middle in middles]
    assert len(set(distinct_labels(names, 10, lines))) == len(names)
