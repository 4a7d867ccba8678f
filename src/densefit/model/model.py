"""`Model`, the public face of a trained model, and `load`, which opens a saved one.

The work is done by the model's `Predictor`. This class adds what suits a Python user: it opens
paths, raises notices as warnings, returns data frames, and follows scikit-learn's conventions.
"""

import copy
import dataclasses
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np
from msgspec.structs import replace
from narwhals.stable.v2.typing import IntoDataFrame

import densefit
from densefit.data.frames import frame_like
from densefit.data.options import ReadOptions
from densefit.data.sources import NO_OPTIONS, load_dataset
from densefit.data.streams import whole_file
from densefit.features.encoded import Encoded
from densefit.model.drift import Drift
from densefit.model.encoded_files import EncodedFiles
from densefit.model.history import HistoryEntry, read_history
from densefit.model.predictor import Predictor
from densefit.model.record import ModelRecord, load_record, save_record
from densefit.model.shapley import Explanation
from densefit.net import ActivationFunction, Block, Network
from densefit.support.archive import Content
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.notices import Notes, notify
from densefit.targets.evaluation import Evaluation
from densefit.targets.target import DEFAULT_COVERAGE, AnswerOptions

if TYPE_CHECKING:
    from sklearn.utils import Tags

MODEL_FILE, HISTORY_FILE, METRICS_FILE = "model.safetensors", "history.csv", "metrics.json"


class Model:
    """A trained model, from `densefit.train` or `densefit.load`.

    Its methods take `inputs` in any form that training takes: a path, a data frame, an array or
    images, and also a dict for one row or a list of dicts. Anything unusual in them, such as an
    unknown category, raises a `DensefitWarning`. Several threads may predict at once.

    Three arguments recur:

    - `views` limits test-time augmentation, in which a model of images averages its scores over
      shifted and mirrored versions of each image. Fewer views are quicker.
    - `positive` names the class that is looked for, and `decide` says how to choose its threshold,
      as in "recall=0.9". Both otherwise stay as they were in training.
    """

    def __init__(self, record: ModelRecord) -> None:
        self.predictor = Predictor.prepare(record)
        # Training and a run folder fill these in. With folds, the history is the first fold's.
        self.history: list[HistoryEntry] = []
        self.metrics: Content = {}

    @property
    def record(self) -> ModelRecord:
        """All that the model's file holds."""
        return self.predictor.record

    @record.setter
    def record(self, record: ModelRecord) -> None:
        self.predictor = Predictor.prepare(record)

    @property
    def networks(self) -> list[Network]:
        """The ensemble's networks. Changing their parameters in place changes the answers."""
        return [scorer.network for scorer in self.predictor.ensemble.scorers]

    @property
    def network(self) -> Network:
        """The only network, or the first of an ensemble."""
        return self.networks[0]

    @property
    def task(self) -> str:
        """One of "classification", "regression" and "multilabel"."""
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
        """Return an answer for each input, in the form in which training got its labels."""
        target = self.predictor.decided(decide, positive).record.target
        return self.predictor.map_scores(target.predict, self._encoded(inputs), views)

    def predict_proba(self, inputs: object, *, views: int | None = None) -> np.ndarray:
        """Return a row of probabilities for each input, with a column for each of `classes`."""
        logs, rows = self.record.target.log_probabilities, self._encoded(inputs)
        return self.predictor.map_scores(lambda scores: np.exp(logs(scores)), rows, views)

    def predict_interval(
        self, inputs: object, coverage: float = DEFAULT_COVERAGE, *, views: int | None = None
    ) -> np.ndarray:
        """Return the lower and upper ends of each prediction interval, along the last axis.

        `coverage` is the share of true values that the intervals should contain.
        """
        scores = self.predictor.scores(self._encoded(inputs), views=views)
        return np.stack(self.record.target.interval(scores, coverage), axis=-1)

    def predict_quantiles(
        self, inputs: object, levels: Sequence[float], *, views: int | None = None
    ) -> np.ndarray:
        """Return the quantiles at these levels, such as 0.1 and 0.9, along the last axis.

        They are calibrated on the held-out rows, and a higher level never gives a lower value.
        """
        scores = self.predictor.scores(self._encoded(inputs), views=views)
        return self.record.target.quantiles(scores, levels)

    def predict_frame(
        self,
        inputs: object,
        *,
        coverage: float = DEFAULT_COVERAGE,
        quantiles: Sequence[float] = (),
        embed: bool = False,
        views: int | None = None,
        positive: object = None,
        decide: str | None = None,
    ) -> IntoDataFrame:
        """Return the columns that `densefit predict` writes after its first, identifying one.

        A data frame gets a frame of its own library, and a pandas frame's index is kept. Any other
        input gets a pandas frame if pandas is installed, and otherwise an Arrow table.
        """
        predictor = self.predictor.decided(decide, positive)
        answers, notices = predictor.predict(
            self._opened(inputs), AnswerOptions(coverage, tuple(quantiles), embed), views=views
        )
        notify(*notices)
        return frame_like(inputs, answers.columns)

    def explain(self, inputs: object, of: object = None) -> Explanation:
        """Return each column's effect on each row's answer, as Shapley values.

        `of` names the class, label or target to explain, in place of the one that is predicted.
        """
        taken = self.record.schema.take(self._opened(inputs))
        return self.predictor.explain(self._encoded(taken), taken, of)

    def evaluate(
        self,
        data: object,
        labels: object = None,
        *,
        views: int | None = None,
        options: ReadOptions = NO_OPTIONS,
    ) -> Evaluation:
        """Measure the model on labelled data: its test part if it has one, or else all of it."""
        raw = load_dataset(data, labels, options, self.record.schema.template)
        labelled = self.predictor.labelled(raw.held_out, raw.notes)
        raw.notes.notify()
        return self.predictor.evaluate(*labelled, views=views)

    def embed(self, inputs: object, *, views: int | None = None) -> np.ndarray:
        """Return each input's learnt representation, as a row of float32.

        Inputs that the model treats alike get similar rows. They are one network's last hidden
        layer, and mean nothing beside another model's.
        """
        return self.predictor.embed(self._encoded(inputs), views)

    def drift(self, inputs: object, *, options: ReadOptions = NO_OPTIONS) -> Drift:
        """Compare inputs with the training data. The result's `drifted` names the columns."""
        if not isinstance(inputs, str | os.PathLike):
            return self.predictor.drift([self._encoded(inputs)])
        files = EncodedFiles(self.record.schema, [os.fspath(inputs)], options)
        found = self.predictor.drift(rows for _, rows in files)
        files.file_notes.warn(*files.cell_notices).notify()
        return found

    def update(self, data: object, labels: object = None, **options: object) -> "Model":
        """Return a new model that has learnt from these rows too; see `densefit.update`."""
        return densefit.update(self, data, labels, **options)  # type: ignore[arg-type]

    def decided(self, decide: str | None = None, positive: object = None) -> Self:
        """Return a model that shares these networks, with another threshold or positive class."""
        twin = copy.copy(self)
        twin.predictor = self.predictor.decided(decide, positive)
        return twin

    def encode(self, inputs: object) -> Encoded | Array:
        """Return the inputs as the model sees them: small images, or a number for each cell."""
        return self._encoded(inputs).plain()

    def scores(
        self,
        rows: Encoded | Array,
        chosen: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """Return the networks' mean outputs for rows from `encode`: those at `chosen`, or all."""
        return self.predictor.ensemble.scores(
            Encoded.of(rows), chosen, views=views, threads=threads
        )

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file, which `densefit.load` and the command open."""
        save_record(path, self.record)

    def export(self, path: PathLike) -> None:
        """Write the model with its preprocessing, as C if the path ends in .c, and else as ONNX."""
        from densefit.model.export import export_model

        export_model(self.record, path)

    def onnx_terms(self, inputs: object) -> dict[str, np.ndarray]:
        """Return the inputs that an exported graph takes in place of each text column."""
        from densefit.model.export import term_inputs

        return term_inputs(self.record, self._encoded(inputs))

    def _encoded(self, inputs: object) -> Encoded:
        rows, notices = self.predictor.encode(self._opened(inputs))
        notify(*notices)
        return rows

    def _opened(self, inputs: object) -> object:
        if isinstance(inputs, str | os.PathLike):
            inputs = whole_file(os.fspath(inputs), self.record.schema.template, notes := Notes())
            notes.notify()
        return inputs

    def __repr__(self) -> str:
        sizes = "-".join(map(str, self.network.architecture.sizes))
        return f"<densefit.Model {f'{len(self.networks)} x ' * (len(self.networks) > 1)}{sizes}>"

    # The rest is what scikit-learn's tools look for in a fitted estimator.

    @property
    def classes_(self) -> np.ndarray:
        try:
            return self.classes
        except DensefitError as error:
            raise AttributeError(error) from None

    def score(self, X: object, y: object, sample_weight: object = None) -> float:
        """Return the accuracy, R² or, for sets of labels, ROC AUC."""
        raw = load_dataset(X, y, template=self.record.schema.template)
        if sample_weight is not None:
            weights = np.array(sample_weight, np.float64, ndmin=1)
            raw = dataclasses.replace(raw, test=dataclasses.replace(raw.held_out, weights=weights))
        return self.evaluate(raw).score

    def fit(self, X: object, y: object) -> NoReturn:
        raise DensefitError(
            "this model is trained already; wrap it in scikit-learn's FrozenEstimator, or train "
            "again with DenseClassifier or DenseRegressor"
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        if hasattr(self, "classes_"):
            return Tags("classifier", TargetTags(True), classifier_tags=ClassifierTags())
        return Tags("regressor", TargetTags(True), regressor_tags=RegressorTags())


def load(
    path: PathLike,
    own: Sequence[Block | ActivationFunction] = (),
    *,
    encoder: PathLike | None = None,
) -> Model:
    """Open a model file, or a run folder's model with its history and metrics.

    A file holds no code, so `own` must give again any custom blocks and activations that the model
    was trained with. `encoder` says where its pretrained encoder is, if that has moved.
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
    """The model's file, given either that file or the run folder that holds it."""
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
