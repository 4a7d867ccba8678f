"""`densefit tutorial`, on the real images."""

import re

import pytest
from helpers import command, real_data, refusal


@pytest.mark.parametrize(
    ("name", "folder", "published"),
    [("mnist", "mnist", 95.1), ("cifar10", "cifar-10-batches-bin", 40.3)],
)
def test_the_first_experiment_comes_out_as_published(name, folder, published):
    result = command("tutorial", name, "--only", 1, "--data", real_data(folder))
    theirs, ours, test = map(float, re.findall(r"([\d.]+)%", result.stdout))
    assert theirs == published
    assert [ours, test] == pytest.approx([published] * 2, abs=1 if name == "mnist" else 3)


def test_unknown_names_and_numbers_are_refused_before_any_download():
    assert "choose mnist or cifar10" in refusal("tutorial", "imagenet")
    assert "from 1 to 14" in refusal("tutorial", "cifar10", "--only", 15)
