"""What a run's scores say, in words."""

from typing import NamedTuple

from densefit.problem.problem import Problem
from densefit.report.giveaways import find_giveaway
from densefit.training.fit import TrainedModel


class Verdict(NamedTuple):
    title: str
    text: str
    is_good: bool = False
    is_alarm: bool = False  # Whether a script that reads no report must hear of it.


def judge(model: TrainedModel, problem: Problem) -> Verdict:
    judged_on, judged = list(model.evaluations.items())[-1]
    judged, train = judged.typical(), model.evaluations["train"].typical()
    if judged_on != "train" and judged.blind_spot:
        return Verdict(
            "Not tested",
            f"The {judged_on} rows have {judged.blind_spot}, so their score says nothing about "
            "telling rows apart. It needs more rows of the rare kind.",
            is_alarm=True,
        )
    is_in_doubt = judged.interval[0] <= judged.baseline < 0.9 and len(judged) >= 100
    if judged.skill <= 0 or is_in_doubt:
        return Verdict(
            "No better than guessing",
            f"At {judged.spell(judged.score)}, the model is no better than "
            f"{judged.baseline_text()}. Check the target and the inputs.",
            is_alarm=True,
        )
    if judged_on == "train":
        cause = (
            "Each class's rows are too few, or are copies or one group, so none could be held out"
            if problem.validation_share
            else "No rows were held out"
        )
        remedy = (
            "Give more varied rows, or --test"
            if problem.validation_share
            else "Add --validation 0.1 or --test"
        )
        return Verdict("Not tested", f"{cause}, and this says nothing about new data. {remedy}.")
    if judged.skill > 0.7 and (column := find_giveaway(problem)):
        return Verdict(
            "One column gives the answer",
            f"{column!r} alone gives the answer, and the other columns together do not. If it is "
            f"filled in only after the outcome, then {judged.spell(judged.score)} will not hold on "
            "new data: leave it out with --ignore.",
        )
    both = (
        f"{train.spell(train.score)} on training rows and {judged.spell(judged.score)} on "
        "held-out ones"
    )
    gap, training_error = train.score - judged.score, 1 - train.score
    if gap > max(0.02, 0.75 * training_error) and train.score > judged.interval[1]:
        remedy = "more --dropout" if problem.form.column_names else "stronger augmentation"
        return Verdict(
            "Overfits",
            f"The model scores {both}, so part of what it learnt does not carry over. Try more "
            f"data, {remedy} or more --weight-decay; densefit curve shows what data would bring.",
        )
    if training_error > 0.1:
        return Verdict(
            "Underfits",
            f"The model scores {both}, so it misses even rows that it has seen. Try more --time "
            "or a larger network; if neither helps, the inputs do not hold the answer.",
        )
    return Verdict("Fits well", f"The model scores {both}: no sign of under- or overfitting.", True)
