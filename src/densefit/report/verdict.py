"""The verdict: a diagnosis of a trained model in plain words, with settings to try next.

The checks run in order, and the first that applies gives the verdict: target leakage, no skill, a
fault such as overfitting, and finally a grade. docs/reference/verdicts.md lists them all.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from densefit.preparation.dataset import Dataset
from densefit.report import suggestions
from densefit.report.evidence import (
    LINEAR,
    Comparison,
    HeldOutRows,
    LossComparison,
    LossTrend,
    SkillScore,
    weak_targets,
)
from densefit.report.evidence_text import (
    describe_baselines,
    describe_score,
    describe_test_rows,
    joined,
)
from densefit.report.target_leakage import find_target_leakage
from densefit.support.errors import listing
from densefit.targets.class_evaluation import ClassEvaluation
from densefit.targets.evaluation import Advice, Evaluation
from densefit.training.fit import TrainedModel

_FEW_PHOTOS = 10_000
# Levels of skill, on a scale from a constant prediction (0) to a perfect one (1).
_NEARLY_ALL, _MOST, _FAIR, _SLIGHT = 0.9, 0.6, 1 / 3, 0.05
# Levels of the training loss divided by the held-out loss.
_NO_GAP, _WIDE_GAP = 0.85, 0.5
_UNSKILLED = "No better than guessing"
_WEAK, _BARELY, _UNSURE = "Weak fit", "Barely better than guessing", "Too few rows to tell"
_BEATEN = "A baseline does better"
_LIMITED, _UNDERFITS, _MAY_UNDERFIT = "Limited by the data", "Underfits", "May underfit"
# The verdicts that a harmful setting could have brought about.
_POOR_FITS = (_UNSKILLED, _BARELY, _WEAK, _BEATEN, _UNDERFITS, _MAY_UNDERFIT)
_HARDER_SPLITS = ("time", "new entities")
_CHECK = "Check that the target is the right one, and that the inputs could predict it."
_RICHER = (
    "To do better, add more informative inputs or more rows. Tuning will probably gain little."
)
_USE_BASELINE = "If the baseline's lead matters to you, use that model from scikit-learn."


class Verdict(NamedTuple):
    title: str
    diagnosis: str  # What the title means for this model, and the evidence for it.
    advice: Advice = Advice("")
    comparisons: str = ""  # How the baselines did, or why they were not compared.
    is_good: bool = False
    is_alarm: bool = False  # Whether it is also raised as a warning, for scripts with no report.

    @property
    def is_useful(self) -> bool:
        """Whether a report may say what the model is good for."""
        return not self.is_alarm and self.title not in (_BARELY, _UNSURE)

    @property
    def next_steps(self) -> str:
        return suggestions.format_advice(self.advice)

    @property
    def text(self) -> str:
        return joined(self.diagnosis, self.comparisons, self.next_steps)

    def with_advice(self, more: Advice | None) -> "Verdict":
        if not more:
            return self
        text, settings = self.advice
        return self._replace(advice=Advice(joined(text, more.text), {**settings, **more.settings}))


def reach_verdict(
    model: TrainedModel, dataset: Dataset, held_rows: HeldOutRows | None, comparison: Comparison
) -> Verdict:
    """Diagnose the model, and add any advice on class imbalance or on a pretrained encoder."""
    if not held_rows:
        return _untested(model, dataset)
    evidence = _Evidence(
        model, held_rows, comparison, suggestions.for_harmful_settings(model.config, dataset.schema)
    )
    if leaks := find_target_leakage(dataset):
        return evidence.leakage(leaks)
    verdict = evidence.no_skill() or evidence.fault() or evidence.grade()
    if verdict.title in _POOR_FITS and evidence.harmful_settings:
        # The data cannot be blamed until the network has had a fair chance at it.
        verdict = verdict._replace(advice=evidence.harmful_settings)
    if model.config.class_weight not in (None, "equal"):
        verdict = verdict.with_advice(evidence.shown.class_weight_advice())
    elif (
        (imbalance := evidence.shown.class_imbalance_advice())
        and not verdict.is_alarm
        and not model.config.decide
    ):
        replaces_title = verdict.is_good or verdict.title in (_WEAK, _BEATEN)
        title = "Misses a rare class" if replaces_title else verdict.title
        verdict = verdict.with_advice(imbalance)._replace(title=title, is_good=False)
    if dataset.schema.has_shrunk_photos and len(dataset.train) < _FEW_PHOTOS:
        text = (
            "With this few photos, a pretrained encoder does far better than a network on pixels."
        )
        verdict = verdict._replace(advice=Advice(verdict.advice.text))
        verdict = verdict.with_advice(Advice(text, {"encoder": "facebook/dinov2-small"}))
    return verdict


def _untested(model: TrainedModel, dataset: Dataset) -> Verdict:
    """The verdict when no held-out rows can test the model."""
    for name in ("validation", "test"):
        if name in model.evaluations:
            reason = model.evaluations[name].unscorable_reason
            text = (
                f"The {name} rows have {reason}, so their score says nothing about telling rows "
                "apart."
            )
            advice = Advice("The data needs more rows of the rare kind.")
            return Verdict("Not tested", text, advice, is_alarm=True)
    unknown = "The scores therefore say nothing about new data."
    if dataset.validation_share:
        text = (
            "Each class's rows are too few, or are duplicates or one group, so none could be "
            "held out."
        )
        return Verdict(
            "Not tested", f"{text} {unknown}", Advice("Give more varied rows, or --test.")
        )
    return Verdict(
        "Not tested", f"No rows were held out. {unknown}", Advice("", {"validation": 0.1})
    )


@dataclass(frozen=True)
class _Evidence:
    """The evidence about one model, and the verdicts that it can lead to."""

    model: TrainedModel
    held_rows: HeldOutRows
    comparison: Comparison
    harmful_settings: Advice | None

    @property
    def shown(self) -> Evaluation:
        """The evaluation that the user sees, which has no class weights."""
        return self.model.evaluations[self.held_rows.name]

    @cached_property
    def by_loss(self) -> LossComparison:
        return self.held_rows.skill

    @cached_property
    def by_score(self) -> SkillScore:
        score = self.shown.headline
        if isinstance(self.shown, ClassEvaluation) and self.shown.decision and score.is_share:
            # A decision threshold gives up accuracy on purpose, so skill is measured by ROC AUC,
            # which it does not affect.
            score = self.shown.scores["roc_auc"]
        return SkillScore.of(score)

    @property
    def has_learnt(self) -> bool:
        # Either measure is enough, since an undertrained or overconfident network may rank rows
        # well and still have a poor loss.
        return self.by_loss.low > 0 or self.by_score.low > _SLIGHT

    @cached_property
    def trend(self) -> LossTrend:
        return LossTrend.of(self.model.history, self.model.kept_check)

    @cached_property
    def in_distribution(self) -> Evaluation:
        """The evaluation on held-out rows that resemble the training rows.

        Overfitting is measured on these. On later rows or new entities, a higher loss could come
        from a shift in the data instead.
        """
        if not (validation := self.model.validation):
            return self.model.evaluations["test"]
        usual = next(each for each in validation.estimates if each.kind not in _HARDER_SPLITS)
        is_reported = usual is validation.reported
        return self.model.evaluations["validation"] if is_reported else usual.evaluate()

    @property
    def loss_ratio(self) -> float:
        """The training loss divided by the held-out loss. A low ratio suggests overfitting."""
        return self.model.evaluations["train"].loss / (self.in_distribution.loss + 1e-12)

    @property
    def _fits_in_distribution(self) -> bool:
        held = self.in_distribution
        comparison = LossComparison.of(
            held.row_losses, held.guessing_losses, held.row_weights, np.arange(len(held))
        )
        return comparison.share > _NEARLY_ALL

    def leakage(self, names: list[str]) -> Verdict:
        is_one = len(names) == 1
        text = (
            f"{listing(names)} {'alone gives' if is_one else 'each give'} the answer. "
            f"{'It seems' if is_one else 'They seem'} to have been filled in after the outcome "
            "(target leakage). If so, the model relies on something that new rows will not have. "
            f"{describe_score(self.model, self.held_rows.name, False)}"
        )
        title = "One column gives the answer" if is_one else "Several columns give the answer"
        ignored = (*(self.model.config.ignore or ()), *names)
        return Verdict(title, text, Advice("", {"ignore": ignored}), is_alarm=True)

    def no_skill(self) -> Verdict | None:
        """A verdict if neither the network nor a baseline beats a constant; otherwise None."""
        baselines = self.comparison.baselines
        if self.has_learnt or any(baseline.skill.low > 0 for baseline in baselines):
            return None
        if self.by_loss.share > _SLIGHT and self.by_score.value > _FAIR:
            text = "The score looks useful, but it rests on so few rows that it could be luck."
            return self._verdict(_UNSURE, text, "More rows would settle it.")
        suggested = {} if baselines else self._underfitting_settings(is_still_falling=False)
        return self._unskilled(suggested)

    def fault(self) -> Verdict | None:
        """A verdict if other settings or another kind of model would do better; otherwise None."""
        config, trend = self.model.config, self.trend
        winners = [baseline.name for baseline in self.comparison.baselines if baseline.wins]
        train, held = self.model.evaluations["train"], self.in_distribution
        beaten = f"The network predicts these rows less well than {' and '.join(winners)}."
        if self._fits_in_distribution:
            # The fit is nearly perfect on rows like the training rows, so no setting can help.
            return self._verdict(_BEATEN, beaten, _USE_BASELINE) if winners else None
        losses = (
            f"The loss is {train.loss:.3g} on training rows, and {held.loss:.3g} on held-out rows "
            "like them."
        )
        # A harmful setting makes the loss rise on the training rows too, which is not overfitting.
        is_unstable = self.harmful_settings and self.loss_ratio > _NO_GAP
        has_risen = trend.rise > 0.1 and not is_unstable
        is_unregularised = not (
            config.keep_best or config.weight_decay or config.dropout or config.l2
        )
        if has_risen or (self.loss_ratio < _WIDE_GAP and (is_unregularised or LINEAR in winners)):
            rise = f" The validation loss rose by {trend.rise:.0%} after its lowest point."
            suggested = suggestions.for_overfitting(config, has_risen)
            text = (
                "The model has learnt details that do not carry over to new rows. "
                f"{losses}{rise * has_risen}"
            )
            return self._verdict("Overfits", text, "More rows would help.", suggested)

        is_falling = not trend.is_past_best and trend.late_fall > (0.02 if winners else 0.1)
        suggested = self._underfitting_settings(is_falling) if self.loss_ratio > _NO_GAP else {}
        if suggested and (winners or (is_falling and trend.late_fall < np.inf)):
            text = f"The model fits even its own training rows poorly. {losses}"
            return self._verdict(_UNDERFITS, text, settings=suggested)
        if winners:
            return self._verdict(_BEATEN, beaten, _USE_BASELINE)
        if suggested and not self.comparison.baselines and not trend.is_past_best:
            text = f"The settings may be holding the network back. {losses}"
            return self._verdict(_MAY_UNDERFIT, text, settings=suggested)
        if self.by_loss.share < _MOST and 1 - train.score < 0.1 * (1 - held.score):
            text = "The model has learnt the training rows by heart."
            return self._verdict("Overfits", text, "More rows would help.")
        return None

    def grade(self) -> Verdict:
        """Grade a model that has no fault. Both its loss and its metric must support the grade."""
        if not self.has_learnt:
            return self._unskilled({})
        if self.by_loss.share < _SLIGHT and self.by_score.value > _MOST:
            text = (
                "The model ranks rows well, but its probabilities are little better than a "
                "constant."
            )
            return self._verdict(
                "Poor probabilities", text, "Trust the order of its probabilities, not their size."
            )
        if self._is_barely_better:
            return self._verdict(_BARELY, "The model has found very little to go by.", _CHECK)
        has_converged = self.trend.is_past_best or self.trend.late_fall < 0.05
        if self.by_score.value < _FAIR:
            return self._verdict(
                _WEAK,
                "The model does better than guessing, but most of the error remains.",
                _RICHER * has_converged,
            )
        if self.by_score.low < _SLIGHT:
            text = (
                "The score could be luck. Its 95% confidence interval runs from "
                f"{self.shown.headline.span}."
            )
            return self._verdict(_UNSURE, text, "More rows would settle it.")
        if weak := weak_targets(self.shown, _FAIR):
            text = f"The overall score is good, but most of the error remains for {listing(weak)}."
            return self._verdict("Weak for some targets", text)
        if min(self.by_loss.share, self.by_score.value) >= _MOST and self.by_score.low > _FAIR:
            more = "The model does far better on training rows, so more rows would help."
            is_memorising = self.loss_ratio < _WIDE_GAP and self.by_loss.share < _NEARLY_ALL
            text = "The model predicts far better than guessing."
            return self._verdict("Fits well", text, more * is_memorising)._replace(is_good=True)
        if self.harmful_settings and not self.comparison.baselines:
            return self._verdict(_MAY_UNDERFIT, "Much of the error remains.")
        if has_converged or self.trend.late_fall == np.inf:
            text = "The model is useful, but these inputs predict the target only in part."
            text += " More training brought no gain." * has_converged
            return self._verdict(_LIMITED, text, _RICHER)._replace(is_good=True)
        text = "The validation loss was still falling when training ended."
        return self._verdict(
            _MAY_UNDERFIT, text, settings=self._underfitting_settings(is_still_falling=True)
        )

    @property
    def _is_barely_better(self) -> bool:
        return min(self.by_loss.share, self.by_score.value) < _SLIGHT

    def _unskilled(self, suggested: suggestions.Settings) -> Verdict:
        text = "As far as these rows can tell, the model has learnt nothing useful."
        advice = "The settings may be holding the network back." if suggested else _CHECK
        return self._verdict(_UNSKILLED, text, advice, suggested)

    def _underfitting_settings(self, is_still_falling: bool) -> suggestions.Settings:
        return suggestions.for_underfitting(self.model.config, self.model.seconds, is_still_falling)

    def _verdict(
        self,
        title: str,
        finding: str = "",
        advice: str = "",
        settings: suggestions.Settings | None = None,
    ) -> Verdict:
        """Assemble a verdict. Its diagnosis is the finding, followed by the score."""
        is_weak = not self.has_learnt or self._is_barely_better or self.by_score.value < _FAIR
        score = describe_score(self.model, self.held_rows.name, bool(is_weak))
        return Verdict(
            title,
            joined(finding, score, *describe_test_rows(self.model)),
            Advice(advice, settings or {}),
            joined(*describe_baselines(self.comparison, self.shown.loss)),
            # With few rows, a promising score that is merely unproven is no cause for alarm.
            is_alarm=not self.has_learnt and title != _UNSURE,
        )
