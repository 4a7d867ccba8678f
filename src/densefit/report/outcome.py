"""A finished run's scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from densefit.model.importance import permutation_importance
from densefit.model.model import Model
from densefit.preparation.dataset import Dataset, Part, Split
from densefit.report.evidence import Comparison, Judged
from densefit.report.verdict import Verdict, judge
from densefit.support.arrays import take_rows
from densefit.targets.evaluation import Evaluation
from densefit.training.fit import TrainedModel

_IMPORTANCE_WORK = 1e10  # Weight uses, a fraction of a second.
PART_NAMES = ("train", "validation", "test")


class Figure(NamedTuple):
    title: str
    caption: str
    draw: Callable[..., object]  # Draws on the Matplotlib axes given as `ax`.
    size: tuple[float, float] = (4.8, 3.4)


class Section(NamedTuple):
    """What a search or a learning curve adds to the report."""

    title: str
    text: str
    figures: Sequence[Figure]
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Outcome:
    model: TrainedModel
    dataset: Dataset
    parts: dict[str, Part]  # The rows behind each of the model's evaluations.
    has_report: bool = False

    @property
    def judged_on(self) -> str:
        """The part that the model has had least to do with."""
        return list(self.parts)[-1]

    @property
    def evaluation(self) -> Evaluation:
        return self.model.evaluations[self.judged_on]

    @cached_property
    def judged(self) -> Judged | None:
        """The test rows, or the validation rows if there are none that could judge a model."""
        model, test, held_out = self.model, self.dataset.test, self.model.held_out
        if test and not model.evaluations["test"].blind_spot:
            if (class_weight := model.config.class_weight or "equal") == "equal":
                return Judged("test", test, model.evaluations["test"])
            _, test = Split(self.dataset.labelled, test).weighted(self.dataset.target, class_weight)
            assert test
            return Judged("test", test, model.score_part(test))
        if held_out and not (scored := model.validate(with_class_weights=True)).blind_spot:
            part = replace(held_out.part, weights=held_out.training_weights)
            return Judged("validation", part, scored)
        return None

    @cached_property
    def comparison(self) -> Comparison:
        if not self.judged:
            return Comparison.none("no held-out rows could judge them")
        if not self.dataset.schema.column_names:
            return Comparison.none("they are no fair match for a network on images")
        if self.model.config.loss == "custom":
            return Comparison.none("they cannot be trained on your own loss")
        if not self.has_report:
            return Comparison.none("they are fitted only for a report")
        from densefit.report.baselines import compare_with_baselines

        return compare_with_baselines(self.model, self.dataset, self.judged)

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.model, self.dataset, self.judged, self.comparison)

    @cached_property
    def probe(self) -> tuple[Model, Part]:
        """Some rows to try changes on, and networks that have not seen them if there are any."""
        held, target = self.model.held_out, self.model.record.target
        model: Model = self.model.first_fold_model if held else self.model
        part = held.part[held.folds == 0] if held else self.parts[self.judged_on]
        work = len(self.dataset.schema.column_names) * (
            model.network.architecture.weights_per_row + 50_000
        )
        count = int(np.clip(_IMPORTANCE_WORK / max(work, 1), 50, 2000))
        return model, _weighted_sample(part[target.is_known(part.labels)], count)

    @cached_property
    def importances(self) -> dict[str, float] | None:
        """How much the loss rises when each column is shuffled; the largest first."""
        names = self.dataset.schema.column_names
        if not self.dataset.schema.is_explainable:
            return None
        model, part = self.probe
        rises = permutation_importance(model, take_rows(part.rows, part.index), part.labels)
        return dict(sorted(zip(names, rises.tolist()), key=lambda pair: -pair[1]))

    def metrics(self) -> dict[str, object]:
        model, (baselines, absent) = self.model, self.comparison
        return {
            "task": model.task,
            **dict.fromkeys(PART_NAMES),
            **{name: scores.summary() for name, scores in model.evaluations.items()},
            "verdict": f"{self.verdict.title}. {self.verdict.text}",
            "advice": dict(self.verdict.advice.settings),
            "baselines": {
                baseline.name.removeprefix("a "): baseline.figures() for baseline in baselines
            },
            "not_compared": {name.removeprefix("a "): reason for name, reason in absent.items()},
            **model.record.target.facts(),
            "seconds": model.seconds,
            "epochs": model.history[-1].epoch if model.history else 0,
            "split": model.split_summary,
            "folds": len(self.dataset.splits),
            "parameters": sum(network.architecture.parameter_count for network in model.networks),
        }


def _weighted_sample(part: Part, count: int) -> Part:
    """Rows drawn in proportion to their weights, so that each drawn row counts once."""
    if part.weights.min() == part.weights.max():
        return part.sample(count)
    # Systematic sampling gives each row as nearly its share of the draws as whole numbers allow.
    part = part.sample(len(part))
    totals = np.cumsum(part.weights, dtype=np.float64)
    drawn = part[np.searchsorted(totals, (np.arange(count) + 0.5) * totals[-1] / count)]
    return replace(drawn, weights=np.ones(count)).sample(count)
