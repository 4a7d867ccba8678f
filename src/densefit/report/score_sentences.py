"""The sentences in which every verdict gives the model's scores."""

from densefit.report.evidence import LossComparison, beats_guessing
from densefit.support.errors import listing
from densefit.support.formatting import percent
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers
from densefit.training.trained_model import TrainedModel

_LEAST_SKILL = 0.05  # For one of several targets, on a scale from guessing (0) to perfect (1).


def describe_scores(model: TrainedModel, part: str) -> str:
    evaluation = model.evaluations[part]
    score = evaluation.headline
    sentences = [
        f"This model's {score.title} on the {part} rows is {score.format(score.value)}, where "
        f"guessing gets {score.format(score.guessing)}."
    ]
    losses = LossComparison.with_guessing(evaluation)
    if model.config.loss == "custom":
        sentences.append("That score does not measure your own loss.")
    elif losses.low > 0:
        sentences.append(f"Its loss is {losses.describe()} than that of guessing.")
    sentences += _majority_class(evaluation)
    sentences += _weak_targets(evaluation)
    sentences += _known_and_new_values(model)
    sentences += _test_rows(model)
    return " ".join(sentences)


def _majority_class(evaluation: Evaluation) -> list[str]:
    """A model that ranks rows well may still be right no more often than the majority class."""
    if not isinstance(evaluation.scored, ScoredClasses) or evaluation.scored.decision:
        return []
    if evaluation.accuracy > evaluation.measure("accuracy").guessing:
        return []
    return [
        f"Its accuracy of {percent(evaluation.accuracy)} is no better than always answering with "
        "the majority class."
    ]


def _weak_targets(evaluation: Evaluation) -> list[str]:
    """A mean over several targets or labels can hide one that was not learnt."""
    scored = evaluation.scored
    skills = {}
    if isinstance(scored, ScoredLabels):
        for name, figures in scored.by_label.items():
            skills[name] = 2 * figures["roc_auc"] - 1
    elif isinstance(scored, ScoredNumbers) and len(scored.names) > 1:
        for name, figures in evaluation.by_target().items():
            if figures["rmse"] > 0:  # A constant target has no R², but is predicted without error.
                skills[name] = figures["r2"]
    weak = [name for name, skill in skills.items() if skill < _LEAST_SKILL]
    return [f"It explains next to nothing of {listing(weak)}."] if weak else []


def _known_and_new_values(model: TrainedModel) -> list[str]:
    new = [validation for validation in model.validations if validation.kind == "new entities"]
    known = [validation for validation in model.validations if validation.kind != "new entities"]
    if not (new and known):
        return []
    what = f"values of {new[0].columns[0]!r}" if new[0].columns else "groups of rows"
    on_new = new[0].evaluation
    sentences = [
        f"In validation, it gets {known[0].evaluation.headline.brief} for known {what}, and "
        f"{on_new.headline.brief} for new ones."
    ]
    if not beats_guessing(on_new):
        sentences.append("For new ones, that is not clearly better than guessing.")
    return sentences


def _test_rows(model: TrainedModel) -> list[str]:
    """A sentence if the test rows cannot be scored, or score below the validation rows."""
    test = model.evaluations.get("test")
    validation = model.evaluations.get("validation")
    if test and test.unscorable_reason:
        return [f"The test rows cannot judge the model, since they have {test.unscorable_reason}."]
    if test and validation and test.headline.high < validation.headline.low:
        return [
            "The validation rows scored clearly higher, so the test rows may be unlike the "
            "training data."
        ]
    return []
