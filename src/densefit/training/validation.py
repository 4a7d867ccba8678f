"""Choosing which held-out scores a run reports, and calibrating the model for that use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from densefit.model.record import Member
from densefit.model.settings.config import Config
from densefit.tasks.choice import AnyTask
from densefit.tasks.evaluation import Evaluation
from densefit.training.held_out import HeldOutScores
from densefit.training.splits.dataset import Dataset, NestedValidation, Split
from densefit.training.splits.split_summary import describe_split, split_kind

_MOST_RESCALING = 3.0


class Scored(NamedTuple):
    """The networks of one split, and their blended scores for its held-out rows."""

    members: tuple[Member, ...]
    split: Split
    scores: np.ndarray
    cross_fitted: np.ndarray  # The same, but not flattered by the choice of the best weights.
    # For a nested split, the temperature that suited the rows on which its networks stopped.
    temperature: float | None = None

    def on_scale_of(self, target: AnyTask) -> "Scored":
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
        if self.kind == "time":
            return "later rows"
        if self.kind != "new entities":
            return "randomly held-out rows"
        if self.columns:
            return f"rows with a new value of {self.columns[0]!r}"
        return "rows of new groups"

    def evaluate(self) -> Evaluation:
        return self.held_out.evaluate(self.held_out.calibrated())


@dataclass(frozen=True)
class Validation:
    estimates: tuple[Estimate, ...]  # The one that is reported comes first.
    description: str  # Which split was used, and why.
    target: AnyTask  # Calibrated, for the saved model.

    @classmethod
    def of(
        cls, dataset: Dataset, config: Config, usual: Sequence[Scored], nested: Sequence[Scored]
    ) -> Self:
        """`nested` has an entry for each of the dataset's nested splits, or none."""
        own = _held_out(usual, dataset.target, config, bool(config.calibrate))
        folds = Estimate(split_kind(dataset), (), own, usual[0].members)
        # A temperature or an offset must suit the very weights that are kept.
        kept = np.concatenate([scored.scores for scored in usual], dtype=np.float64)
        adjusted = replace(own, scores=kept).calibrated()
        on_folds = replace(own, uncalibrated=adjusted, calibrates=False).calibrated()
        if not nested:
            return cls((folds,), describe_split(replace(dataset, nested=())), on_folds)

        (validation,) = dataset.nested
        if validation.kind == "new entities":  # A block of time is too one-sided for a temperature.
            nested = [scored.on_scale_of(adjusted) for scored in nested]
        # A harder split sets the model's confidence, but must not shift its predicted numbers.
        calibrates = own.calibrates and bool(adjusted.score_scale)
        held_out = _held_out(nested, adjusted, config, calibrates)
        harder = Estimate(validation.kind, validation.columns, held_out, nested[0].members)
        estimates = (harder, folds) if validation.leads else (folds, harder)
        description = describe_split(dataset)
        if _holds_out_a_category(validation, dataset):
            column = dataset.schema.column_names.index(validation.columns[0])
            target = own.calibrated_apart(kept, column, held_out.calibrated())
            return cls(estimates, description, target)
        return cls(estimates, description, held_out.calibrated() if validation.leads else on_folds)

    @property
    def reported(self) -> Estimate:
        return self.estimates[0]

    def notes(self) -> list[str]:
        """Which split was used and why, and what the others scored."""
        sentences = [f"{self.description}."]
        for other in self.estimates[1:]:
            sentences.append(
                f"The validation figures are for {self.reported.rows}; {other.rows} get "
                f"{other.evaluate().headline.brief}."
            )
        return sentences

    def summary(self) -> dict[str, object]:
        """For metrics.json."""
        others = {other.kind: other.evaluate().summary() for other in self.estimates[1:]}
        kind, columns, *_ = self.reported
        reason = f"{self.description}."
        return {"kind": kind, "columns": list(columns), "reason": reason, "others": others}


def _held_out(
    by_split: Sequence[Scored], target: AnyTask, config: Config, calibrates: bool
) -> HeldOutScores:
    splits = tuple(scored.split for scored in by_split)
    scores = np.concatenate([scored.cross_fitted for scored in by_split], dtype=np.float64)
    return HeldOutScores(splits, scores, target, config.class_weight or "equal", calibrates)


def _holds_out_a_category(validation: NestedValidation, dataset: Dataset) -> bool:
    """Whether the model can tell a row of a new group by itself, from a value that it never saw."""
    categories = [column.name for column in dataset.schema.columns if column.kind == "category"]
    return validation.kind == "new entities" and any(n in categories for n in validation.columns)
