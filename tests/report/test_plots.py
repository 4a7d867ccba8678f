import numpy as np
import pytest
from helpers import blobs, quick, stripes
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from densefit import plots
from densefit.features.augmentation import Augmentation
from densefit.model.importance import input_gradients, permutation_importance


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
