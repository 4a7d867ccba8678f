"""What a run's evidence says, in words. docs/verdict.md lists the verdicts."""

from typing import NamedTuple

import numpy as np

from densefit.problem.problem import Problem
from densefit.report import remedies
from densefit.report.evidence import Curve, Gain, Rival
from densefit.report.giveaways import find_giveaway
from densefit.targets.evaluation import Advice, Evaluation
from densefit.training.fit import TrainedModel

_ROWS_TO_DEMAND_PROOF = 100
_FEW_PHOTOS = 10_000
# Shares of guessing's loss that the model removes.
_NEARLY_ALL, _MOST = 0.9, 0.6
# The training loss, as a share of the held-out one.
_NO_GAP, _WIDE_GAP = 0.85, 0.5


class Verdict(NamedTuple):
    title: str
    advice: Advice
    is_good: bool = False
    is_alarm: bool = False  # Whether a script that reads no report must hear of it.

    @property
    def text(self) -> str:
        return remedies.in_words(self.advice)

    def adding(self, more: Advice | None) -> "Verdict":
        if not more:
            return self
        text, settings = self.advice
        return self._replace(advice=Advice(f"{text} {more.text}", {**settings, **more.settings}))


def judge(
    model: TrainedModel,
    problem: Problem,
    held: Evaluation | None,
    weights: np.ndarray,
    rivals: list[Rival],
) -> Verdict:
    """`held` are the held-out rows, with the weights that training gave them."""
    if held is None or held.blind_spot:
        return _untested(model, problem)
    shown = model.evaluations.get("validation") or model.evaluations["test"]
    verdict = _diagnose(model, problem, shown, held, weights, rivals)
    if model.config.class_weight not in (None, "equal"):
        verdict = verdict.adding(shown.tilt())
    elif (neglect := shown.neglect()) and not verdict.is_alarm and not model.config.decide:
        title = "Misses a rare class" if verdict.is_good else verdict.title
        verdict = verdict.adding(neglect)._replace(title=title, is_good=False)
    if getattr(problem.form, "has_shrunk_photos", False) and len(problem.train) < _FEW_PHOTOS:
        text = "For so few, large photos, a pretrained encoder does far better than pixels."
        verdict = verdict._replace(advice=Advice(verdict.advice.text))
        verdict = verdict.adding(Advice(text, {"encoder": "facebook/dinov2-small"}))
    return verdict


def _untested(model: TrainedModel, problem: Problem) -> Verdict:
    for name in ("validation", "test"):
        if name in model.evaluations:
            text = (
                f"The {name} rows have {model.evaluations[name].blind_spot}, so their score says "
                "nothing about telling rows apart. It needs more rows of the rare kind."
            )
            return Verdict("Not tested", Advice(text), is_alarm=True)
    if problem.validation_share:
        text = (
            "Each class's rows are too few, or are copies or one group, so none could be held out, "
            "and this says nothing about new data. Give more varied rows, or --test."
        )
        return Verdict("Not tested", Advice(text))
    text = "No rows were held out, and this says nothing about new data."
    return Verdict("Not tested", Advice(text, {"validation": 0.1}))


def _diagnose(
    model: TrainedModel,
    problem: Problem,
    shown: Evaluation,
    held: Evaluation,
    weights: np.ndarray,
    rivals: list[Rival],
) -> Verdict:
    config, curve, score = model.config, Curve.of(model.history, model.kept_check), shown.headline
    skill = Gain.of(held.row_losses, held.guessing_losses, weights)
    has_learnt = skill.share > (skill.doubt if len(held) >= _ROWS_TO_DEMAND_PROOF else 0)
    # An untrained or overconfident network may rank well, and still lose on its probabilities.
    has_learnt |= score.low > score.guessing + 0.05 * (1 - score.guessing)
    is_beaten, place = any(rival.wins for rival in rivals), _place(rivals)
    train, part = model.evaluations["train"], "Validation" if model.held_out else "Test"
    train_loss, facts = train.loss, f"{part} rows get {score.brief}"
    gap = train_loss / (shown.loss + 1e-12)
    losses = f"a loss of {shown.loss:.3g} against {train_loss:.3g} on training rows"

    if not has_learnt and not any(map(_has_learnt, rivals)):
        text = f"{facts}, no better than always answering with {shown.guess}"
        text += ", and nor are the baselines." if rivals else "."
        cures = {} if rivals else remedies.for_underfitting(config, model.seconds, False)
        advice = Advice(f"{text} Check the target and the inputs.", cures)
        return Verdict("No better than guessing", advice, is_alarm=True)
    if skill.share > _MOST and (column := find_giveaway(problem)):
        text = (
            f"{column!r} alone gives the answer, and the other columns together do not. If it is "
            f"filled in only after the outcome, then {score.brief} will not hold on new data."
        )
        ignored = (*(config.ignore or ()), column)
        return Verdict("One column gives the answer", Advice(text, {"ignore": ignored}))
    if skill.share > _NEARLY_ALL and not is_beaten:
        return Verdict("Fits well", Advice(f"{facts}.{place}"), is_good=True)

    has_climbed = curve.climb > 0.1
    is_unchecked = not (config.keep_best or config.weight_decay or config.dropout or config.l2)
    is_outdone_by_a_line = any(rival.wins for rival in rivals if "linear" in rival.name)
    if has_climbed or (gap < _WIDE_GAP and (is_unchecked or is_outdone_by_a_line)):
        text = f"{facts}, with {losses}"
        text += (
            f"; that loss rose by {curve.climb:.0%} after its best check." if has_climbed else "."
        )
        advice = Advice(
            f"{text}{place} More rows would help.", remedies.for_overfitting(config, has_climbed)
        )
        return Verdict("Overfits", advice)

    is_falling = not curve.has_turned and curve.late_fall > (0.02 if is_beaten else 0.1)
    cures = remedies.for_underfitting(config, model.seconds, is_falling)
    if gap > _NO_GAP and cures and (is_beaten or (is_falling and curve.late_fall < np.inf)):
        text = f"{facts}, with {losses}, so the network misses even what it has seen."
        return Verdict("Underfits", Advice(text + place, cures))
    if is_beaten:
        return Verdict("A baseline does better", Advice(f"{facts}.{place}"))
    if gap > _NO_GAP and cures and not rivals and not curve.has_turned:
        text = f"{facts}, with {losses}. A report's baselines would tell that from noise."
        return Verdict("May underfit", Advice(text, cures))
    if skill.share < _MOST and 1 - train.score < 0.1 * (1 - shown.score):
        text = f"{facts}, while training rows are learnt by heart.{place} More rows would help."
        return Verdict("Overfits", Advice(text))
    if skill.share < _MOST and (curve.has_turned or curve.late_fall < 0.05):
        text = (
            f"{facts}, and more training brought no gain.{place} What is left looks like noise; "
            "richer inputs or more rows would do more than other settings."
        )
        return Verdict("Limited by the data", Advice(text), is_good=True)
    more = " It does far better on training rows, so more rows would help." * (gap < _WIDE_GAP)
    return Verdict("Fits well", Advice(f"{facts}.{place}{more}"), is_good=True)


def _has_learnt(rival: Rival) -> bool:
    gain = Gain.of(rival.theirs.row_losses, rival.theirs.guessing_losses, rival.weights)
    return gain.is_clear and gain.share > 0


def _place(rivals: list[Rival]) -> str:
    """Whether the network earns its place."""
    if not rivals:
        return ""
    clauses: dict[str, list[str]] = {}
    for rival in rivals:
        ratio = rival.ours.loss / (rival.theirs.loss + 1e-12)
        size = (
            f"{ratio:.1f} times"
            if ratio >= 2
            else f"{abs(ratio - 1):.0%} {'above' if ratio > 1 else 'below'}"
        )
        name = rival.name + f" (held to {rival.limits})" * bool(rival.limits)
        clauses.setdefault(size if rival.gain.is_clear else "level with", []).append(name)
    if any(rival.wins for rival in rivals):
        finding = "does not earn its place"
    elif all(rival.gain.is_clear for rival in rivals):
        finding = "earns its place"
    else:
        finding = "is not shown to earn its place"
    said = (f"{size} that of {' and of '.join(names)}" for size, names in clauses.items())
    return f" The network {finding}: its loss is {', and '.join(said)}."
