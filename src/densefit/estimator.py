"""`DenseClassifier`, a thin adapter to scikit-learn's conventions."""

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from densefit.data.table import is_frame
from densefit.model.model import Model
from densefit.runs.sources import Sources
from densefit.settings.config import SETTINGS, Config, Resolved, make_config
from densefit.support.errors import DensefitError
from densefit.targets.classes import Classes
from densefit.training.fit import Hooks
from densefit.training.incremental import Learner
from densefit.training.problem import prepare
from densefit.training.refit import fit_and_refit

_FOR_FILES = ("header", "delimiter", "decimal", "encoding", "sheet", "image_size", "skip_damaged")
_PARAMETERS = [n for n in SETTINGS if n not in (*_FOR_FILES, "target", "checkpoint_every", "seed")]

if TYPE_CHECKING:
    _Settings = Any
else:
    # scikit-learn wants an argument for each setting, and Config is where those are declared.
    _Settings = dataclasses.make_dataclass(
        "_Settings",
        [(name, Any, None) for name in (*_PARAMETERS, "random_state", "augment", "callbacks")],
        kw_only=True,
        eq=False,
        repr=False,
    )


class DenseClassifier(_Settings, ClassifierMixin, BaseEstimator):
    """A fully connected classifier for matrices, sparse matrices, data frames and images.

    The arguments are the settings of `densefit.Config`, with `random_state` for `seed`, and
    `augment` and `callbacks` as in `densefit.train`. After fitting, `model_` is the densefit
    model, `config_` has the resolved settings and `history_` the checks.
    """

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        if (X_val is None) != (y_val is None):
            raise DensefitError("give X_val and y_val together")
        config, hooks = self._config()
        X, y = self._validated(X, y, reset=True)
        validation = None if X_val is None else self._validated(X_val, y_val, reset=False)
        dataset = Sources(X, y, validation, sample_weight=sample_weight).read(config)
        model = fit_and_refit(prepare(dataset, config, _sorted_classes(y)), config, hooks)
        resolved: Resolved = model.config
        self.config_, self.history_ = resolved, model.history
        # A schedule that has run down leaves weights that its peak rate would scatter.
        calmer = resolved.learning_rate / (1 if resolved.schedule == "constant" else 10)
        later = make_config(resolved, learning_rate=calmer)
        return self._keep(model, Learner(model.record, later, resolved.batch_size))

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these rows. The first call fixes the features' scaling."""
        is_first = not hasattr(self, "model_")
        if is_first and classes is None:
            raise DensefitError("classes must be passed on the first call to partial_fit")
        if not is_first and classes is not None and set(classes) != set(self.classes_):
            raise DensefitError("classes differ from those of the first call to partial_fit")
        config, hooks = self._config()
        X, y = self._validated(X, y, reset=is_first)
        dataset = Sources(X, y, sample_weight=sample_weight).read(config)
        if is_first:
            known = Classes(tuple(np.unique(classes).tolist()))
            self._learner = Learner.start(dataset, config, known, hooks)
        learner = self._learner.learn(dataset, hooks)
        self.config_ = learner.config
        return self._keep(Model(learner.record), learner)

    def predict(self, X: Any) -> np.ndarray:
        numbers = self.predict_log_proba(X).argmax(axis=1)
        return self.model_.record.classes.decode(numbers)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        rows = self.model_.encode(self._validated_inputs(X, reset=False))
        return self.model_.log_probabilities(rows, threads=self.threads)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def _keep(self, model: Model, learner: Learner) -> Self:
        self.model_, self.classes_, self._learner = model, model.classes, learner
        return self

    def _config(self) -> tuple[Config, Hooks]:
        settings, seed = {name: getattr(self, name) for name in _PARAMETERS}, self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        own = self.initialiser if callable(self.initialiser) else None
        config = make_config(
            **settings | {"seed": seed, "initialiser": "custom" if own else self.initialiser}
        )
        return config, Hooks(own, self.augment, self.callbacks or ())

    def _validated_inputs(self, X: Any, reset: bool) -> Any:
        if not is_frame(X):
            return validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=True)
        # A frame's columns are matched by name, in any order, and may hold text.
        return validate_data(self, X, skip_check_array=True) if reset else X

    def _validated(self, X: Any, y: Any, reset: bool) -> tuple[Any, np.ndarray]:
        if y is None:
            raise DensefitError("DenseClassifier requires y to be passed, but the target y is None")
        X, y = self._validated_inputs(X, reset), np.asarray(y)
        if y.dtype.kind == "f" and np.isnan(y).any():
            raise DensefitError("y contains NaN")
        return X, y if y.ndim == 2 and y.shape[1] > 1 else column_or_1d(y, warn=True)


def _sorted_classes(labels: np.ndarray) -> Classes:
    """scikit-learn's scorers take the columns of predict_proba to be in sorted order."""
    classes = Classes.fit(labels)
    return Classes(tuple(sorted(classes.values)), classes.one_hot)
