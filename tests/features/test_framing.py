"""Photos of handwriting, given to a model of MNIST."""

import numpy as np
import pytest
from helpers import command, real_data
from PIL import Image, ImageDraw

import densefit
from benchmarks.photos import photograph
from densefit.data.sources import load_dataset


@pytest.fixture(scope="module")
def mnist():
    data = load_dataset(real_data("mnist"))
    return densefit.train(data.train.inputs, data.train.labels, epochs=2), data.test


def test_photos_of_digits_are_read(mnist):
    (model, test), random = mnist, np.random.default_rng(0)
    answers = [model.predict(photograph(digit, random))[0] for digit in test.inputs[:300]]
    assert np.mean(answers == test.labels[:300]) >= 0.95


@pytest.mark.parametrize(("paper", "pen"), [(200, 40), (30, 230)])
def test_a_thin_pen_stroke_is_read_and_shown(mnist, tmp_path, paper, pen):
    photo = Image.new("L", (1600, 1200), paper)
    ImageDraw.Draw(photo).line([(900, 300), (1200, 310), (1020, 800)], fill=pen, width=10)
    photo.save("seven.jpg")
    mnist[0].save("model")
    result = command("predict", "model", "seven.jpg", "--save-seen", "seen")
    assert result.stdout.splitlines()[1].startswith("seven.jpg,7,")
    seen = np.asarray(Image.open(tmp_path / "seen" / "1-seven.seen.png"))
    assert (seen.shape, seen[0, 0], seen.max()) == ((28, 28), 0, 255)


def test_pictures_like_the_training_data_are_left_alone(mnist):
    model, test = mnist
    pictures = [Image.fromarray(digit[..., 0]) for digit in test.inputs[:200]]
    np.testing.assert_array_equal(model.encode(pictures), test.inputs[:200])
