"""`Model`, the public face of a trained model.

The work is done by the model's `Predictor`. This class adds what suits a Python user: it opens
paths, raises notices as warnings, returns data frames, and follows scikit-learn's conventions.
"""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self, Unpack, overload

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame
from numpy.typing import ArrayLike

import densefit
from densefit.data.checksum import DataChecksum
from densefit.data.frames import frame_like
from densefit.data.options import ReadOptions
from densefit.data.raw_dataset import RawRows
from densefit.data.sources import NO_OPTIONS, load_dataset
from densefit.data.streams import whole_file
from densefit.features.encoded import Encoded
from densefit.features.schema_choice import AnySchema
from densefit.model.description import model_line, model_table
from densefit.model.drift import Drift
from densefit.model.encoded_files import EncodedFiles
from densefit.model.explanation import Explanation
from densefit.model.history import HistoryEntry
from densefit.model.model_file import write_model_file
from densefit.model.predictor import Predictor
from densefit.model.provenance import Provenance
from densefit.model.reference_group import reference_group
from densefit.model.settings.config import Config, size_in_bytes
from densefit.model.settings.keywords import UpdateSettings
from densefit.model.shapley import explain
from densefit.model.subgroups import Subgroups, evaluate_subgroups, load_with_column
from densefit.model.training_summary import TrainingSummary
from densefit.net import Loss, Network
from densefit.net.embeddings import Mixed
from densefit.support.archive import Content
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.notices import Notes, log, notify
from densefit.tasks.classifier import as_classifier
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.task import DEFAULT_COVERAGE, AnswerOptions
from densefit.tasks.thresholds import decision_facts

if TYPE_CHECKING:
    from sklearn.utils import Tags

MODEL_FILE = "model.safetensors"
HISTORY_FILE = "history.csv"
METRICS_FILE = "metrics.json"
OUT_OF_FOLD_FILE = "out_of_fold.csv"
_WHY_ABSENT = (
    "it comes from densefit 0.2 or earlier or from partial_fit, or max_size left no room; load its "
    "run folder, or train it again"
)


class Model:
    """A trained model, from `densefit.train` or `densefit.load`.

    Its methods take `inputs` in any form that training takes: a path, a data frame, an array or
    images, and also a dict for one row or a list of dicts. Anything unusual in them, such as an
    unknown category, raises a `DensefitWarning`. Several threads may predict at once.

    ```python
    model = densefit.load("runs/penguins")
    print(model.predict_frame("new.csv"))
    print(model.metrics["validation"]["accuracy"], model.config.hidden)
    ```

    Three arguments recur:

    - `views` limits test-time augmentation, in which a model of images averages its outputs over
      shifted and mirrored versions of each image. Fewer views are quicker.
    - `positive` names the class that is looked for, and `decide` says how to choose its threshold,
      as in "recall=0.9". Both otherwise stay as they were in training.

    Attributes:
        metrics: The scores that training measured, as a dict for each of "train", "validation" and
            "test", or None for one that was not scored. A model that was just trained, or loaded
            from a run folder, also has the rest of `metrics.json`, such as the verdict.
        history: An entry for each evaluation during training, of the first fold if there were
            folds. A run folder holds it, and a model file alone does not.
        predictor: The schema, the networks and the task, which are all that prediction needs. A
            server calls its `predict`, to get notices beside the answers and not as warnings.
    """

    def __init__(self, predictor: Predictor, config: Config | None = None) -> None:
        self.predictor = predictor
        self.history: list[HistoryEntry] = []
        self.metrics: Content = {}
        self.make_out_of_fold: Callable[[], IntoDataFrame] | None = None
        self._config = config
        self._importances: Mapping[str, float] | None = None

    @property
    def config(self) -> Config:
        """The settings of training, with those that the recipe chose filled in.

        A model file leaves out `query` and `sheet`, which say where the data is. A file from
        densefit 0.2 or earlier has no settings, so load its run folder to get them.
        """
        if self._config is None:
            raise AttributeError(f"this model has no config: {_WHY_ABSENT}")
        return self._config

    @cached_property  # Training and loading set it.
    def provenance(self) -> Provenance:
        """Where the model came from: its `version`, `model_id`, `data_hash` and `rows`."""
        return Provenance.of(self.predictor, None)

    @property
    def out_of_fold(self) -> IntoDataFrame:
        """For each row of the training data, the prediction of networks that did not train on it.

        The validation scores come from these. The frame has a row for each input row, in the same
        order and with any pandas index. Its columns are `fold`, and then the answer with its
        probabilities or its interval. A row that was never held out has missing values, and a row
        that several folds held out has the prediction of the first.

        Each fold has its own calibration, so ROC AUC over all these rows is often a little below
        the reported one, which ranks them on a common scale. With `metric="roc_auc"`, the folds
        share one calibration, and the two agree.
        """
        if self.make_out_of_fold is None:
            raise AttributeError(
                "this model has no out-of-fold predictions. A model has them if it was just "
                "trained and scored on held-out rows of its training data, or if it was loaded "
                f"from a run folder with an {OUT_OF_FOLD_FILE}. They describe single rows, so "
                "neither a model file nor a pickle holds them"
            )
        return self.make_out_of_fold()

    @property
    def importances(self) -> dict[str, float] | None:
        """For each column in use, how much the held-out loss rises when it is shuffled.

        This is permutation importance, with the largest first. A column that does not matter may
        get a small negative value. It is None where `feature_importances_` is absent.
        """
        return dict(self._importances) if self._importances else None

    @importances.setter
    def importances(self, importances: Mapping[str, float] | None) -> None:
        self._importances = importances

    @property
    def record(self) -> Predictor:
        """The `schema`, the `members` and the `target`, which the `predictor` holds."""
        return self.predictor

    @property
    def schema(self) -> AnySchema:
        """What each input column is, and how its cells become numbers."""
        return self.predictor.schema

    @property
    def networks(self) -> list[Network]:
        """The ensemble's networks. Changing their parameters in place changes the answers."""
        return [member.editable_network for member in self.predictor.members]

    @property
    def network(self) -> Network:
        """The only network, or the first of an ensemble. `network_inputs` gives what it takes."""
        return self.predictor.members[0].editable_network

    @property
    def task(self) -> str:
        """One of "classification", "regression" and "multilabel"."""
        return self.predictor.task.kind

    @property
    def classes(self) -> np.ndarray:
        """The classes or labels, in the order of `predict_proba`'s columns."""
        return as_classifier(self.predictor.task, "classes").classes()

    def predict(
        self,
        inputs: object,
        *,
        views: int | None = None,
        positive: object = None,
        decide: str | None = None,
    ) -> np.ndarray:
        """Return an answer for each input, in the form in which training got its labels."""
        predictor = self.predictor.decided(decide, positive)
        return self.predictor.map_outputs(predictor.task.predict, self._encoded(inputs), views)

    def predict_proba(self, inputs: object, *, views: int | None = None) -> np.ndarray:
        """Return a row of probabilities for each input, with a column for each of `classes`."""
        task = as_classifier(self.predictor.task)

        def probabilities(outputs: np.ndarray) -> np.ndarray:
            return np.exp(task.log_probabilities(outputs))

        return self.predictor.map_outputs(probabilities, self._encoded(inputs), views)

    def predict_interval(
        self, inputs: object, coverage: float = DEFAULT_COVERAGE, *, views: int | None = None
    ) -> np.ndarray:
        """Return the lower and upper ends of each prediction interval, along the last axis.

        `coverage` is the share of true values that the intervals should contain.
        """
        rows = self._encoded(inputs)
        return self.predictor.intervals(rows, self.predictor.outputs(rows, views=views), coverage)

    def predict_quantiles(
        self, inputs: object, levels: Sequence[float], *, views: int | None = None
    ) -> np.ndarray:
        """Return the quantiles at these levels, such as 0.1 and 0.9, along the last axis.

        They are calibrated on the held-out rows, and a higher level never gives a lower value.
        """
        rows = self._encoded(inputs)
        return self.predictor.quantiles(rows, self.predictor.outputs(rows, views=views), levels)

    def predict_frame(
        self,
        inputs: object,
        *,
        coverage: float = DEFAULT_COVERAGE,
        quantiles: Sequence[float] = (),
        embed: bool = False,
        explain: bool = False,
        background: object = None,
        views: int | None = None,
        positive: object = None,
        decide: str | None = None,
    ) -> IntoDataFrame:
        """Return the columns that `densefit predict` writes after its first, identifying one.

        Those are the answer, its probabilities or its prediction interval, and `outside_training`.

        Args:
            inputs: The rows or images to answer for.
            coverage: The share of true values that the prediction intervals should contain.
            quantiles: Levels such as 0.1 and 0.9, each of which adds a column to a regression.
            embed: Whether to add each input's learnt representation.
            explain: Whether to add each row's three leading reasons and all its Shapley values.
            background: The reference group of those values, as in `explain`.
            views: The most versions of an image to average over.
            positive: Another class to look for.
            decide: Another way to choose the threshold, such as "recall=0.9".

        Returns:
            For a data frame, a frame of the same library, with a pandas frame's index kept. For any
                other input, a pandas frame if pandas is installed, and otherwise an Arrow table.
        """
        if background is not None and not explain:
            raise DensefitError("background is the reference group of explain=True; give both")
        predictor = self.predictor.decided(decide, positive)
        answers, notices = predictor.predict(
            self._opened(inputs),
            AnswerOptions(coverage, tuple(quantiles), embed),
            views=views,
            explains=explain,
            background=self._reference_group(background),
        )
        notify(*notices)
        return frame_like(inputs, answers.columns)

    def explain(
        self, inputs: object, of: object = None, *, background: object = None
    ) -> Explanation:
        """Return each column's effect on each row's answer, as Shapley values.

        ```python
        found = model.explain(customers)
        print(found.reasons[:, 0], found.to_frame())
        ```

        Args:
            inputs: The rows to explain. A model of images has no explanations.
            of: The class, label or target to explain. By default that is the positive one of two
                classes, the predicted one of more, the likeliest label, or the first target.
            background: Rows to measure the effects against, such as the customers who stayed, in
                place of typical training rows. If there are over 100, 100 stand for them all.

        Returns:
            The effects, which for each row add up to its answer less the baseline.
        """
        taken = self.schema.take(self._opened(inputs))
        group = self._reference_group(background)
        return explain(self.predictor, self._encoded(taken), taken, of, group)

    @overload
    def evaluate(
        self,
        data: object,
        labels: object = None,
        *,
        by: None = None,
        views: int | None = None,
        options: ReadOptions = NO_OPTIONS,
    ) -> Evaluation: ...

    @overload
    def evaluate(
        self,
        data: object,
        labels: object = None,
        *,
        by: ArrayLike,
        views: int | None = None,
        options: ReadOptions = NO_OPTIONS,
    ) -> Subgroups: ...

    def evaluate(
        self,
        data: object,
        labels: object = None,
        *,
        by: ArrayLike | None = None,
        views: int | None = None,
        options: ReadOptions = NO_OPTIONS,
    ) -> Evaluation | Subgroups:
        """Measure the model on labelled data.

        Args:
            data: Anything that `densefit.train` takes. If it has a test part, only that is used.
            labels: The labels, if `data` does not hold them.
            by: A column, which need not be an input, or a value for each row. The rows of each
                value are then scored apart.
            views: The most versions of an image to average over.
            options: How to read a file, such as `densefit.Config(delimiter=";")`.

        Returns:
            The task's metrics, such as `accuracy` or `rmse`, with confidence intervals. With `by`,
                a dict from each value to its own evaluation.
        """
        if by is None:
            raw = load_dataset(data, labels, options, self.schema.template)
        else:
            raw, column = load_with_column(data, labels, by, options, self.schema.template)
        rows = self.predictor.labelled(raw.held_out, raw.notes)
        raw.notes.notify()
        if self._was_trained_on(raw.held_out, rows.index):
            log.info("These are the model's own training rows, so the scores flatter it")
        if by is None:
            return self.predictor.evaluate(rows, views=views)
        return evaluate_subgroups(self.predictor, rows, column, views)

    def _was_trained_on(self, raw_rows: RawRows, used: np.ndarray) -> bool:
        """Whether the `used` rows are exactly those of training, in any order."""
        if len(used) != self.provenance.rows:
            return False
        if raw_rows.table and self._config and self._config.fold_column:
            fold_column = raw_rows.table.find(self._config.fold_column)
            raw_rows = replace(raw_rows, inputs=raw_rows.table.without([fold_column]))
        return DataChecksum.of(raw_rows, used).hash == self.provenance.data_hash

    def embed(self, inputs: object, *, views: int | None = None) -> np.ndarray:
        """Return each input's learnt representation, as a row of float32.

        Inputs that the model treats alike get similar rows. They are one network's last hidden
        layer, and mean nothing beside another model's.
        """
        return self.predictor.embed(self._encoded(inputs), views)

    def drift(self, inputs: object, *, options: ReadOptions = NO_OPTIONS) -> Drift:
        """Compare new rows with the histograms that the model keeps of its training data.

        Args:
            inputs: The new rows, which need no labels.
            options: How to read a file, such as `densefit.Config(delimiter=";")`.

        Returns:
            How each column and the predictions have changed. `drifted` names the columns.
        """
        if not isinstance(inputs, str | os.PathLike):
            return self.predictor.drift([self._encoded(inputs)])
        files = EncodedFiles(self.schema, [os.fspath(inputs)], options)
        found = self.predictor.drift(rows for _, rows in files)
        files.file_notes.warn(*files.cell_notices).notify()
        return found

    def update(
        self,
        data: object,
        labels: object = None,
        *,
        out: PathLike | bool | None = None,
        overwrite: bool = False,
        loss: Loss | None = None,
        progress: bool = True,
        **settings: Unpack[UpdateSettings],
    ) -> "densefit.UpdatedModel":
        """Return a new model that has learnt from these rows too; see `densefit.update`."""
        return densefit.update(
            self,
            data,
            labels,
            out=out,
            overwrite=overwrite,
            loss=loss,
            progress=progress,
            **settings,
        )

    def decided(self, decide: str | None = None, positive: object = None) -> Self:
        """Return a model that shares these networks, with another threshold or positive class.

        Its `config`, `metrics` and `out_of_fold` still describe the training, and so the earlier
        threshold. It gives other answers, so it has a `model_id` of its own.
        """
        twin = copy.copy(self)
        twin.make_out_of_fold = self.make_out_of_fold  # A copy leaves it out, as a pickle does.
        twin.predictor = self.predictor.decided(decide, positive)
        if twin.predictor is not self.predictor:
            twin.provenance = self.provenance.changed_by(decide, positive)
        return twin

    def encode(self, inputs: object) -> Encoded | Array:
        """Return the inputs as the model reads them: small images, or a number for each cell.

        `scores` takes these rows. A network does not, since its own features come in between: use
        `network_inputs` for that.
        """
        return self._encoded(inputs).plain()

    def network_inputs(self, inputs: object, network: int = 0) -> Array | Mixed:
        """Return what `networks[network]` takes: its own features, such as scaled numbers.

        This is a float32 matrix or, for a network with embeddings of text or of large categories,
        an object with a `dense` and a `sparse` matrix.

        ```python
        scores, backward = model.network.forward(model.network_inputs(X))
        ```
        """
        return self.predictor.members[network].features(self._encoded(inputs))

    def scores(
        self,
        rows: Encoded | Array,
        chosen: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """Return the networks' mean outputs for rows from `encode`: those at `chosen`, or all."""
        return self.predictor.outputs(Encoded.of(rows), chosen, views=views, threads=threads)

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file, which `densefit.load` and the command open.

        The file includes `config`, `provenance`, the scores in `metrics`, and `importances`. It
        holds no rows.
        """
        columns = self.schema.column_names if self._importances else []
        summary = TrainingSummary.of(self._config, self.metrics, self._importances, columns)
        limit = size_in_bytes(self._config.max_size if self._config else None)
        write_model_file(path, self.predictor, summary, self.provenance, limit)

    def export(self, path: PathLike) -> None:
        """Write the model with its preprocessing, as C if the path ends in .c, and else as ONNX."""
        from densefit.model.export import export_model

        export_model(self.predictor, path)

    def onnx_terms(self, inputs: object) -> dict[str, np.ndarray]:
        """Return the inputs that an exported graph takes in place of each text column."""
        from densefit.model.export import term_inputs

        return term_inputs(self.schema, self._encoded(inputs))

    def _encoded(self, inputs: object) -> Encoded:
        rows, notices = self.predictor.encode(self._opened(inputs))
        notify(*notices)
        return rows

    def _reference_group(self, background: object) -> Encoded | None:
        if background is None:
            return None
        predictor = self.predictor
        return reference_group(predictor, lambda: predictor.encode(self._opened(background)))

    def _opened(self, inputs: object) -> object:
        """The contents of the file if `inputs` is a path, and otherwise `inputs` itself."""
        if not isinstance(inputs, str | os.PathLike):
            return inputs
        notes = Notes()
        contents = whole_file(os.fspath(inputs), self.schema.template, notes)
        notes.notify()
        return contents

    def __call__(self, inputs: object) -> np.ndarray:
        """Return the probabilities, or the predicted numbers. SHAP's explainers call this."""
        return self.predict_proba(inputs) if hasattr(self, "classes_") else self.predict(inputs)

    def __repr__(self) -> str:
        return f"<densefit.Model: {model_line(self.predictor, self.metrics)}>"

    def _repr_html_(self) -> str:
        return model_table(self.predictor, self.metrics)

    # The rest is what scikit-learn's tools look for in a fitted estimator.

    @cached_property  # Unlike a property, this can be set, which SHAP does on its copy of a model.
    def feature_names_in_(self) -> np.ndarray:
        """The names of a table's input columns, including any that the model does not use."""
        if not self.schema.columns:
            raise AttributeError("this model was not trained on named columns")
        return np.array(self.schema.input_names, object)

    @property
    def n_features_in_(self) -> int:
        """The number of input columns of a table or a matrix."""
        if not self.schema.input_count:
            raise AttributeError("this model was not trained on columns")
        return self.schema.input_count

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the `importances`, in the order of `feature_names_in_`.

        The shares add up to 1, unless no column matters. A column that is not used gets 0. Images,
        models of over 1,000 columns and files from densefit 0.2 or earlier have none.
        """
        schema = self.schema
        if not schema.is_explainable:
            raise AttributeError("a model of images, or of over 1,000 columns, has no importances")
        if not self._importances:
            raise AttributeError(f"this model has no importances: {_WHY_ABSENT}")
        rises = [self._importances[name] for name in schema.column_names]
        totals = np.bincount(schema.input_places, rises, schema.input_count).clip(0)
        return totals / totals.sum() if totals.any() else totals

    @property
    def classes_(self) -> np.ndarray:
        """scikit-learn's name for `classes`."""
        try:
            return self.classes
        except DensefitError as error:
            raise AttributeError(error) from None

    def score(self, X: object, y: object, sample_weight: object = None) -> float:
        """Return the accuracy, R² or, for sets of labels, ROC AUC."""
        raw = load_dataset(X, y, template=self.schema.template)
        if sample_weight is not None:
            weights = np.array(sample_weight, np.float64, ndmin=1)
            raw = dataclasses.replace(raw, test=dataclasses.replace(raw.held_out, weights=weights))
        return self.evaluate(raw).score

    def fit(self, X: object, y: object) -> NoReturn:
        """Raise an error, since a model is trained already. scikit-learn needs this to exist."""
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


def metrics_from(predictor: Predictor, scores: Mapping[str, object]) -> Content:
    """A model's `metrics` as far as its file holds them, given the scores of each part."""
    task = predictor.task
    return {"task": task.kind, **scores, **decision_facts(task)}


def find_model_file(path: PathLike) -> Path:
    """The model's file, given either that file or the run folder that holds it."""
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
