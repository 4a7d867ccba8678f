"""`Predictor`: a whole trained model, and the steps from inputs to answers.

The schema encodes the inputs, the members turn the encoded rows into outputs, and the task turns
their mean into classes, probabilities, numbers or prediction intervals. `Model`, the scikit-learn
estimators, the server and the `predict` command all go through this class.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from densefit.data.options import Names
from densefit.data.raw_dataset import Inputs, RawRows
from densefit.data.spelling import as_text
from densefit.features.encoded import Encoded
from densefit.features.images.views import View
from densefit.features.rows import Rows, has_new_value, with_exposures
from densefit.features.schema_choice import AnySchema
from densefit.model.drift import Drift, DriftCount, DriftReference
from densefit.model.embedding import embed
from densefit.model.ensemble import Ensemble
from densefit.model.member import Member
from densefit.model.shapley import explain
from densefit.model.training_range import COLUMN_NAME, OutsideCount, TrainingRange
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.tasks.choice import AnyTask
from densefit.tasks.classes import ClassWeight
from densefit.tasks.classifier import with_new_value_confidence
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.numbers import as_numbers, has_prediction_intervals
from densefit.tasks.task import AnswerOptions, Answers, Novelty, encode_held_out
from densefit.tasks.thresholds import with_decision

_OUTPUTS_AT_ONCE = 1_000_000
_USUAL_ANSWERS = AnswerOptions()


class Objective(msgspec.Struct, frozen=True, omit_defaults=True):
    """The user's settings that shape what the answers mean, which an update must keep to."""

    increasing: Names = ()
    decreasing: Names = ()
    class_weight: ClassWeight = "equal"
    has_custom_loss: bool = False


class Prediction(NamedTuple):
    answers: Answers
    notices: list[str]  # What was unusual about the inputs, such as an unknown category.


class Predictor(msgspec.Struct, frozen=True, dict=True):
    """All that a model's file holds for prediction. Threads and forked processes may share it.

    It raises no warnings: what the user should be told about the inputs is returned, so that a
    server can send each client the notices about that client's own rows.
    """

    schema: AnySchema
    task: AnyTask
    members: tuple[Member, ...]
    views: tuple[View, ...] = (View(),)  # The test-time augmentation of images.
    background: np.ndarray | None = None  # Synthetic rows, which Shapley values start from.
    is_unfinished: bool = False  # Whether training was interrupted before its end.
    training_range: TrainingRange | None = None  # Images and the widest matrices have none.
    reference: DriftReference | None = None  # For drift. Older files have none.
    objective: Objective = Objective()

    @property
    def target(self) -> AnyTask:
        """The task, under the name that it has in the file and in `Model.record`."""
        return self.task

    @property
    def parameter_count(self) -> int:
        return sum(member.network.architecture.parameter_count for member in self.members)

    @cached_property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.members)

    # Copies that differ in one respect.

    def with_fields(self, **changes: object) -> Self:
        """A copy with the same members, which shares what was prepared for running them."""
        copy = replace(self, **changes)
        vars(copy)["ensemble"] = self.ensemble
        return copy

    def with_task(self, task: AnyTask) -> Self:
        """The same networks, with a task that has another calibration or threshold."""
        return self.with_fields(task=task)

    def decided(self, decide: str | None, positive: object) -> Self:
        """The same networks, with another decision threshold or another positive class."""
        if decide is None and positive is None:
            return self
        positive_name = None if positive is None else as_text(positive)
        return self.with_task(with_decision(self.task, positive_name, decide))

    @cached_property
    def batch_invariant(self) -> Self:
        """A slower copy, whose answer for a row does not show which others were in its batch."""
        copy = replace(self)
        vars(copy)["ensemble"] = Ensemble(self.members, is_batch_invariant=True)
        return copy

    # From inputs to answers.

    def predict(
        self,
        inputs: object,
        asked: AnswerOptions = _USUAL_ANSWERS,
        *,
        views: int | None = None,
        explains: bool = False,
        background: Encoded | None = None,
    ) -> Prediction:
        """The columns that `densefit predict` writes for these inputs, and any notices.

        A model of images takes a list of strings for the paths of pictures, and opens them. So a
        server must decode its clients' pictures itself, and never pass their strings on.
        """
        explained = None
        if explains:
            inputs = explained = self.schema.take(inputs)
        rows, notices = self.encode(inputs)
        return Prediction(self.answers(rows, asked, views, explained, background), notices)

    def encode(self, inputs: object) -> tuple[Encoded, list[str]]:
        """Read inputs as training read its own, and return them with any notices."""
        notes = Notes()
        rows = self.schema.encode(inputs, notes)
        outside = self.outside_count()
        outside.add(rows)
        return rows, outside.added_to([note.text for note in notes if note.is_notice])

    def outputs(
        self,
        rows: Encoded,
        chosen: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """The members' mean outputs, in float64, for the rows at the indices `chosen`, or for all.

        `views` limits how many versions of each image test-time augmentation averages over.
        """
        if chosen is None:
            chosen = np.arange(len(rows))
        used_views = self._first_views(views)
        outputs = self.ensemble.outputs(rows, chosen, used_views, threads)
        # The task reads two things from the rows themselves: an exposure, and what is new.
        task = self.task
        outputs = with_exposures(task, outputs, rows, chosen)
        return with_new_value_confidence(task, outputs, has_new_value(task, rows, chosen))

    def novelty(self, rows: Encoded, chosen: np.ndarray | None = None) -> Novelty:
        """What widens the prediction intervals of the rows at the indices `chosen`, or of all."""
        if chosen is None:
            chosen = np.arange(len(rows))
        is_new = has_new_value(self.task, rows, chosen)[:, None]
        if self.training_range is None or self.training_range.extrapolation is None:
            return Novelty(is_new)
        return Novelty(is_new, self.training_range.widening(rows)[chosen])

    def intervals(self, rows: Encoded, outputs: np.ndarray, coverage: float) -> np.ndarray:
        """The lower and upper ends of these rows' prediction intervals, along the last axis."""
        task = as_numbers(self.task, "prediction intervals")
        return np.stack(task.interval(outputs, coverage, self.novelty(rows)), axis=-1)

    def quantiles(self, rows: Encoded, outputs: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """These rows' quantiles at these levels, along the last axis."""
        return as_numbers(self.task, "quantiles").quantiles(outputs, levels, self.novelty(rows))

    def map_outputs(
        self, convert: Callable[[np.ndarray], np.ndarray], rows: Encoded, views: int | None = None
    ) -> np.ndarray:
        """`convert(outputs)`, without ever holding all rows' outputs for thousands of classes."""
        pieces = self._pieces(rows)
        if len(pieces) <= 1:
            return convert(self.outputs(rows, views=views))
        return np.concatenate([convert(self.outputs(rows[piece], views=views)) for piece in pieces])

    def answers(
        self,
        rows: Encoded,
        asked: AnswerOptions,
        views: int | None = None,
        explained: Inputs | None = None,
        background: Encoded | None = None,
    ) -> Answers:
        """The columns of predictions for encoded rows.

        To add Shapley values, give as `explained` the inputs that the rows were encoded from.
        They are measured against any `background` rows.
        """
        if asked.quantiles and not has_prediction_intervals(self.task):
            # This raises the error that says why the model has none.
            as_numbers(self.task, "quantiles").quantiles(np.empty(0), asked.quantiles)
        outputs = self.outputs(rows, views=views)
        columns, groups = self.task.answers(outputs, asked, self.novelty(rows))
        columns = dict(columns)
        if self.schema.column_names:
            columns[COLUMN_NAME] = self._columns_outside(rows)
        if asked.embeds:
            embeddings = self.embed(rows, views).astype(np.float64)
            for number, values in enumerate(embeddings.T, start=1):
                columns[f"embedding_{number}"] = values
        if explained is None:
            return Answers(columns, groups)
        effects = explain(self, rows, explained, reference_group=background).as_answers()
        return Answers(columns | effects.columns, {**groups, **effects.groups})

    def embed(self, rows: Encoded, views: int | None = None) -> np.ndarray:
        """The learnt representation of each encoded row."""
        return embed(self.members, rows, self._first_views(views))

    # Measuring the model, and the rows that it is given.

    def labelled(self, raw_rows: RawRows, notes: Notes) -> Rows:
        """Read inputs and their labels, and keep the rows that have both a label and a weight."""
        given = self.schema.given_labels(raw_rows.labels)
        labels = encode_held_out(self.task, given, raw_rows.dialect, "the data", notes)
        encoded, notices = self.encode(raw_rows.inputs)
        notes.warn(*notices)
        return Rows.of(encoded, raw_rows, labels)

    def evaluate(
        self, rows: Rows, *, views: int | None = None, threads: int | None = None
    ) -> Evaluation:
        """Measure the answers for these rows against their labels."""
        outputs = self.outputs(rows.encoded, rows.index, views=views, threads=threads)
        return rows.evaluate(self.task, outputs, self.novelty(rows.encoded, rows.index))

    def outside_count(self) -> OutsideCount:
        """A new counter of the rows that lie outside the training data, for one file or batch."""
        return OutsideCount(self.schema, self.training_range)

    def drift_count(self) -> DriftCount | None:
        """A new counter of how rows differ from training's, if the model has the histograms."""
        if self.reference is None:
            return None
        horizons = self.training_range.horizons if self.training_range else {}
        return DriftCount(self.schema, self.task, self.reference, horizons.keys())

    def drift(self, batches: Iterable[Encoded]) -> Drift:
        """Compare the rows of all these batches, and their predictions, with training's."""
        count = self.drift_count()
        if count is None:
            raise DensefitError(
                "this model has no histograms of its training data: it is from an earlier release "
                "or partial_fit, or max_size left no room; train it again, or update it"
            )
        outside = self.outside_count()
        for rows in batches:
            count.add(rows)
            outside.add(rows)
            for piece in self._pieces(rows):
                count.add_outputs(self.outputs(rows[piece]))
        if not count.rows:
            raise DensefitError("the data has no rows")
        return count.result(outside.result())

    def _columns_outside(self, rows: Encoded) -> np.ndarray:
        """For each row, the names of its columns that lie outside the training data."""
        if self.training_range is None:
            return np.full(len(rows), "", object)
        return self.training_range.flagged(rows).names_by_row(self.schema.column_names)

    def _first_views(self, most: int | None) -> tuple[View, ...]:
        if most is not None and most < 1:
            raise DensefitError("views must be at least 1")
        return self.views[:most]

    def _pieces(self, rows: Encoded) -> list[slice]:
        return slices(len(rows), max(1, _OUTPUTS_AT_ONCE // self.task.width))
