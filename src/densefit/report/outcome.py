"""A finished run's scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from densefit.problem.problem import Part, Problem
from densefit.report.verdict import Verdict, judge
from densefit.targets.evaluation import Evaluation
from densefit.training.fit import TrainedModel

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

    @property
    def judged_on(self) -> str:
        """The part that the model has had least to do with."""
        return list(self.parts)[-1]

    @property
    def evaluation(self) -> Evaluation:
        return self.model.evaluations[self.judged_on]

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.model, self.problem)

    def metrics(self) -> dict[str, object]:
        model = self.model
        return {
            "task": model.task,
            **dict.fromkeys(PART_NAMES),
            **{name: scores.summary() for name, scores in model.evaluations.items()},
            "verdict": f"{self.verdict.title}. {self.verdict.text}",
            "seconds": model.seconds,
            "epochs": model.history[-1].epoch if model.history else 0,
            "folds": len(self.problem.splits),
            "parameters": sum(network.architecture.parameter_count for network in model.networks),
        }
