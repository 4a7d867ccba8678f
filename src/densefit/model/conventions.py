"""What scikit-learn's tools look for in a fitted estimator."""

from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from densefit.data.sources import load_dataset
from densefit.model.record import ModelRecord
from densefit.support.errors import DensefitError
from densefit.targets.evaluation import Evaluation

if TYPE_CHECKING:
    from sklearn.utils import Tags


class FittedEstimator:
    record: ModelRecord

    def evaluate(self, data: object, labels: object = None) -> Evaluation:
        raise NotImplementedError

    @property
    def classes_(self) -> np.ndarray:
        try:
            return self.record.target.classes()
        except DensefitError as error:
            raise AttributeError(error) from None

    def score(self, X: object, y: object, sample_weight: object = None) -> float:
        """Accuracy, R² or, for sets of labels, ROC AUC."""
        raw = load_dataset(X, y, template=self.record.schema.template)
        if sample_weight is not None:
            weights = np.array(sample_weight, np.float64, ndmin=1)
            raw = replace(raw, test=replace(raw.held_out, weights=weights))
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
