"""What a run returns: a model that still knows how its training went, or an error that holds it."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from densefit.data.fold_labels import FoldLabel
from densefit.features.rows import Rows
from densefit.model.history import HistoryEntry
from densefit.model.model import Model, metrics_from
from densefit.model.predictor import Predictor
from densefit.model.settings.config import Config
from densefit.model.training_summary import SCORED_PARTS
from densefit.support.errors import DensefitError
from densefit.support.formatting import finite
from densefit.tasks.evaluation import Evaluation
from densefit.training.out_of_fold import OutOfFold
from densefit.training.splits.dataset import Dataset

_MOST_LISTED_FOLDS = 10  # metrics.json has the scores of any number.


class BaselineResult(NamedTuple):
    """The evaluations of a simpler model and of the network, on the same held-out rows."""

    name: str
    evaluation: Evaluation
    network_evaluation: Evaluation


class Conclusion(NamedTuple):
    """What the command says about a run, beside its scores."""

    verdict: str = ""  # In brief, without the scores.
    has_fault: bool = False
    is_alarm: bool = False  # Whether it has been raised as a warning.
    baselines: tuple[BaselineResult, ...] = ()


class TrainedModel(Model):
    """What `densefit.train` returns: a `Model` that still knows how its training went.

    Attributes:
        evaluations: An `Evaluation` for "train", and for "validation" and "test" if there were any.
        seconds: The time that counts against a time budget.
        folder: The run folder, if one was written.
    """

    def __init__(
        self,
        predictor: Predictor,
        config: Config,
        history: list[HistoryEntry],
        seconds: float,
        validation_results: tuple[OutOfFold, ...],
    ) -> None:
        super().__init__(predictor, config)
        self.history = history
        self.seconds = seconds
        # One for each kind of split, with the reported one first.
        self.validation_results = validation_results
        self._split_reason = _split_reason(validation_results)
        # `densefit.train` fills in these four, and the metrics.
        self.evaluations: dict[str, Evaluation] = {}
        self.fold_evaluations: dict[FoldLabel, Evaluation] = {}  # If the folds are the user's.
        self.conclusion = Conclusion()
        self.folder: Path | None = None

    @property
    def validation_result(self) -> OutOfFold | None:
        """The outputs behind the validation figures."""
        return self.validation_results[0] if self.validation_results else None

    @property
    def validation_notes(self) -> list[str]:
        """Which split validation used and why, and what the other splits scored."""
        if not self.validation_results:
            return []
        reported, *others = self.validation_results
        notes = [f"{self._split_reason}."]
        for other in others:
            notes.append(
                f"The validation figures are for {_describe_rows(reported)}; "
                f"{_describe_rows(other)} get {other.evaluation.headline.brief}."
            )
        if 1 < len(self.fold_evaluations) <= _MOST_LISTED_FOLDS:
            headline = self.evaluations["validation"].headline
            scores = []
            for label, evaluation in self.fold_evaluations.items():
                value = evaluation.measure(headline.name).value
                score = "undefined" if finite(value) is None else headline.format(value)
                scores.append(f"{score} (fold {label!r})")
            notes.append(f"In your folds, {headline.title} is {', '.join(scores)}.")
        return notes

    @property
    def split_summary(self) -> dict[str, object] | None:
        """The same as data, as `metrics` has it under "split"."""
        if not self.validation_results:
            return None
        reported, *others = self.validation_results
        summary: dict[str, object] = {
            "kind": reported.kind,
            "columns": list(reported.columns),
            "reason": f"{self._split_reason}.",
            "others": {other.kind: other.evaluation.summary() for other in others},
        }
        if self.fold_evaluations:
            summary["folds"] = [
                {"fold": label, **evaluation.to_dict()}
                for label, evaluation in self.fold_evaluations.items()
            ]
        return summary

    @property
    def kept_check(self) -> HistoryEntry | None:
        """The evaluation whose weights were kept."""
        if not self.history:
            return None
        if self.config.keep_best and self.validation_result:
            return min(self.history, key=lambda entry: entry.validation_loss or 0)
        return self.history[-1]

    @property
    def first_fold_model(self) -> Model:
        """The networks that never trained on the validation rows of the first fold."""
        assert self.validation_result
        members = tuple(member.folded() for member in self.validation_result.first_members)
        return Model(msgspec.structs.replace(self.predictor, members=members))

    def independent_rows(self, dataset: Dataset) -> tuple[Predictor, Rows]:
        """Networks of this model, and rows that they did not train on, if there are any."""
        validation = self.validation_result
        if validation:
            predictor = msgspec.structs.replace(self.predictor, members=validation.first_members)
            return predictor, validation.rows[validation.fold_numbers == 0]
        if dataset.test:
            return self.predictor, dataset.test
        return self.predictor, dataset.first_train

    def keep_scores(self, evaluations: Mapping[str, Evaluation]) -> None:
        """Put these evaluations' figures in `metrics`, and so in the model's file."""
        summaries = {name: evaluation.summary() for name, evaluation in evaluations.items()}
        self.metrics = metrics_from(self.predictor, dict.fromkeys(SCORED_PARTS) | summaries)

    def keep_out_of_fold(self, dataset: Dataset) -> None:
        """Keep what `out_of_fold` gives: the answers behind the validation figures."""
        validation = self.validation_result
        if not validation or validation.kind == "given":
            return
        rows, columns = validation.answers_in_data_order(self.predictor.task)
        columns.pop("temperature", None)
        assert dataset.input_rows
        self.make_out_of_fold = partial(dataset.input_rows.frame, rows.index, columns)

    def validate(self, with_class_weights: bool = False) -> Evaluation:
        """The evaluation on the validation rows, at the model's present threshold."""
        assert self.validation_result
        return self.validation_result.evaluate(self.predictor.task, with_class_weights)

    def evaluate_rows(self, rows: Rows) -> Evaluation:
        """The evaluation on some of the rows that training encoded."""
        return self.predictor.evaluate(rows, threads=self.config.threads)

    def __getstate__(self) -> dict[str, object]:
        """The validation rows share their array with the training rows, which must not be kept."""
        emptied: dict[str, object] = {
            "validation_results": (),
            "evaluations": {},
            "fold_evaluations": {},
            "conclusion": Conclusion(),
            "make_out_of_fold": None,
        }
        return vars(self) | emptied


def _split_reason(validation_results: tuple[OutOfFold, ...]) -> str:
    """Which split was used, and why. The reason for harder folds covers the usual ones too."""
    for validation in validation_results:
        if validation.kind in ("time", "new entities"):
            return validation.folds.reason
    return validation_results[0].folds.reason if validation_results else ""


def _describe_rows(validation: OutOfFold) -> str:
    if validation.kind == "time":
        return "later rows"
    if validation.kind != "new entities":
        return "randomly held-out rows"
    if validation.columns:
        return f"rows with a new value of {validation.columns[0]!r}"
    return "rows of new groups"


class UnreachableError(DensefitError):
    """No threshold meets `decide`. `model` is trained all the same, and has none."""

    def __init__(self, message: str, model: TrainedModel) -> None:
        super().__init__(message)
        self.model = model

    def __reduce__(self) -> tuple[type, tuple[str, TrainedModel]]:
        """A process pool pickles errors, and hangs on one that cannot be made again."""
        return type(self), (str(self), self.model)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training. `model` is the best so far."""

    def __init__(self, model: TrainedModel, signal_number: int) -> None:
        super().__init__("training was interrupted")
        self.model = model
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[type, tuple[TrainedModel, int]]:
        return type(self), (self.model, self.signal_number)
