"""A finished run's scores, and what they say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from densefit.features.forms import ImageForm
from densefit.model.evaluation import Evaluation
from densefit.training.fit import TrainedModel
from densefit.training.problem import Part, Problem

PART_NAMES = ("train", "validation", "test")


class Verdict(NamedTuple):
    title: str
    text: str
    is_good: bool = False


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
    scored: dict[str, tuple[Part, Evaluation]]

    @property
    def judged_on(self) -> str:
        """The part that the model has had least to do with."""
        return list(self.scored)[-1]

    @property
    def evaluation(self) -> Evaluation:
        return self.scored[self.judged_on][1]

    @property
    def beats_baseline(self) -> bool:
        return self.evaluation.accuracy > self.evaluation.baseline

    @property
    def verdict(self) -> Verdict:
        judged, train = self.evaluation, self.scored["train"][1]
        if not self.beats_baseline or (
            judged.interval[0] <= judged.baseline < 0.9 and len(judged.labels) >= 100
        ):
            return Verdict(
                "No better than guessing",
                f"At {judged.accuracy:.1%}, the model is no better than always answering with the "
                f"majority class ({judged.baseline:.1%}). Check the target and the inputs; if a "
                "class is rare, look at its recall and try --class-weight balanced.",
            )
        if self.judged_on == "train":
            return Verdict(
                "Not tested",
                "No rows were held out, so this says nothing about new data. "
                "Add --validation 0.1 or --test.",
            )
        both = f"{train.accuracy:.1%} on training rows and {judged.accuracy:.1%} on held-out ones"
        gap, training_error = train.accuracy - judged.accuracy, 1 - train.accuracy
        if gap > max(0.02, 0.75 * training_error) and train.accuracy > judged.interval[1]:
            remedy = (
                "stronger augmentation"
                if isinstance(self.problem.form, ImageForm)
                else "more --dropout"
            )
            return Verdict(
                "Overfits",
                f"The model scores {both}, so part of what it learnt does not carry over. Try more "
                f"data, {remedy} or more --weight-decay; densefit curve shows what data would "
                "bring.",
            )
        if training_error > 0.1:
            return Verdict(
                "Underfits",
                f"The model scores {both}, so it misses even rows that it has seen. Try more "
                "--time "
                "or a larger network; if neither helps, the inputs do not hold the answer.",
            )
        return Verdict(
            "Fits well", f"The model scores {both}: no sign of under- or overfitting.", True
        )

    def metrics(self) -> dict[str, Any]:
        classes, history = self.problem.classes, self.model.history
        return {
            **dict.fromkeys(PART_NAMES),
            **{name: scores.summary(classes) for name, (_, scores) in self.scored.items()},
            "verdict": f"{self.verdict.title}. {self.verdict.text}",
            "seconds": self.model.seconds,
            "epochs": history[-1].epoch if history else 0,
            "parameters": self.model.network.architecture.parameter_count,
        }
