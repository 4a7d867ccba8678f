"""The migration of a model's task, whose fields format 4 renamed, or format 2 did not store."""

import numpy as np

from densefit.support.archive import Content


def complete_task(task: Content, tensors: dict[str, np.ndarray]) -> None:
    """Fill in the fields, in place. A model of format 2 also lacks them if saved as format 3."""

    def stored(name: str, array: np.ndarray) -> Content:
        tensors[name] = array
        return {"tensor": name}

    if task["type"] == "numbers" and not task.get("bounds"):
        floors = [_floor(number_format) for number_format in task["formats"]]
        task["bounds"] = stored("bounds", np.array([floors, [np.inf] * len(floors)]))

    intervals = task.get("intervals")
    if intervals:
        intervals["conformity_scores"] = intervals.pop("stretches")
    if intervals and not intervals.get("signed_scores"):
        # Without their signs, the errors are taken to be symmetric.
        scores = tensors[intervals["conformity_scores"]["tensor"]]
        intervals["signed_scores"] = stored("signed_scores", np.vstack([-scores[::-1], scores]))

    if decision := task.get("decision"):
        decision["criterion"] = decision.pop("demand")

    tradeoff = task.get("tradeoff")
    if tradeoff and not tradeoff.get("rows"):
        # The counts were never weighted, so they are numbers of rows.
        hits = tensors[tradeoff["hits"]["tensor"]]
        false_alarms = tensors[tradeoff["false_alarms"]["tensor"]]
        tradeoff["rows"] = stored("flagged_rows", hits + false_alarms)
        tradeoff["takes_most_recall"] = True


def _floor(number_format: Content) -> float:
    """The only bound was that a target which was never negative stays so."""
    span = number_format.get("span")
    if span and span[0] >= 0:
        return 0.0
    return -np.inf
