import numpy as np
import pytest
from helpers import stripes
from scipy import fft

import densefit
from densefit.features.augmentation import Augmentation
from densefit.features.images.compact import CompactImage
from densefit.features.images.views import choose_views
from densefit.features.standard import Standardised


def test_the_compact_image_is_whitened_low_frequencies():
    images = stripes(200, side=16, channels=1)[0]
    spectra = fft.dctn(images[..., 0] * 1.0, axes=(1, 2), norm="ortho")[:, :6, :6]
    whitened = (spectra - spectra.mean(axis=0)) * (
        spectra.var(axis=0) + 1 + 1e-4 * spectra.var(axis=0).max()
    ) ** -0.35
    expected = fft.idctn(whitened, axes=(1, 2), norm="ortho").reshape(200, -1)
    np.testing.assert_allclose(
        CompactImage.fit(images, 6, 0.35)(images), expected / expected.std(), atol=1e-3
    )


@pytest.mark.parametrize("fit", [Standardised.fit, lambda images: CompactImage.fit(images, 8, 0.4)])
def test_pull_back_is_the_transpose_of_the_features(fit):
    images = stripes()[0][:, :, :9]
    features = fit(images)
    gradients = np.random.default_rng(0).normal(size=(1, features.width))
    change = (images[:1] * 1.0 - images[1:2]).ravel()
    expected = gradients @ (features(images[:1]) - features(images[1:2]))[0]
    assert features.pull_back(gradients) @ change == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("channels", [1, 3])
def test_every_first_tile_starts_with_detectors_of_upright_and_of_level_stripes(channels):
    images, labels = stripes(60, side=16, channels=channels)
    model = densefit.train(images, labels, steps=1, learning_rate=1e-9, side=16, backend="numpy")
    tiles = model.config.tiles[0] ** 2
    brightness = model.network.weight_matrix(0)[:, :256].reshape(tiles, -1, 16, 16)
    power = np.abs(fft.fft2(brightness)) ** 2
    upright = power[:, :, 0, 5]  # About three pixels to a period.
    level = power[:, :, 5, 0]
    assert ((upright - 20 * level).max(axis=1) > 5).all()
    assert ((level - 20 * upright).max(axis=1) > 5).all()


def test_elastic_fields_have_the_asked_size_and_are_smooth():
    fields = Augmentation(elastic=0.8).field_bank(28, 28, np.random.default_rng(0))
    assert np.sqrt(np.mean(fields**2)) == pytest.approx(0.8, rel=0.05)
    assert np.diff(fields).std() < 0.15


def test_a_mirror_is_exact():
    images = stripes(20)[0]
    moved = Augmentation(mirror=True).apply(images)
    flipped, kept = ((moved == each).all(axis=(1, 2, 3)) for each in (images[:, :, ::-1], images))
    assert (flipped ^ kept).all()
    assert 0 < flipped.sum() < 20


@pytest.mark.parametrize(
    ("side", "shift", "reach"), [(32, 0, 0), (32, 1, 1), (32, 2, 2), (32, 4, 2), (96, 12, 6)]
)
def test_views_shift_by_up_to_a_sixteenth_and_no_further_than_training_did(side, shift, reach):
    views = choose_views(10, (side, side, 3), shift, mirror=True)
    assert max(max(abs(view.down), abs(view.across)) for view in views) == reach
