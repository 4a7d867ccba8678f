"""Saying which split validation uses, and why."""

from densefit.training.splits.dataset import Dataset


def split_kind(dataset: Dataset) -> str:
    return dataset.validation_folds.kind


def describe_split(dataset: Dataset) -> str:
    return dataset.split_reason
