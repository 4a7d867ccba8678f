"""Saying which split validation uses, and why."""

from densefit.training.splits.dataset import Dataset, NestedValidation


def split_kind(dataset: Dataset) -> str:
    """Of the splits that the saved model trains on."""
    if not dataset.validation:
        return "none"
    if dataset.validation.rows is not dataset.train.rows:
        return "given"
    return "groups" if dataset.dependence.why_grouped else "random"


def is_ordinary(dataset: Dataset) -> bool:
    """Whether the split is what a user would expect, and so needs no notice."""
    return not dataset.nested and split_kind(dataset) != "groups"


def describe_split(dataset: Dataset) -> str:
    """The one description that the terminal, `inspect`, the report and metrics.json all give."""
    kind = split_kind(dataset)
    if kind == "none":
        return "No rows are held out for validation"
    if kind == "given":
        return "Validation is on the data that was given for it"
    why_grouped = dataset.dependence.why_grouped
    if dataset.nested and why_grouped:
        return f"{_describe_nested(dataset.nested[0])}. Groups stay whole, since {why_grouped}"
    if dataset.nested:
        return _describe_nested(dataset.nested[0])
    if why_grouped:
        return f"Validation keeps each group of rows on one side, since {why_grouped}"

    description = "Validation is on a random split"
    if len(dataset.splits) > 1:
        description = f"Validation is on {len(dataset.splits)} random folds (cross-validation)"
    if dataset.dependence.is_audited:
        description += ", since no repeated individuals and no change over time were found"
    return description


def _describe_nested(nested: NestedValidation) -> str:
    names = " and ".join(map(repr, nested.columns))
    if nested.kind == "time":
        clock = names or "the order of the rows"
        return (
            f"Validation is forward in time by {clock}: networks learn from earlier rows, and are "
            "scored on the blocks of time that follow"
        )
    if names:
        return f"Validation scores both known and new values of {names}, since new ones are harder"
    return (
        "The rows fall into groups that are much alike. Validation scores both known and new "
        "groups, since new ones are harder"
    )
