"""A finished run's scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from densefit.model.attention import permutation_importance
from densefit.model.model import Model
from densefit.problem.problem import Part, Problem
from densefit.report.evidence import Rival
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
    problem: Problem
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
    def rivals(self) -> list[Rival]:
        """The baselines, which only a report pays for."""
        held, test = self.model.held_out, self.problem.test
        if not (self.has_report and (held or test)):
            return []
        from densefit.report.baselines import fit_baselines

        if held:
            scores = [held.scores[held.folds == fold] for fold in np.unique(held.folds)]
        else:
            assert test
            scores = [self.model.scores(test.rows, test.index)]
        return fit_baselines(self.model, self.problem, scores)

    @cached_property
    def verdict(self) -> Verdict:
        model, held = self.model, self.model.evaluations.get("test")
        weights = np.ones(len(held or ()))
        if model.held_out:
            held, weights = model.validate(with_class_weights=True), model.held_out.training_weights
        return judge(model, self.problem, held, weights, self.rivals)

    @cached_property
    def probe(self) -> tuple[Model, Part]:
        """Some rows to try changes on, and networks that have not seen them if there are any."""
        held, target = self.model.held_out, self.model.record.target
        model: Model = self.model.first_fold_model if held else self.model
        part = held.part[held.folds == 0] if held else self.parts[self.judged_on]
        work = len(self.problem.form.column_names) * (
            model.network.architecture.weights_per_row + 50_000
        )
        count = int(np.clip(_IMPORTANCE_WORK / max(work, 1), 50, 2000))
        return model, part[target.is_known(part.truth)].sample(count)

    @cached_property
    def importances(self) -> dict[str, float] | None:
        """How much the loss rises when each column is shuffled; the largest first."""
        names = self.problem.form.column_names
        if not self.problem.form.is_explainable:
            return None
        model, part = self.probe
        rises = permutation_importance(model, take_rows(part.rows, part.index), part.truth)
        return dict(sorted(zip(names, rises.tolist()), key=lambda pair: -pair[1]))

    def metrics(self) -> dict[str, object]:
        model = self.model
        return {
            "task": model.task,
            **dict.fromkeys(PART_NAMES),
            **{name: scores.summary() for name, scores in model.evaluations.items()},
            "verdict": f"{self.verdict.title}. {self.verdict.text}",
            "advice": dict(self.verdict.advice.settings),
            "baselines": {rival.name.removeprefix("a "): rival.figures() for rival in self.rivals},
            **model.record.target.facts(),
            "seconds": model.seconds,
            "epochs": model.history[-1].epoch if model.history else 0,
            "folds": len(self.problem.splits),
            "parameters": sum(network.architecture.parameter_count for network in model.networks),
        }
