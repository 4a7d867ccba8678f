"""The predictor: all that is needed to answer with a model, prepared once.

Inputs become answers in three steps. The schema encodes them, the ensemble scores the encoded rows,
and the target turns the scores into classes, probabilities, numbers or prediction intervals.
`Model`, the scikit-learn estimators and the `predict` command all go through this class.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from densefit.data.raw_dataset import Examples, Inputs
from densefit.data.spelling import as_text
from densefit.features.encoded import Encoded
from densefit.model.drift import Drift, DriftCount
from densefit.model.embedding import embed
from densefit.model.ensemble_scoring import Ensemble
from densefit.model.explanation import Explanation
from densefit.model.record import ModelRecord
from densefit.model.shapley import explain
from densefit.model.training_range import COLUMN_NAME, OutsideCount, TrainingRange
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.task import AnswerOptions, Answers

_SCORES_AT_ONCE = 1_000_000
_SCORE_BITS = 24  # As many as a float32 has.


class Prediction(NamedTuple):
    answers: Answers
    notices: list[str]  # What was unusual about the inputs, such as an unknown category.


class Labelled(NamedTuple):
    """Encoded rows, the indices of those that can be scored, and what is known about those."""

    rows: Encoded
    chosen: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Predictor:
    """Answers for one model. It never changes, so threads and forked processes may share it.

    It raises no warnings: what the user should be told about the inputs is returned, so that a
    server can send each client the notices about that client's own rows.
    """

    record: ModelRecord
    ensemble: Ensemble
    training_range: TrainingRange | None

    @classmethod
    def prepare(cls, record: ModelRecord) -> Self:
        training_range = record.training_range or TrainingRange.from_schema(record.schema)
        return cls(record, Ensemble(record.members, record.views, record.target), training_range)

    @property
    def known_range(self) -> TrainingRange | None:
        return self.training_range

    def decided(self, decide: str | None, positive: object) -> Self:
        """The same networks, with another decision threshold or another positive class."""
        target = self.record.target.decided(None if positive is None else as_text(positive), decide)
        return replace(self, record=msgspec.structs.replace(self.record, target=target))

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy whose networks compute in another precision."""
        return replace(self, ensemble=self.ensemble.astype(dtype))

    def batch_invariant(self) -> "Predictor":
        """A copy whose answer for a row does not show which other rows were in its batch."""
        return _BatchInvariant(self.record, self.ensemble, self.training_range).astype(np.float64)

    def predict(
        self,
        inputs: object,
        asked: AnswerOptions = AnswerOptions(),  # noqa: B008
        *,
        views: int | None = None,
        explains: bool = False,
    ) -> Prediction:
        """The columns that `densefit predict` writes for these inputs, and any notices."""
        explained = self.record.schema.take(inputs) if explains else None
        rows, notices = self.encode(inputs if explained is None else explained)
        return Prediction(self.answers(rows, asked, views, explained), notices)

    def encode(self, inputs: object) -> tuple[Encoded, list[str]]:
        """Read inputs as training read its own, and return them with any notices."""
        notes, outside = Notes(), self.outside_count()
        outside.add(rows := self.record.schema.encode(inputs, notes))
        return rows, outside.added_to([note.text for note in notes if note.is_notice])

    def labelled(self, examples: Examples, notes: Notes) -> Labelled:
        """Read inputs and their labels, for `evaluate`."""
        given = self.record.schema.given_labels(examples.labels)
        encoded = self.record.target.encode_held_out(given, examples.dialect, "the data", notes)
        (rows, notices), weights = self.encode(examples.inputs), examples.row_weights
        if not len(used := np.flatnonzero(encoded.is_labelled & (weights > 0))):
            raise DensefitError("every labelled row has a sample weight of zero")
        notes.warn(*notices)
        groups = None if examples.groups is None else examples.groups[used]
        return Labelled(rows, used, encoded.values[used], weights[used], groups)

    def drift_count(self) -> DriftCount | None:
        """A new counter of how rows differ from training's, if the model has the histograms."""
        schema, target, reference = self.record.schema, self.record.target, self.record.reference
        if not reference:
            return None
        horizons = self.training_range.horizons if self.training_range else {}
        return DriftCount(schema, target, reference, horizons.keys())

    def drift(self, batches: Iterable[Encoded]) -> Drift:
        """Compare the rows of all these batches, and their predictions, with training's."""
        if not (count := self.drift_count()):
            raise DensefitError(
                "this model has no histograms of its training data: it is from an earlier release "
                "or partial_fit, or max_size left no room; train it again, or update it"
            )
        for rows in batches:
            count.add(rows)
            for piece in self._pieces(rows):
                count.add_scores(self.ensemble.scores(rows[piece]))
        if not count.rows:
            raise DensefitError("the data has no rows")
        return count.result()

    def outside_count(self) -> OutsideCount:
        """A new counter of the rows that lie outside the training data, for one file or batch."""
        return OutsideCount(self.record.schema, self.training_range)

    def scores(
        self,
        rows: Encoded,
        chosen: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """What the target needs to answer for the rows at the indices `chosen`, or for all rows.

        These are the ensemble's scores. For a model with prediction intervals, a further column for
        each target says how much to widen the interval of a row outside the training data.
        """
        scores = self.ensemble.scores(rows, chosen, views=views, threads=threads)
        known = self.training_range
        if not (known and known.extrapolation):
            return scores
        widening = known.widening(rows)
        return np.hstack([scores, widening if chosen is None else widening[chosen]])

    def map_scores(
        self, convert: Callable[[np.ndarray], np.ndarray], rows: Encoded, views: int | None = None
    ) -> np.ndarray:
        """`convert(scores)`, without ever holding all rows' scores for thousands of classes."""
        pieces = self._pieces(rows)
        parts = [rows[piece] for piece in pieces] if len(pieces) > 1 else [rows]
        return np.concatenate([convert(self.ensemble.scores(part, views=views)) for part in parts])

    def answers(
        self,
        rows: Encoded,
        asked: AnswerOptions,
        views: int | None = None,
        explained: Inputs | None = None,
    ) -> Answers:
        """The columns of predictions for encoded rows.

        To add Shapley values, give as `explained` the inputs that the rows were encoded from.
        """
        if asked.quantiles and not self.record.target.has_intervals:
            self.record.target.quantiles(np.empty(0), asked.quantiles)  # This says why it has none.
        columns, groups = self.record.target.answers(self.scores(rows, views=views), asked)
        if names := self.record.schema.column_names:
            known = self.training_range
            flags = known.flagged(rows).names_by_row(names) if known else [""] * len(rows)
            columns = columns | {COLUMN_NAME: np.asarray(flags, object)}
        if asked.embeds:
            vectors = self.embed(rows, views).T.astype(np.float64)
            columns = columns | {f"embedding_{n}": each for n, each in enumerate(vectors, start=1)}
        if explained is None:
            return Answers(columns, groups)
        effects = self.explain(rows, explained).as_answers()
        return Answers(columns | effects.columns, {**groups, **effects.groups})

    def embed(self, rows: Encoded, views: int | None = None) -> np.ndarray:
        """The learnt representation of each encoded row."""
        return embed(self.ensemble, rows, views)

    def explain(self, rows: Encoded, inputs: Inputs, of: object = None) -> Explanation:
        """Shapley values for encoded rows. `inputs` has the same rows' cells as they were given."""
        return explain(self.record, self.ensemble, rows, inputs, of)

    def evaluate(
        self,
        rows: Encoded,
        chosen: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
    ) -> Evaluation:
        """Measure the answers for the rows at `chosen`. The other arrays have an entry for each."""
        scores = self.scores(rows, chosen, views=views, threads=threads)
        return self.record.target.evaluate(scores, labels, weights, groups)

    def _pieces(self, rows: Encoded) -> list[slice]:
        return slices(len(rows), max(1, _SCORES_AT_ONCE // self.record.target.width))


class _BatchInvariant(Predictor):
    """BLAS adds in an order that depends on the size of the batch, which in float32 changes the
    seventh digit. So the networks run in float64, and the digits that can differ are rounded away.
    """

    def scores(
        self,
        rows: Encoded,
        chosen: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        fractions, exponents = np.frexp(super().scores(rows, chosen, views=views, threads=threads))
        return np.ldexp(np.ldexp(fractions, _SCORE_BITS).round(), exponents - _SCORE_BITS)
