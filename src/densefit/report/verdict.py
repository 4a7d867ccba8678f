"""What a run's evidence says, in words. docs/verdict.md lists the verdicts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from densefit.preparation.dataset import Dataset
from densefit.report import remedies, sentences
from densefit.report.evidence import LINEAR, Comparison, Curve, Gain, Judged, Skill, weak_outputs
from densefit.report.target_leakage import find_target_leakage
from densefit.support.errors import listing
from densefit.targets.class_evaluation import ClassEvaluation
from densefit.targets.evaluation import Advice, Evaluation
from densefit.training.fit import TrainedModel

_FEW_PHOTOS = 10_000
# Shares of the way from a constant answer to a perfect one.
_NEARLY_ALL, _MOST, _FAIR, _SLIGHT = 0.9, 0.6, 1 / 3, 0.05
# The training loss, as a share of the held-out one.
_NO_GAP, _WIDE_GAP = 0.85, 0.5
_UNSKILLED = "No better than guessing"
_WEAK, _BARELY, _UNSURE = "Weak fit", "Barely better than guessing", "Too few rows to tell"
_BEATEN = "A baseline does better"
_HARDER_SPLITS = ("time", "new entities")
_CHECK = "Check the target and the inputs."


class Verdict(NamedTuple):
    title: str
    advice: Advice
    is_good: bool = False
    is_alarm: bool = False  # Whether a script that reads no report must hear of it.

    @property
    def is_useful(self) -> bool:
        """Whether a report may say what the model is good for."""
        return not self.is_alarm and self.title not in (_BARELY, _UNSURE)

    @property
    def text(self) -> str:
        return remedies.in_words(self.advice)

    def adding(self, more: Advice | None) -> "Verdict":
        if not more:
            return self
        text, settings = self.advice
        return self._replace(advice=Advice(f"{text} {more.text}", {**settings, **more.settings}))


def judge(
    model: TrainedModel, dataset: Dataset, judged: Judged | None, comparison: Comparison
) -> Verdict:
    if not judged:
        return _untested(model, dataset)
    case = _Case(model, judged, comparison)
    if leaks := find_target_leakage(dataset):
        return case.leakage(leaks)
    verdict = case.no_skill() or case.fault() or case.grade()
    if model.config.class_weight not in (None, "equal"):
        verdict = verdict.adding(case.shown.tilt())
    elif (neglect := case.shown.neglect()) and not verdict.is_alarm and not model.config.decide:
        is_foremost = verdict.is_good or verdict.title in (_WEAK, _BEATEN)
        title = "Misses a rare class" if is_foremost else verdict.title
        verdict = verdict.adding(neglect)._replace(title=title, is_good=False)
    if getattr(dataset.schema, "has_shrunk_photos", False) and len(dataset.train) < _FEW_PHOTOS:
        text = "For so few, large photos, a pretrained encoder does far better than pixels."
        verdict = verdict._replace(advice=Advice(verdict.advice.text))
        verdict = verdict.adding(Advice(text, {"encoder": "facebook/dinov2-small"}))
    return verdict


def _untested(model: TrainedModel, dataset: Dataset) -> Verdict:
    for name in ("validation", "test"):
        if name in model.evaluations:
            text = (
                f"The {name} rows have {model.evaluations[name].blind_spot}, so their score says "
                "nothing about telling rows apart. It needs more rows of the rare kind."
            )
            return Verdict("Not tested", Advice(text), is_alarm=True)
    if dataset.validation_share:
        text = (
            "Each class's rows are too few, or are copies or one group, so none could be held out, "
            "and this says nothing about new data. Give more varied rows, or --test."
        )
        return Verdict("Not tested", Advice(text))
    text = "No rows were held out, and this says nothing about new data."
    return Verdict("Not tested", Advice(text, {"validation": 0.1}))


@dataclass(frozen=True)
class _Case:
    """The evidence about one model, and the verdicts that it can lead to."""

    model: TrainedModel
    judged: Judged
    comparison: Comparison

    @property
    def shown(self) -> Evaluation:
        """The figures that the user sees, which have no class weights."""
        return self.model.evaluations[self.judged.name]

    @cached_property
    def by_loss(self) -> Gain:
        return self.judged.skill

    @cached_property
    def by_score(self) -> Skill:
        score = self.shown.headline
        if isinstance(self.shown, ClassEvaluation) and self.shown.decision and score.is_share:
            # A threshold gives up accuracy on purpose, but leaves the ranking as it was.
            score = self.shown.scores["roc_auc"]
        return Skill.of(score)

    @property
    def has_learnt(self) -> bool:
        # An undertrained or overconfident network may rank well, yet lose on its probabilities.
        return self.by_loss.low > 0 or self.by_score.low > _SLIGHT

    @cached_property
    def curve(self) -> Curve:
        return Curve.of(self.model.history, self.model.kept_check)

    @cached_property
    def like_training(self) -> Evaluation:
        """The rows to measure overfitting on. Later rows or test rows may differ in other ways."""
        if not (validation := self.model.validation):
            return self.model.evaluations["test"]
        usual = next(each for each in validation.estimates if each.kind not in _HARDER_SPLITS)
        is_reported = usual is validation.reported
        return self.model.evaluations["validation"] if is_reported else usual.evaluate()

    @property
    def gap(self) -> float:
        """The training loss as a share of the held-out one."""
        return self.model.evaluations["train"].loss / (self.like_training.loss + 1e-12)

    @property
    def _fits_similar_rows(self) -> bool:
        held = self.like_training
        gain = Gain.of(
            held.row_losses, held.guessing_losses, held.row_weights, np.arange(len(held))
        )
        return gain.share > _NEARLY_ALL

    def leakage(self, names: list[str]) -> Verdict:
        is_one = len(names) == 1
        text = (
            f"{self.judged.name.capitalize()} rows get {self.shown.headline.brief}. "
            f"{listing(names)} {'alone gives' if is_one else 'each give'} the answer. "
            f"{'It seems' if is_one else 'They seem'} to have been filled in after the outcome. "
            "If so, the model relies on something that new rows will not have."
        )
        title = "One column gives the answer" if is_one else "Several columns give the answer"
        ignored = (*(self.model.config.ignore or ()), *names)
        return Verdict(title, Advice(text, {"ignore": ignored}), is_alarm=True)

    def no_skill(self) -> Verdict | None:
        """If nothing shows that the inputs tell anything about the target."""
        baselines = self.comparison.baselines
        if self.has_learnt or any(baseline.skill.low > 0 for baseline in baselines):
            return None
        if self.by_loss.share > _SLIGHT and self.by_score.value > _FAIR:
            text = "So few rows decide the score that the difference could be chance."
            return self._verdict(_UNSURE, text, "More rows would settle it.")
        cures = {} if baselines else self._cures(is_still_falling=False)
        return self._unskilled(cures)

    def fault(self) -> Verdict | None:
        """If other settings, or another kind of model, would do better."""
        config, curve = self.model.config, self.curve
        winners = [baseline.name for baseline in self.comparison.baselines if baseline.wins]
        train, held = self.model.evaluations["train"], self.like_training
        if self._fits_similar_rows:
            # On rows like its training rows, other settings have next to nothing left to gain.
            return self._verdict(_BEATEN) if winners else None
        losses = (
            f"The loss is {train.loss:.3g} on training rows, and {held.loss:.3g} on held-out rows "
            "like them."
        )
        has_climbed = curve.climb > 0.1
        is_unchecked = not (config.keep_best or config.weight_decay or config.dropout or config.l2)
        if has_climbed or (self.gap < _WIDE_GAP and (is_unchecked or LINEAR in winners)):
            climb = f" The validation loss rose by {curve.climb:.0%} after its lowest point."
            cures = remedies.for_overfitting(config, has_climbed)
            text = losses + climb * has_climbed
            return self._verdict("Overfits", text, "More rows would help.", cures)

        is_falling = not curve.has_turned and curve.late_fall > (0.02 if winners else 0.1)
        cures = self._cures(is_falling) if self.gap > _NO_GAP else {}
        if cures and (winners or (is_falling and curve.late_fall < np.inf)):
            text = f"{losses} So the network misses even what it has seen."
            return self._verdict("Underfits", text, settings=cures)
        if winners:
            return self._verdict(_BEATEN)
        if cures and not self.comparison.baselines and not curve.has_turned:
            text = f"{losses} The settings may be holding the network back."
            return self._verdict("May underfit", text, settings=cures)
        if self.by_loss.share < _MOST and 1 - train.score < 0.1 * (1 - held.score):
            text = "The network has learnt the training rows by heart."
            return self._verdict("Overfits", text, "More rows would help.")
        return None

    def grade(self) -> Verdict:
        """How good a model is that has no fault. Its loss and its score must both support that."""
        if not self.has_learnt:
            return self._unskilled({})
        if self.by_loss.share < _SLIGHT and self.by_score.value > _MOST:
            text = "The network ranks rows well, but a constant has about as low a loss."
            return self._verdict(
                "Poor probabilities", text, "Trust the order of its probabilities, not their size."
            )
        if self._is_barely_better:
            return self._verdict(_BARELY, advice=_CHECK)
        has_settled = self.curve.has_turned or self.curve.late_fall < 0.05
        richer = "Richer inputs or more rows would probably do more than other settings."
        if self.by_score.value < _FAIR:
            return self._verdict(_WEAK, "Most of the error remains.", richer * has_settled)
        if self.by_score.low < _SLIGHT:
            text = f"Its 95% interval runs from {self.shown.headline.span}."
            return self._verdict(_UNSURE, text, "More rows would settle it.")
        if weak := weak_outputs(self.shown, _FAIR):
            text = f"Most of the error remains for {listing(weak)}."
            return self._verdict("Weak for some targets", text)
        if min(self.by_loss.share, self.by_score.value) >= _MOST and self.by_score.low > _FAIR:
            more = "The network does far better on training rows, so more rows would help."
            is_memorising = self.gap < _WIDE_GAP and self.by_loss.share < _NEARLY_ALL
            return self._verdict("Fits well", advice=more * is_memorising)._replace(is_good=True)
        if has_settled or self.curve.late_fall == np.inf:
            text = "More training brought no gain." * has_settled
            return self._verdict("Limited by the data", text, richer)._replace(is_good=True)
        text = "The validation loss was still falling when training ended."
        return self._verdict("May underfit", text, settings=self._cures(is_still_falling=True))

    @property
    def _is_barely_better(self) -> bool:
        return min(self.by_loss.share, self.by_score.value) < _SLIGHT

    def _unskilled(self, cures: remedies.Settings) -> Verdict:
        shown = self.model.evaluations[self.judged.name]
        text = (
            f"As far as these rows can tell, that is no better than always answering with "
            f"{shown.guess}, which gets {shown.headline.spell(shown.headline.guessing)}."
        )
        return self._verdict(_UNSKILLED, text, _CHECK, cures)

    def _cures(self, is_still_falling: bool) -> remedies.Settings:
        return remedies.for_underfitting(self.model.config, self.model.seconds, is_still_falling)

    def _verdict(
        self,
        title: str,
        finding: str = "",
        advice: str = "",
        settings: remedies.Settings | None = None,
    ) -> Verdict:
        """Every verdict gives the score, its finding, the baselines and its advice, in turn."""
        is_weak = not self.has_learnt or self._is_barely_better or self.by_score.value < _FAIR
        said = [
            *sentences.about_score(self.model, self.judged.name, is_weak and title != _UNSKILLED),
            finding,
            *sentences.about_test_rows(self.model),
            *sentences.about_baselines(self.comparison),
            advice,
        ]
        # With few rows, a promising score that is merely unproven is no cause for alarm.
        is_alarm = not self.has_learnt and title != _UNSURE
        text = " ".join(filter(None, said))
        return Verdict(title, Advice(text, settings or {}), is_alarm=is_alarm)
