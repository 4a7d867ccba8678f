import numpy as np
import polars as pl
import pytest
from helpers import blobs, people, stripes
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from densefit import DenseClassifier, DenseRegressor, train

ONE_DESIGN = {"members": (), "folds": 2}
_REPEATS = "a weight equals a repeat only on average: repeats change the batches and the split"


@parametrize_with_checks(
    [
        DenseClassifier(hidden=(16,), folds=1),
        DenseClassifier(recipe="plain", epochs=60, learning_rate=0.02),
        DenseRegressor(),
    ],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": _REPEATS,
        "check_sample_weight_equivalence_on_sparse_data": _REPEATS,
    },
)
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), DenseClassifier(recipe="plain", random_state=0))
    grid = {
        "denseclassifier__learning_rate": np.array([1e-7, 0.03]),
        "denseclassifier__hidden": [(8,), ()],
    }
    found = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(*blobs())
    assert found.best_params_["denseclassifier__learning_rate"] == 0.03
    assert found.best_score_ > 0.9


def test_frames_with_text_and_images():
    frame = people(400)
    inputs, labels = frame.drop(columns="size"), frame["size"]
    assert (
        cross_val_score(
            DenseClassifier(random_state=0), inputs, labels, cv=2, scoring="roc_auc"
        ).min()
        > 0.95
    )
    fitted = DenseClassifier(random_state=0).fit(pl.from_pandas(inputs), labels)
    assert fitted.score(inputs[["region", "height", "income"]], labels) > 0.9
    assert DenseClassifier(epochs=20, random_state=0).fit(*stripes()).score(*stripes(seed=1)) > 0.9


def test_probability_columns_follow_sorted_classes():
    inputs, numbers = blobs()
    labels = np.array(["9", "10", "100"])[numbers]
    fitted = DenseClassifier(random_state=0, **ONE_DESIGN).fit(inputs, labels)
    assert fitted.classes_.tolist() == ["10", "100", "9"]
    assert (fitted.classes_[fitted.predict_proba(inputs).argmax(axis=1)] == labels).mean() > 0.9


def test_own_validation_set():
    held = blobs(50, seed=1)
    fitted = DenseClassifier(recipe="plain", random_state=0).fit(
        *blobs(), X_val=held[0], y_val=held[1]
    )
    assert fitted.history_[-1].validation_accuracy == pytest.approx(fitted.score(*held))


def test_partial_fit_carries_the_optimiser_on():
    inputs, labels = blobs(100)
    settings = {"recipe": "plain", "learning_rate": 0.01, "random_state": 0}
    stepwise = DenseClassifier(**settings)
    for _ in range(12):
        stepwise.partial_fit(inputs, labels, classes=[0, 1, 2])
    at_once = DenseClassifier(epochs=12, **settings).fit(inputs, labels)
    np.testing.assert_allclose(
        stepwise.predict_proba(inputs), at_once.predict_proba(inputs), atol=1e-3
    )
    with pytest.raises(ValueError, match="does not know: '7'"):
        stepwise.partial_fit(inputs[:1], [7])


def test_partial_fit_learns_classes_that_arrive_late():
    inputs, labels = blobs()
    learner = DenseClassifier(learning_rate=0.02, random_state=0)
    learner.partial_fit(inputs[labels == 0], labels[labels == 0], classes=[0, 1, 2])
    for rows in np.split(np.arange(300), 30):
        learner.partial_fit(inputs[rows], labels[rows])
    assert learner.score(inputs, labels) > 0.95


@pytest.mark.parametrize("spellings", [(" large", " small"), ("z ", " z2"), ("e\u0301", "e")])
def test_predictions_equal_the_labels_as_they_were_given(spellings):
    frame = people()
    frame["size"] = frame["size"].map(dict(zip(["large", "small"], spellings)))
    inputs, labels = frame.drop(columns="size"), frame["size"]
    fitted = DenseClassifier(random_state=0, **ONE_DESIGN).fit(inputs, labels)
    assert fitted.classes_.tolist() == sorted(spellings)
    assert fitted.score(inputs, labels) > 0.9
    for data in [(frame,), (pl.from_pandas(frame),), (inputs, labels.tolist())]:
        model = train(*data, **ONE_DESIGN)
        assert (model.predict(inputs) == labels).mean() > 0.9


@pytest.mark.parametrize("kind", [DenseClassifier, DenseRegressor])
def test_an_argument_of_scikit_learn_s_mlp_gets_the_name_of_ours(kind):
    with pytest.raises(ValueError, match="use hidden"):
        kind(hidden_layer_sizes=(5,))
    with pytest.raises(ValueError, match="use epochs"):
        kind().set_params(max_iter=5)
    with pytest.raises(ValueError, match="sigmoid"):
        kind(activation="logistic").fit(*blobs())


def test_a_regressor_s_ranges_and_further_passes():
    inputs, _ = blobs(600)
    fitted = DenseRegressor(random_state=0, members="ridge").fit(inputs, inputs[:, :2] ** 2)
    assert fitted.predict_interval(inputs, 0.8).shape == (600, 2, 2)
    before = fitted.predict(inputs)
    assert fitted.partial_fit(inputs, inputs[:, :2] ** 2).score(inputs, inputs[:, :2] ** 2) > 0.9
    assert (fitted.predict(inputs) != before).any()
    with pytest.raises(ValueError, match=r"no prediction intervals.*partial_fit"):
        fitted.predict_interval(inputs)


def test_partial_fit_extends_the_training_range_and_lifts_a_broken_bound():
    inputs = np.random.default_rng(0).uniform(0, 1, (300, 2))
    fitted = DenseRegressor(random_state=0).partial_fit(inputs, inputs[:, 0])
    assert (fitted.model_.predict_frame(inputs + 2)["outside_training"] != "").all()
    for _ in range(10):
        fitted.partial_fit(inputs + 2, inputs[:, 0] + 2)
    answers = fitted.model_.predict_frame(np.vstack([inputs, inputs + 2]))
    assert (answers["outside_training"] == "").all()
    assert answers["prediction"].max() > 1


def test_partial_fit_keeps_no_temperature_or_threshold_from_the_earlier_weights():
    inputs, labels = blobs(classes=2)
    fitted = DenseClassifier(epochs=5, folds=1, decide="recall=0.9", random_state=0).fit(
        inputs, labels
    )
    assert fitted.model_.predictor.task.temperature != 1
    with pytest.raises(ValueError, match="threshold=P"):
        fitted.partial_fit(inputs, labels)
    fitted.set_params(decide="threshold=0.2").partial_fit(inputs, labels)
    assert fitted.model_.predictor.task.temperature == 1
    assert (fitted.predict(inputs) == (fitted.predict_proba(inputs)[:, 1] >= 0.2)).all()
