"""The verdict: what the held-out rows show about a trained model, and what to do about it.

The checks in `_judge` run in order, and the first that applies gives the title.
docs/explanation/report.md lists them all.
"""

from typing import NamedTuple

from densefit.report import suggestions
from densefit.report.evidence import BaselineComparison, LossComparison, beats_guessing
from densefit.report.findings import describe_guess
from densefit.report.parts import paragraph
from densefit.report.suggestions import Advice
from densefit.report.target_leakage import find_target_leakage
from densefit.support.errors import listing
from densefit.support.formatting import percent
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers
from densefit.training.splits.dataset import Dataset
from densefit.training.trained_model import TrainedModel

_NO_FAULT = "Better than guessing"
_PROMISING_GAIN = 0.1  # The share of guessing's loss that an unproven model must seem to remove.
_MOST_RISE = 0.1  # Of the validation loss, after its lowest point.
_LEAST_SKILL = 0.05  # For one of several targets, on a scale from guessing (0) to perfect (1).


class Verdict(NamedTuple):
    title: str
    diagnosis: str  # What was measured.
    advice: Advice = Advice()
    comparisons: str = ""  # How the baselines did, or why they were not compared.
    is_alarm: bool = False  # Whether it is also raised as a warning, for scripts with no report.
    gist: str | None = None  # The diagnosis without the scores, for where a table shows those.

    @property
    def has_fault(self) -> bool:
        return self.title != _NO_FAULT

    @property
    def brief(self) -> str:
        """What the terminal says below its table of scores."""
        if self.is_alarm:
            return f"{self.title}, as the warning above explains."
        gist = self.diagnosis if self.gist is None else self.gist
        return paragraph(f"{self.title}.", gist, self.advice.describe())

    @property
    def text(self) -> str:
        return paragraph(self.diagnosis, self.comparisons, self.advice.describe())


def reach_verdict(
    model: TrainedModel, dataset: Dataset, part: str | None, comparison: BaselineComparison
) -> Verdict:
    """Judge the model by `part`, which is "test", "validation", or None if neither can tell."""
    if not part:
        return _untested(model, dataset)
    scores = _describe_scores(model, part)
    leaks = find_target_leakage(dataset)
    if leaks:
        return _leakage(model, leaks, scores)

    verdict = _judge(model, part, comparison)
    # The data cannot be blamed until the network has had a fair chance at it.
    advice = suggestions.for_harmful_settings(model.config, dataset.schema)
    if not advice:
        advice.append(verdict.advice)
    scored = model.evaluations[part].scored
    if isinstance(scored, ScoredClasses):
        has_chosen_rule = model.config.decide or model.config.metric in ("accuracy", "f1_macro")
        if model.config.class_weight not in (None, "equal"):
            advice.append(suggestions.for_class_weights(scored))
        elif not verdict.is_alarm and not has_chosen_rule:
            advice.append(suggestions.for_rare_class(scored))
    advice.append(suggestions.for_few_photos(dataset))
    finding = verdict.diagnosis if verdict.has_fault else comparison.describe_briefly()
    return verdict._replace(
        diagnosis=paragraph(verdict.diagnosis, scores),
        advice=suggestions.combined(advice),
        comparisons=comparison.describe(),
        gist=paragraph(finding, *_caveats(model, part)),
    )


def _judge(model: TrainedModel, part: str, comparison: BaselineComparison) -> Verdict:
    evaluation = model.evaluations[part]
    winner = comparison.winner
    if not beats_guessing(evaluation):
        if not winner and LossComparison.with_guessing(evaluation).gain > _PROMISING_GAIN:
            text = "The model seems better than guessing, but on these rows that could be luck."
            return Verdict("Too few rows to tell", text, Advice("More rows would settle it."))
        guess = describe_guess(evaluation)
        text = f"As far as these rows can tell, always answering with {guess} is as good."
        advice = suggestions.for_losing(model, winner) if winner else _unskilled_advice(model)
        return Verdict("No better than guessing", text, advice, is_alarm=True)
    rise = _rise_of_validation_loss(model)
    if rise > _MOST_RISE:
        text = f"The validation loss rose by {rise:.0%} after its lowest point."
        return Verdict("Overfits", text, Advice("", {"keep_best": True}))
    if winner:
        text = f"The network predicts these rows less well than {winner.name}."
        return Verdict("A baseline does better", text, suggestions.for_losing(model, winner))
    return Verdict(_NO_FAULT, "")


def _rise_of_validation_loss(model: TrainedModel) -> float:
    """How far the kept weights' validation loss is above the lowest one, as a share of that."""
    losses = [entry.validation_loss for entry in model.history if entry.validation_loss]
    kept = model.kept_check
    if not (losses and kept and kept.validation_loss):
        return 0.0
    return kept.validation_loss / min(losses) - 1


def _unskilled_advice(model: TrainedModel) -> Advice:
    """Blame the inputs only if no easier rows show that they do predict the target."""
    if any(beats_guessing(validation.evaluation) for validation in model.validation_results):
        return Advice("The model can be relied on only for rows like those that it was trained on.")
    return Advice("Check that the target is the right one, and that the inputs could predict it.")


def _leakage(model: TrainedModel, names: list[str], scores: str) -> Verdict:
    if len(names) == 1:
        finding = f"{listing(names)} alone gives the answer. It seems"
    else:
        finding = f"{listing(names)} each give the answer. They seem"
    text = (
        f"{finding} to have been filled in after the outcome. If so, the model relies on something "
        f"that new rows will not have. {scores}"
    )
    ignored = tuple(names)
    if model.config.ignore:
        ignored = (*model.config.ignore, *names)
    return Verdict("Likely target leakage", text, Advice("", {"ignore": ignored}), is_alarm=True)


def _untested(model: TrainedModel, dataset: Dataset) -> Verdict:
    """The verdict when no held-out rows can test the model."""
    for part in ("validation", "test"):
        if part in model.evaluations:
            reason = model.evaluations[part].unscorable_reason
            text = f"The {part} rows have {reason}, so their score says nothing about the model."
            advice = Advice("The data needs more rows of the rare kind.")
            return Verdict("Not tested", text, advice, is_alarm=True)
    if dataset.validation_share:
        cause = "The rows are too few, or are duplicates or one group, so none could be held out."
        advice = Advice("Give more varied rows, or --test.")
    else:
        cause = "No rows were held out."
        advice = Advice("", {"validation": 0.1})
    text = f"{cause} The scores therefore say nothing about new data."
    return Verdict("Not tested", text, advice)


def _describe_scores(model: TrainedModel, part: str) -> str:
    """The sentences in which every verdict gives the model's scores."""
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
    return paragraph(*sentences, *_caveats(model, part))


def _caveats(model: TrainedModel, part: str) -> list[str]:
    """What the overall scores hide."""
    evaluation = model.evaluations[part]
    return [
        *_majority_class(evaluation),
        *_weak_targets(evaluation),
        *_known_and_new_values(model),
        *_test_rows(model),
    ]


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
    new = [result for result in model.validation_results if result.kind == "new entities"]
    known = [result for result in model.validation_results if result.kind != "new entities"]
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
    if test and validation and test.headline.is_clearly_worse_than(validation.headline):
        return [
            "The validation rows scored clearly better, so the test rows may be unlike the "
            "training data."
        ]
    return []
