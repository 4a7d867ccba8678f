"""A trained model: raw input in, answers out."""

import copy
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from msgspec.structs import replace
from narwhals.stable.v2.typing import IntoDataFrame
from numpy.typing import DTypeLike

from densefit.data.frames import frame_like
from densefit.data.options import Dialect, ReadOptions
from densefit.data.raw_dataset import Inputs
from densefit.data.sources import NO_OPTIONS, load_dataset
from densefit.data.spelling import as_text
from densefit.data.streams import whole_file
from densefit.features.tables.joint import Joint
from densefit.features.tables.words import Rows, numbers_of
from densefit.model.conventions import FittedEstimator
from densefit.model.history import HistoryEntry, read_history
from densefit.model.record import ModelRecord, load_record, save_record
from densefit.model.scorer import Scorer
from densefit.model.shapley import Explanation, explain
from densefit.model.training_range import COLUMN_NAME, OutsideCount, TrainingRange
from densefit.net import ActivationFunction, Block, Network
from densefit.support.archive import Content
from densefit.support.arrays import slices, take_rows
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.notices import Notes, notify
from densefit.support.thread_pool import open_thread_pool
from densefit.targets.choice import AnyTarget
from densefit.targets.evaluation import Evaluation
from densefit.targets.target import DEFAULT_COVERAGE, Answers, Asked

MODEL_FILE, HISTORY_FILE, METRICS_FILE = "model.safetensors", "history.csv", "metrics.json"
_SCORES_AT_ONCE = 1_000_000
_ROWS_WORTH_FOLDING = 2000


class Model(FittedEstimator):
    def __init__(self, record: ModelRecord) -> None:
        self.record = record
        self.networks = [Network(member.network) for member in record.members]
        # Training and a run folder fill these in. With folds, the history is the first one's.
        self.history: list[HistoryEntry] = []
        self.metrics: Content = {}

    @property
    def network(self) -> Network:
        """The only network, or with folds the first."""
        return self.networks[0]

    @property
    def task(self) -> str:
        return self.record.target.task

    @property
    def classes(self) -> np.ndarray:
        """The classes or labels, in the order of `predict_proba`'s columns."""
        return self.record.target.classes()

    def predict(
        self,
        inputs: object,
        *,
        views: int | None = None,
        positive: object = None,
        decide: str | None = None,
    ) -> np.ndarray:
        """Return an answer for each input, in the form that training got its labels in."""
        target = self._decided(decide, positive)
        return self._in_pieces(target.predict, self.encode(inputs), views)

    def predict_frame(
        self,
        inputs: object,
        *,
        coverage: float = DEFAULT_COVERAGE,
        views: int | None = None,
        positive: object = None,
        decide: str | None = None,
    ) -> IntoDataFrame:
        """Return the columns that `densefit predict` writes after its first, identifying one.

        A data frame gets a frame of its own library, and a pandas frame's index is kept. Any other
        input gets a pandas frame if pandas is installed, and otherwise an Arrow table.
        """
        model = self.decided(decide, positive)
        answers = model.answers_encoded(self.encode(inputs), Asked(coverage), views)
        return frame_like(inputs, answers.columns)

    def answers_encoded(self, rows: Rows, asked: Asked, views: int | None = None) -> Answers:
        """The columns of predictions for rows from `encode`."""
        scores = self.with_widening(self.scores(rows, views=views), rows)
        answers, names = self.record.target.answers(scores, asked), self.record.schema.column_names
        if not names:
            return answers
        known = self._training_range
        flags = (
            known.outside(rows).names_by_row(names) if known else np.full(len(scores), "", object)
        )
        return answers._replace(columns=answers.columns | {COLUMN_NAME: flags})

    def decided(self, decide: str | None = None, positive: object = None) -> Self:
        """The same networks, with another threshold or another class looked for."""
        twin = copy.copy(self)
        twin.record = replace(self.record, target=self._decided(decide, positive))
        return twin

    def predict_proba(self, inputs: object, *, views: int | None = None) -> np.ndarray:
        """Return a row of probabilities for each input. Fewer `views` are quicker."""
        logs = self.record.target.log_probabilities
        return self._in_pieces(lambda scores: np.exp(logs(scores)), self.encode(inputs), views)

    def predict_interval(
        self, inputs: object, coverage: float = DEFAULT_COVERAGE, *, views: int | None = None
    ) -> np.ndarray:
        """Return the lower and upper ends of each number's range, along the last axis."""
        rows = self.encode(inputs)
        scores = self.with_widening(self.scores(rows, views=views), rows)
        return np.stack(self.record.target.interval(scores, coverage), axis=-1)

    def explain(self, inputs: object, of: object = None) -> Explanation:
        """Each column's effect on each row's answer, or on that for the class or target `of`."""
        notes = Notes()
        taken = self.record.schema.take(self._opened(inputs, notes))
        rows = self._encode(taken, notes)
        notes.notify()
        return self.explain_encoded(rows, taken, of)

    def explain_encoded(self, rows: Rows, taken: Inputs, of: object = None) -> Explanation:
        return explain(self.record, self.scores, rows, taken, of)

    def evaluate(
        self,
        data: object,
        labels: object = None,
        *,
        views: int | None = None,
        options: ReadOptions = NO_OPTIONS,
    ) -> Evaluation:
        """Score labelled data: its test part if it has one, and otherwise all of it."""
        schema, target = self.record.schema, self.record.target
        raw = load_dataset(data, labels, options, schema.template)
        examples, notes = raw.held_out, raw.notes
        dialect = getattr(examples.inputs, "dialect", Dialect())
        encoded_labels = target.encode_held_out(examples.labels, dialect, "the data", notes)
        rows, weights = self._encode(examples.inputs, notes), examples.row_weights
        if not len(used := np.flatnonzero(encoded_labels.is_labelled & (weights > 0))):
            raise DensefitError("every labelled row has a sample weight of zero")
        notes.notify()
        groups = None if examples.groups is None else examples.groups[used]
        return self.evaluate_encoded(
            rows, used, encoded_labels.values[used], weights[used], groups, views=views
        )

    def evaluate_encoded(
        self,
        rows: Rows,
        index: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
    ) -> Evaluation:
        """Score the encoded rows at `index`. The other arrays have one entry for each of those."""
        scores = self.scores(rows, index, views=views, threads=threads)
        scores = self.with_widening(scores, rows, index)
        return self.record.target.evaluate(scores, labels, weights, groups)

    def encode(self, inputs: object) -> Rows:
        """Return the inputs as the model sees them: small images, or a number for each cell."""
        notes = Notes()
        rows = self._encode(self._opened(inputs, notes), notes)
        notes.notify()
        return rows

    def scores(
        self,
        rows: Rows,
        chosen: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
        precision: DTypeLike | None = None,
    ) -> np.ndarray:
        """The networks' mean outputs for rows from `encode`: the chosen ones, or all."""
        record = self.record
        chosen = np.arange(rows.shape[0]) if chosen is None else chosen
        if views is not None and views < 1:
            raise DensefitError("views must be at least 1")
        if precision is not None:
            networks = [network.astype(precision) for network in self.networks]
        elif len(chosen) > _ROWS_WORTH_FOLDING:
            networks = [network.folded() for network in self.networks]
        else:
            networks = self.networks
        weights = [member.weight for member in record.members]
        total = np.zeros((len(chosen), record.target.width))
        if len(chosen) == 1 and self._joint:
            features = self._joint(take_rows(numbers_of(rows), chosen))
            total += np.array(weights) @ np.concatenate(
                list(map(Network.scores, networks, features))
            )
        elif len(chosen):
            with open_thread_pool(threads) as pool:
                for member, network in zip(record.members, networks):
                    scorer = Scorer(member.features, network, record.views[:views])
                    for piece in self._pieces(len(chosen)):
                        total[piece] += member.weight * scorer.in_pieces(rows, chosen[piece], pool)
        total /= sum(weights)
        return total

    def with_widening(
        self, scores: np.ndarray, rows: Rows, chosen: np.ndarray | None = None
    ) -> np.ndarray:
        """Append to these rows' scores how much their prediction intervals must be widened."""
        known = self.record.training_range
        if not (known and known.extrapolation):
            return scores
        widening = known.extrapolation.widening(known.outside(rows))
        return np.hstack([scores, widening if chosen is None else widening[chosen]])

    def outside_count(self) -> OutsideCount:
        """A new counter of the rows that lie outside this model's training data."""
        return OutsideCount(self.record.schema, self._training_range)

    @cached_property
    def _training_range(self) -> TrainingRange | None:
        return self.record.training_range or TrainingRange.from_schema(self.record.schema)

    def _encode(self, inputs: object, notes: Notes) -> Rows:
        found, count = Notes(), self.outside_count()
        count.add(rows := self.record.schema.encode(inputs, found))
        notes.warn(*count.added_to([note.text for note in found if note.is_notice]))
        return rows

    def _pieces(self, row_count: int) -> list[slice]:
        """Runs of rows whose scores take little memory, even with thousands of classes."""
        return slices(row_count, max(1, _SCORES_AT_ONCE // self.record.target.width))

    def _in_pieces(
        self, answer: Callable[[np.ndarray], np.ndarray], rows: Rows, views: int | None
    ) -> np.ndarray:
        places = np.arange(rows.shape[0])
        pieces = self._pieces(len(places)) or [slice(0)]
        return np.concatenate([answer(self.scores(rows, places[p], views=views)) for p in pieces])

    @cached_property
    def _joint(self) -> Joint | None:
        return Joint.of([member.features for member in self.record.members])

    def save(self, path: PathLike) -> None:
        save_record(path, self.record)

    def export(self, path: PathLike) -> None:
        """Write an ONNX file, with the preprocessing inside the graph."""
        from densefit.model.export import export_onnx

        export_onnx(self.record, path)

    def onnx_terms(self, inputs: object) -> dict[str, np.ndarray]:
        """The inputs that an exported graph takes in place of each text column."""
        from densefit.model.export import term_inputs

        return term_inputs(self.record, self.encode(inputs))

    def _decided(self, decide: str | None, positive: object) -> AnyTarget:
        return self.record.target.decided(None if positive is None else as_text(positive), decide)

    def _opened(self, inputs: object, notes: Notes) -> object:
        if isinstance(inputs, str | os.PathLike):
            return whole_file(os.fspath(inputs), self.record.schema.template, notes)
        return inputs

    def __repr__(self) -> str:
        sizes = "-".join(map(str, self.network.architecture.sizes))
        return f"<densefit.Model {f'{len(self.networks)} x ' * (len(self.networks) > 1)}{sizes}>"


def load(
    path: PathLike,
    own: Sequence[Block | ActivationFunction] = (),
    *,
    encoder: PathLike | None = None,
) -> Model:
    """Open a model file, or a run folder's model with its history and metrics.

    `own` are any parts of your own that it had, and `encoder` is where its encoder is now.
    """
    record = load_record(model_file(path), own)
    if record.is_unfinished:
        notify(
            f"The model in {path} is only partly trained, because its run was interrupted; "
            "finish it with densefit train --resume and the run's folder"
        )
    schema = record.schema.with_encoder_at(os.fspath(encoder)) if encoder else record.schema
    model = Model(replace(record, schema=schema))
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            model.history = read_history(Path(path, HISTORY_FILE).read_text("utf-8-sig"))
        with suppress(FileNotFoundError, NotADirectoryError):
            model.metrics = json.loads(Path(path, METRICS_FILE).read_bytes())
    except (OSError, ValueError, IndexError) as error:
        notify(f"Cannot read the history or metrics in {path} ({error}); the model is whole")
    return model


def model_file(path: PathLike) -> Path:
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
