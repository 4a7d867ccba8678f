"""Choosing which held-out scores a run reports, and calibrating the model for that use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from densefit.model.record import Member
from densefit.preparation.dataset import Dataset, NestedValidation, Split
from densefit.preparation.split_summary import describe_nested, describe_splits, split_kind
from densefit.settings.config import Config
from densefit.targets.choice import AnyTarget
from densefit.targets.evaluation import Evaluation
from densefit.training.held_out import HeldOutScores

_MOST_RESCALING = 3.0
_ROWS = {
    "time": "later rows",
    "new entities": "rows of new groups",
    "time blocks": "blocks of time with training rows on both sides",
}


class Scored(NamedTuple):
    """The networks of one split, and their blended scores for its held-out rows."""

    members: tuple[Member, ...]
    split: Split
    scores: np.ndarray
    cross_fitted: np.ndarray  # The same, but not flattered by the choice of the best weights.
    # For a nested split, the temperature that suited the rows on which its networks stopped.
    temperature: float | None = None

    def on_scale_of(self, target: AnyTarget) -> "Scored":
        """Make a nested split's networks as confident as the saved ones, so that they can stand in.

        The rows that they stopped on may be few, so the correction is limited.
        """
        if not (self.temperature and target.score_scale):
            return self
        factor = np.clip(
            target.score_scale / self.temperature, 1 / _MOST_RESCALING, _MOST_RESCALING
        )
        return self._replace(cross_fitted=self.cross_fitted * factor)


class Estimate(NamedTuple):
    """The scores from one kind of split."""

    kind: str
    columns: tuple[str, ...]
    held_out: HeldOutScores
    first_members: tuple[Member, ...]  # The networks of its first split.

    @property
    def rows(self) -> str:
        return _ROWS.get(self.kind, "randomly held-out rows")

    def evaluate(self) -> Evaluation:
        return self.held_out.evaluate(self.held_out.calibrated())


@dataclass(frozen=True)
class Validation:
    estimates: tuple[Estimate, ...]  # The one that is reported comes first.
    reasons: tuple[str, ...]
    target: AnyTarget  # Calibrated, for the saved model.

    @classmethod
    def of(
        cls, dataset: Dataset, config: Config, usual: Sequence[Scored], nested: Sequence[Scored]
    ) -> Self:
        """`nested` has an entry for each of the dataset's nested splits, or none."""

        def scores(found: Sequence[Scored], target: AnyTarget, calibrates: bool) -> HeldOutScores:
            splits = tuple(each.split for each in found)
            joined = np.concatenate([each.cross_fitted for each in found], dtype=np.float64)
            return HeldOutScores(splits, joined, target, config.class_weight or "equal", calibrates)

        own = scores(usual, dataset.target, bool(config.calibrate))
        # A temperature or an offset must suit the very weights that are kept.
        kept = np.concatenate([each.scores for each in usual], dtype=np.float64)
        adjusted = replace(own, scores=kept).calibrated()
        estimates, waiting = (
            [Estimate(split_kind(dataset), (), own, usual[0].members)],
            list(nested),
        )
        tried: Sequence[NestedValidation] = dataset.nested if nested else ()
        for each in tried:
            found, waiting = waiting[: len(each.splits)], waiting[len(each.splits) :]
            if each.kind != "time":  # A block of time is too one-sided to tell a temperature.
                found = [scored.on_scale_of(adjusted) for scored in found]
            # A harder split sets the model's confidence, but must not shift its predicted numbers.
            calibrates = own.calibrates and each.sets_confidence and bool(adjusted.score_scale)
            held_out = scores(found, adjusted, calibrates)
            estimate = Estimate(each.kind, each.columns, held_out, found[0].members)
            # New data always lies ahead. It may or may not be about new entities, so there the
            # worse score leads.
            leads = each.kind == "time" or estimate.evaluate().loss > estimates[0].evaluate().loss
            estimates.insert(0 if leads else len(estimates), estimate)
        shows_splits = not tried or dataset.why_grouped
        reasons = [*map(describe_nested, tried), *[describe_splits(dataset)] * bool(shows_splits)]
        reported = estimates[0].held_out
        if reported is own:
            reported = replace(own, uncalibrated=adjusted, calibrates=False)
        return cls(tuple(estimates), tuple(reasons), reported.calibrated())

    @property
    def reported(self) -> Estimate:
        return self.estimates[0]

    def notes(self) -> list[str]:
        """Which split was used and why, and what the others scored."""
        sentences = [f"{reason}." for reason in self.reasons]
        if len(self.estimates) > 1:
            others = " and ".join(
                f"{each.rows} get {each.evaluate().headline.brief}" for each in self.estimates[1:]
            )
            sentences.append(f"The validation figures are for {self.reported.rows}; {others}.")
        return sentences

    def summary(self) -> dict[str, object]:
        """For metrics.json."""
        others = {each.kind: each.evaluate().summary() for each in self.estimates[1:]}
        kind, columns, *_ = self.reported
        reason = " ".join(f"{each}." for each in self.reasons)
        return {"kind": kind, "columns": list(columns), "reason": reason, "others": others}
