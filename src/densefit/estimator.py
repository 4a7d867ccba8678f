"""`DenseClassifier` and `DenseRegressor`: thin adapters to scikit-learn's conventions."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, Unpack

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from densefit.data.checksum import DataChecksum
from densefit.data.frames import is_frame
from densefit.data.images.folder import picture_paths
from densefit.data.raw_dataset import RawDataset
from densefit.features.encoded import Encoded
from densefit.model.model import Model
from densefit.model.provenance import Provenance
from densefit.model.settings.config import SETTINGS, Config, fill, find_setting, make_config
from densefit.model.settings.keywords import Settings
from densefit.net import Block
from densefit.net.losses import OutputName
from densefit.runs.train import fit
from densefit.runs.user_data import UserData
from densefit.support.errors import DensefitError
from densefit.tasks.choice import AnyTask, task_among_labels
from densefit.tasks.classes import Classes
from densefit.tasks.classifier import as_classifier
from densefit.tasks.label_sets import LabelSets
from densefit.tasks.task import DEFAULT_COVERAGE
from densefit.training.hooks import Augment, Callback, CustomComponents
from densefit.training.recipes import with_compiled_engine
from densefit.training.splits.prepare import prepare
from densefit.training.updates.incremental import IncrementalModel

# These settings say how to read a file, and an estimator's data is in memory.
_FOR_FILES = (
    "header",
    "header_row",
    "all_rows",
    "query",
    "delimiter",
    "encoding",
    "sheet",
    "skip_damaged",
    "target",
    "label_separator",
)
_LEFT_OUT = (*_FOR_FILES, "checkpoint_every", "data_hash", "seed")
_PARAMETERS = [name for name in SETTINGS if name not in _LEFT_OUT]
_PARAMETERS += ["augment", "callbacks", "blocks"]
_FOR_TRAINING = ("random_state", "cluster")

if TYPE_CHECKING:

    class _Settings:
        """Editors see the settings as keywords. Their attributes are made at run time."""

        cluster: str | None
        cv: object
        output: OutputName | None
        threads: int | None
        random_state: int | np.random.RandomState | None

        def __init__(
            self,
            *,
            random_state: int | np.random.RandomState | None = None,
            cluster: str | None = None,
            cv: object = None,
            augment: Augment | None = None,
            callbacks: Sequence[Callback] | None = None,
            blocks: Sequence[Block] | None = None,
            **settings: Unpack[Settings],
        ) -> None: ...

else:
    # scikit-learn wants an argument for each setting, and Config is where those are declared.
    _Settings = dataclasses.make_dataclass(
        "_Settings",
        [(name, object, None) for name in (*_PARAMETERS, *_FOR_TRAINING)],
        kw_only=True,
        eq=False,
        repr=False,
    )


class _DenseEstimator(_Settings, BaseEstimator):
    _label_type: np.dtype

    if not TYPE_CHECKING:

        @functools.wraps(_Settings.__init__)
        def __init__(self, **arguments: object) -> None:
            _refuse_foreign(arguments, self._get_param_names())
            super().__init__(**arguments)

    def set_params(self, **arguments: object) -> Self:
        """Change some settings, and return this estimator."""
        _refuse_foreign(arguments, self._get_param_names())
        return super().set_params(**arguments)

    def fit(
        self,
        X: object,
        y: object,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: object = None,
        y_val: object = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train a new model.

        Args:
            X: A matrix, a sparse matrix, a data frame, images, or the paths of pictures.
            y: What to predict for each row.
            sample_weight: A weight for each row. A row of weight k counts as k rows.
            X_val: Inputs to validate on, in place of rows held out from `X`.
            y_val: Their labels.
            groups: A value for each row. Rows that share one stay on one side of every split. A
                splitter in `cv` gets them.

        Returns:
            This estimator.
        """
        if (X_val is None) != (y_val is None):
            raise DensefitError("give X_val and y_val together")
        config, custom = self._config()
        inputs, labels = self._validated(X, y, reset=True)
        user_data = UserData(inputs, labels, sample_weight=sample_weight, groups=groups, cv=self.cv)
        raw = user_data.read(config, may_sample=True)
        config = custom.applied_to(self._with_task(config, raw))
        validation_data = None
        if X_val is not None:
            validation_data = self._validated(X_val, y_val, reset=False)
        dataset = prepare(raw, config, validation_data, for_estimator=True)
        dataset.notes.notify()
        # An estimator is often fitted many times, so compiling pays even for a small table.
        trained = fit(dataset, with_compiled_engine(config), custom, cluster=self.cluster)
        trained.predictor = trained.predictor.decided(config.decide, None)
        trained.keep_scores({"validation": trained.validate()} if trained.validation_result else {})
        trained.keep_out_of_fold(dataset)
        self.config_ = trained.config
        self.history_ = trained.history
        trained.validation_results = ()  # They would keep the training rows alive.
        self.model_: Model = trained
        self._incremental = IncrementalModel.after_fit(
            trained.predictor, dataset.task, trained.config
        )
        return self

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the permutation importance, as on `Model`.

        Images have none, and neither has an estimator after `partial_fit`.
        """
        check_is_fitted(self, "model_")
        return self.model_.feature_importances_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        tags.target_tags.multi_output = True
        return tags

    def _with_task(self, config: Config, raw: RawDataset) -> Config:
        """The config with the task that this kind of estimator does on these labels."""
        raise NotImplementedError

    def _learn(
        self, X: object, y: object, sample_weight: ArrayLike | None, task: AnyTask | None
    ) -> Self:
        """Do one call of `partial_fit`. With no `task`, the first call infers it from `y`."""
        config, custom = self._config()
        is_first = not hasattr(self, "model_")
        inputs, labels = self._validated(X, y, reset=is_first)
        raw = UserData(inputs, labels, sample_weight=sample_weight).read(config)
        if is_first:
            if task is None:
                config = self._with_task(config, raw)
            self._incremental = IncrementalModel.start(raw, config, task, custom)
        incremental = self._incremental.learn(raw, custom)
        # This may refuse `decide`, and the estimator must then stay as it was.
        self.model_ = Model(incremental.decided(config.decide), incremental.config)
        checksum = DataChecksum.of(raw.train, raw.train.row_weights > 0)
        self.model_.provenance = Provenance.of(incremental.predictor, checksum, config.decide)
        self.config_ = incremental.config
        self._incremental = incremental
        return self

    def _encoded(self, X: object) -> Encoded:
        check_is_fitted(self, "model_")
        if self.model_.predictor.schema.columns and isinstance(X, np.ndarray):
            # Tools such as SHAP pass a frame's rows as an array, with their text and their gaps.
            inputs = validate_data(self, X, reset=False, dtype=None, ensure_all_finite=False)
        else:
            inputs = self._validated_inputs(X, reset=False)
        return Encoded.of(self.model_.encode(inputs))

    def _outputs(self, rows: Encoded) -> np.ndarray:
        """The networks' outputs.

        Rounding in float32 depends on a row's place in its batch, by more than scikit-learn's
        checks allow. So only a job that is large enough for the kernels is computed in float32.
        """
        predictor = self.model_.predictor
        if not predictor.ensemble.is_large_job(len(rows)):
            predictor = predictor.batch_invariant
        return predictor.outputs(rows, threads=self.threads)

    def _config(self) -> tuple[Config, CustomComponents]:
        custom, settings = CustomComponents.from_arguments(
            {name: getattr(self, name) for name in _PARAMETERS}
        )
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return make_config(None, seed=seed, **settings | custom.settings), custom

    def _validated_inputs(self, X: object, reset: bool) -> object:
        if picture_paths(X):
            return X
        if not is_frame(X):
            return validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=True)
        # A frame's columns are matched by name, in any order, and may hold text.
        if reset:
            return validate_data(self, X, skip_check_array=True)
        return X

    def _validated(self, X: object, y: object, reset: bool) -> tuple[object, object]:
        if y is None:
            raise DensefitError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = self._validated_inputs(X, reset)
        labels = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        if labels.dtype.kind == "f" and np.isnan(labels).any():
            raise DensefitError("y contains NaN")
        if reset:
            self._label_type = labels.dtype
        # A column vector is flattened with scikit-learn's warning. Any other y is passed on as it
        # is, because its index, its column names and its missing values all carry information.
        is_column = labels.shape[1:] == (1,)
        if is_column and not self.__sklearn_tags__().target_tags.multi_output:
            return X, column_or_1d(labels, warn=True)
        return X, y


class DenseClassifier(ClassifierMixin, _DenseEstimator):
    """A fully connected classifier, of one class or of several labels for each row.

    It takes matrices, sparse matrices, data frames and images. The arguments are the settings of
    `densefit.Config`, with `random_state` for `seed`, and `cv`, `augment`, `callbacks` and
    `blocks` as in `densefit.train`.

    ```python
    classifier = densefit.DenseClassifier(hidden=(64, 64), random_state=0).fit(X, y)
    print(classifier.predict_proba(X[:5]))
    ```

    Attributes:
        model_: The densefit `Model`, which can be saved, explained and exported. It also has the
            `out_of_fold` predictions.
        config_: The settings, with those that the recipe chose filled in.
        history_: An entry for each evaluation during `fit`.
    """

    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of `predict_proba`'s columns."""
        task = self.model_.predictor.task
        is_by_column = isinstance(task, LabelSets) or (isinstance(task, Classes) and task.one_hot)
        return np.arange(task.width) if is_by_column else self.model_.classes

    def partial_fit(
        self,
        X: object,
        y: object,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over these rows, and return this estimator.

        The first call fixes the features' scaling, and must list all the `classes`.
        """
        known = None if classes is None else tuple(np.unique(classes).tolist())
        is_first = not hasattr(self, "model_")
        if is_first and known is None:
            raise DensefitError("classes must be passed on the first call to partial_fit")
        if not is_first and known is not None and set(known) != set(self.classes_):
            raise DensefitError("classes differ from those of the first call to partial_fit")
        labels = np.asarray(y)
        is_multilabel = labels.ndim == 2 and task_among_labels(labels) == "multilabel"
        task = None
        if known and not is_multilabel:
            task = Classes(known, output=self.output or "softmax")
        return self._learn(X, y, sample_weight, task)

    def predict(self, X: object) -> np.ndarray:
        """Return each row's class or, for sets of labels, a 0 or 1 for each label."""
        outputs = self._outputs(self._encoded(X))
        answers = self.model_.predictor.task.predict(outputs)
        return answers.astype(self._label_type) if answers.ndim == 2 else answers

    def predict_proba(self, X: object) -> np.ndarray:
        """Return a row of probabilities for each input, with a column for each of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: object) -> np.ndarray:
        """Return the natural logarithms of the probabilities."""
        outputs = self._outputs(self._encoded(X))
        return as_classifier(self.model_.predictor.task).log_probabilities(outputs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output = False
        return tags

    def _with_task(self, config: Config, raw: RawDataset) -> Config:
        if config.task == "regression":
            raise DensefitError("regression is done by DenseRegressor")
        return fill(config, task=task_among_labels(raw.train.labels))


class DenseRegressor(RegressorMixin, _DenseEstimator):
    """A fully connected model of one or more numbers.

    It has the same arguments and attributes as `DenseClassifier`, and takes the same inputs.

    ```python
    regressor = densefit.DenseRegressor(random_state=0).fit(X, y)
    print(regressor.predict(X[:5]), regressor.predict_interval(X[:5]))
    ```
    """

    def partial_fit(self, X: object, y: object, sample_weight: ArrayLike | None = None) -> Self:
        """Make one pass over these rows.

        The first call fixes the scaling of features and targets.
        """
        return self._learn(X, y, sample_weight, None)

    def predict(self, X: object) -> np.ndarray:
        """Return a number for each row, or a row of numbers if there are several targets."""
        outputs = self._outputs(self._encoded(X))
        return self.model_.predictor.task.predict(outputs)

    def predict_interval(self, X: object, coverage: float = DEFAULT_COVERAGE) -> np.ndarray:
        """Return the lower and upper ends of each prediction interval, along the last axis."""
        rows = self._encoded(X)
        return self.model_.predictor.intervals(rows, self._outputs(rows), coverage)

    def predict_quantiles(self, X: object, levels: Sequence[float]) -> np.ndarray:
        """Return the quantiles at these levels, such as 0.1 and 0.9, along the last axis."""
        rows = self._encoded(X)
        return self.model_.predictor.quantiles(rows, self._outputs(rows), levels)

    def _with_task(self, config: Config, raw: RawDataset) -> Config:
        return msgspec.structs.replace(config, task="regression")


def _refuse_foreign(arguments: dict[str, object], known: list[str]) -> None:
    """Raise an error for an unknown argument, such as MLPClassifier's name for a setting."""
    for name in arguments:
        if name not in known:
            find_setting(name)  # Its error names the setting that is meant.
