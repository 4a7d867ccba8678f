"""`densefit tutorial`, on small images and on the real ones."""

import re
from pathlib import Path

import numpy as np
import pooch
import pytest
from helpers import command, real_data, refusal, write, write_idx
from PIL import Image

from densefit.runs.tutorials import experiments


def accuracies(output):
    """For each experiment, its accuracies in training, validation and any test."""
    lines = re.findall(r"^Accuracy: .*", output, re.MULTILINE)
    return [[float(figure) for figure in re.findall(r"([\d.]+)%", line)] for line in lines]


def answers(output):
    return re.findall(r"^Answer: (.*)", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "folder", "published"),
    [("mnist", "mnist", 95.1), ("cifar10", "cifar-10-batches-bin", 40.3)],
)
def test_the_first_experiment_comes_out_as_published(name, folder, published):
    output = command("tutorial", name, "--only", 1, "--data", real_data(folder)).stdout
    assert f"validation accuracy on {name}: {published}%" in output
    [(_, ours, test)] = accuracies(output)
    assert [ours, test] == pytest.approx([published] * 2, abs=1 if name == "mnist" else 3)
    if name == "mnist":  # The tutorial's validation cost ended at 0.399.
        cost = re.search(r"^ +30\.0 +\S+ +(\S+)", output, re.MULTILINE)[1]
        assert float(cost) == pytest.approx(0.399, abs=0.05)


def test_a_tutorial_shows_training_answers_its_questions_and_writes_its_plots():
    result = command("tutorial", "mnist", "--data", "digits")
    assert "Chaobin Tang" in result.stdout
    assert "Network(64 -> 50 (sigmoid) -> 10" in result.stdout
    assert "Read data" not in result.stderr

    progress = np.array(re.findall(r"^ +([\d.]+) +([\d.]+) .*%.*\d$", result.stdout, re.M), float)
    epochs, costs = progress.T
    assert epochs.tolist() == [1, 5, 10, 15, 20, 25, 30]
    assert costs[-1] < costs[0] / 5

    learnt, curve = answers(result.stdout)
    assert "yes" in learnt
    assert "more accurate than guessing" in learnt
    assert "validation accuracy" in curve
    paths = re.findall(r"^Plots of .*: (.*)", result.stdout, re.MULTILINE)
    assert [Path(path).name for path in paths] == ["experiment-1.png", "curve.png"]
    for path in paths:
        assert np.asarray(Image.open(path).convert("L")).std() > 10


def test_noise_demonstrates_nothing():
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (400, 4, 4))
    folder = write_idx(Path("noise"), images, random.integers(0, 2, 400))
    output = command("tutorial", "mnist", "--only", 1, "--data", folder).stdout
    [answer] = answers(output)
    assert answer.startswith("This run cannot tell. On the validation images")


@pytest.mark.parametrize(("rule", "verdict"), [("product", "yes"), ("late change", "no")])
def test_an_answer_follows_the_measured_difference(rule, verdict):
    """A hidden layer learns a product of two pixels. That hurts if the test reverses the rule."""
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (3000, 4, 4))
    labels = (images[:, 0, 0] > 127) ^ (images[:, 1, 1] > 127)
    test_labels = labels[2500:] if rule == "product" else ~labels[2500:]
    folder = write_idx(Path("pixels"), images[:2500], labels[:2500])
    write_idx(folder, images[2500:], test_labels, "t10k-{}-idx{}-ubyte")

    output = command("tutorial", "cifar10", "--only", 2, "--only", 1, "--data", folder).stdout
    (*_, softmax), (*_, hidden) = accuracies(output)
    answer = answers(output)[1]
    assert answer.startswith(f"In this run, {verdict}.")
    assert f"{abs(hidden - softmax):.1f} points" in answer
    assert re.search(rf"2 hidden 50, .* {hidden}% +48.3%", output)


def test_an_experiment_alone_says_what_its_answer_needs():
    output = command("tutorial", "cifar10", "--only", 4, "--data", "digits").stdout
    assert "--only 2 --only 4" in answers(output)[0]


def test_the_tutorial_goes_on_after_an_experiment_diverges(monkeypatch):
    softmax, hidden, *_ = experiments.CIFAR10.experiments
    reckless = softmax._replace(learning_rate=1e6)
    tutorial = experiments.CIFAR10._replace(experiments=(reckless, hidden))
    monkeypatch.setattr(experiments, "CIFAR10", tutorial)
    output = command("tutorial", "cifar10", "--only", 1, "--only", 2, "--data", "digits").stdout
    assert "Training diverged" in output
    assert len(accuracies(output)) == 1


def test_with_no_name_it_lists_what_to_try():
    result = command("tutorial")
    assert result.exit_code == 0
    assert "densefit tutorial mnist --data digits" in result.stdout


def test_without_the_images_it_names_a_way_on(monkeypatch):
    def offline(*_arguments, **_options):
        raise OSError("no network")

    monkeypatch.setattr(pooch, "retrieve", offline)
    monkeypatch.delenv("DENSEFIT_DATA", raising=False)
    assert "--data digits" in refusal("tutorial", "mnist")
    assert "--data digits" in refusal("tutorial", "mnist", "--data", "absent")
    assert not Path("runs").exists()


def test_data_that_does_not_suit_is_refused():
    write("table.csv", "size,label", "1,a", "2,b")
    assert "needs images" in refusal("tutorial", "mnist", "--data", "moons")
    assert "images" in refusal("tutorial", "mnist", "--data", "table.csv")
    few = write_idx(Path("few"), np.zeros((20, 4, 4)), np.arange(20) % 2)
    assert "there are 20" in refusal("tutorial", "cifar10", "--data", few)


def test_unknown_names_and_numbers_are_refused_before_any_download():
    assert "choose mnist or cifar10" in refusal("tutorial", "imagenet")
    assert "from 1 to 15" in refusal("tutorial", "cifar10", "--only", 16)
