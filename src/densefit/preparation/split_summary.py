"""Saying which split validation used, and why."""

from densefit.preparation.dataset import Dataset, NestedValidation
from densefit.support.notices import Notes


def split_notes(dataset: Dataset) -> Notes:
    """For before training. Any split but a random one is a notice."""
    sentences = [describe_nested(each) for each in dataset.nested]
    if dataset.why_grouped and dataset.validation:
        sentences.append(describe_splits(dataset))
    return Notes().warn(*sentences)


def split_kind(dataset: Dataset) -> str:
    """Of the splits that the saved model trains on."""
    if not dataset.validation:
        return "none"
    if dataset.validation.rows is not dataset.train.rows:
        return "given"
    return "time blocks" if dataset.cuts_time else "groups" if dataset.why_grouped else "random"


def describe_splits(dataset: Dataset) -> str:
    kind, count = split_kind(dataset), len(dataset.splits)
    if kind == "given":
        return "Validation is on the data that was given for it"
    if dataset.why_grouped:
        return f"Validation keeps each group of rows on one side, since {dataset.why_grouped}"
    splits = f"{count} random folds (cross-validation)" if count > 1 else "a random split"
    if kind == "time blocks":
        return "Validation is on blocks of time"
    return (
        f"Validation is on {splits}"
        + ", since no repeated individuals and no change over time were found" * dataset.is_audited
    )


def describe_nested(nested: NestedValidation) -> str:
    names = " and ".join(map(repr, nested.columns))
    if nested.kind == "time":
        return (
            f"Validation is forward in time by {names}: networks learn from earlier rows, and are "
            "scored on the blocks of time that follow"
        )
    sets = f"Rows that share a value of {names} form" if names else "The data falls into"
    return (
        f"{sets} groups that are much alike. New data may be of other groups, so validation "
        "scores both known and new ones"
    )
