"""Comparing a model with another tool's predictions, in the forms in which people save them."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, churners, command, notices, quick, refusal, write
from sklearn import metrics

import densefit
from densefit import DensefitError

ROWS = 300


def fitted(*data, **settings):
    return quick(*data, backend="numpy", **settings)


def customers(rows, seed):
    frame = churners(rows, seed)
    names = np.random.default_rng(seed).permutation(rows)
    return frame.assign(
        left=np.where(frame["left"] == "gone", "yes", "no"), customer=[f"c{n}x" for n in names]
    )


@pytest.fixture(scope="module")
def model():
    return fitted(customers(1000, 0), target="left")


@pytest.fixture
def rows(model):
    model.save("model.safetensors")
    frame = customers(ROWS, 1)
    frame.to_csv("rows.csv", index=False)
    return frame


@pytest.fixture
def risks(rows):
    noise = np.random.default_rng(0).normal(size=ROWS)
    return 1 / (1 + np.exp(rows["months"].to_numpy() / 15 - 1 + noise))


def compared(name="other.csv"):
    result = command("compare", "model.safetensors", name, "rows.csv", "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=lambda name: pytest.fail(f"{name} in JSON"))


def answers(risks):
    return np.where(risks > 0.5, "yes", "no")


PROBABILITIES = {
    "savetxt": lambda rows, p: np.savetxt("other.csv", p),
    "savetxt of both": lambda rows, p: np.savetxt("other.csv", np.c_[1 - p, p], delimiter=","),
    "series": lambda rows, p: pd.Series(p).to_csv("other.csv"),
    "series alone": lambda rows, p: pd.Series(p).to_csv("other.csv", index=False),
    "matrix": lambda rows, p: pd.DataFrame(np.c_[1 - p, p]).to_csv("other.csv"),
    "matrix alone": lambda rows, p: pd.DataFrame(np.c_[1 - p, p]).to_csv("other.csv", index=False),
    "index of a split": lambda rows, p: pd.Series(p, np.arange(ROWS)[::-1] * 3, name="p").to_csv(
        "other.csv"
    ),
    "classes swapped": lambda rows, p: pd.DataFrame({"yes": p, "no": 1 - p}).to_csv(
        "other.csv", index=False
    ),
    "other class": lambda rows, p: pd.DataFrame({"P(no)": 1 - p}).to_csv("other.csv", index=False),
    "beside the data": lambda rows, p: rows.assign(score=p).to_csv("other.csv"),
    "with the truth": lambda rows, p: pd.DataFrame(
        {"y": rows["left"], "y_pred": answers(p), "proba": p}
    ).to_csv("other.csv", index=False),
    "submission, sorted": lambda rows, p: (
        rows[["customer"]].assign(left=p).sort_values("left").to_csv("other.csv", index=False)
    ),
    "spreadsheet": lambda rows, p: (
        rows[["customer"]].assign(risk=p).to_csv("other.csv", index=False, sep=";", decimal=",")
    ),
    "decimal comma alone": lambda rows, p: pd.DataFrame({"risk": p}).to_csv(
        "other.csv", index=False, sep=";", decimal=","
    ),
    "other class, with an index": lambda rows, p: pd.Series(1 - p, name="p_no").to_csv("other.csv"),
    "id as an unnamed index": lambda rows, p: (
        pd.Series(p, rows["customer"].to_numpy(), name="p").sort_values().to_csv("other.csv")
    ),
    "id by another name": lambda rows, p: pd.DataFrame(
        {"who": rows["customer"], "no": 1 - p, "yes": p}
    )[::-1].to_csv("other.csv", index=False),
    "per cent": lambda rows, p: write("other.csv", "risk", *(f"{risk:.6%}" for risk in p)),
}


@pytest.mark.parametrize("form", PROBABILITIES)
def test_probabilities_are_read_as_people_save_them(rows, risks, form):
    PROBABILITIES[form](rows, risks)
    found = compared()["metrics"]
    assert found["loss"]["b"] == pytest.approx(metrics.log_loss(rows["left"], risks))
    assert found["roc_auc"]["b"] == pytest.approx(metrics.roc_auc_score(rows["left"], risks))
    assert found["accuracy"]["b"] == pytest.approx(np.mean(answers(risks) == rows["left"]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("as_numbers", [True, False])
def test_answers_alone_are_compared_by_accuracy(rows, risks, header, as_numbers):
    written = (risks > 0.5).astype(int) if as_numbers else answers(risks)
    pd.Series(written).to_csv("other.csv", index=False, header=header)
    found = compared()
    assert list(found["metrics"]) == ["accuracy"]
    assert found["metrics"]["accuracy"]["b"] == pytest.approx(
        np.mean(answers(risks) == rows["left"])
    )
    assert found["b"]["loss"] is None


def test_answers_are_compared_with_a_threshold_by_its_own_aim(model, rows, risks):
    found = densefit.compare(answers(risks), model.decided("recall=0.9"), rows)
    recall = metrics.recall_score(rows["left"], answers(risks), pos_label="yes")
    assert found.differences["recall"].a == pytest.approx(recall)
    assert "accuracy" in found.verdict()
    assert found.thresholds[0] is None


@pytest.mark.parametrize("name", ["own.csv", "own.jsonl", "own.parquet"])
@pytest.mark.parametrize(
    "target", ["left", "plan", "months", ["months", "shoe"], ["left", "paperless"]]
)
def test_densefits_own_file_ties_with_its_model(name, target):
    fitted(customers(400, 0), target=target).save("model.safetensors")
    customers(100, 1).to_csv("rows.csv", index=False)
    command("predict", "model.safetensors", "rows.csv", "--out", name, "--explain")
    found = compared(name)
    assert found["winner"] is None
    assert len(found["metrics"]) >= 2
    for figures in found["metrics"].values():
        assert figures["b"] == pytest.approx(figures["a"], rel=1e-4)


def test_the_command_says_which_class_a_lone_probability_is_taken_for(rows, risks):
    np.savetxt("other.csv", risks)
    result = command("compare", "model.safetensors", "other.csv", "rows.csv")
    assert "taken as the probability of 'yes'" in result.stderr


def test_rows_with_no_label_keep_the_others_paired(model, rows, risks):
    rows.loc[::5, "left"] = None
    found, _ = notices(densefit.compare, model, pd.Series(risks), rows)
    known = rows["left"].notna()
    assert found.b.loss == pytest.approx(metrics.log_loss(rows["left"][known], risks[known]))


def test_an_index_that_both_files_have_pairs_them(rows, risks):
    rows.index = 7 * rows.index
    rows.to_csv("rows.csv")
    pd.Series(risks, rows.index).sort_values().to_csv("other.csv")
    assert compared()["b"]["loss"] == pytest.approx(metrics.log_loss(rows["left"], risks))


def test_an_index_that_counts_up_in_only_one_file_is_refused(rows, risks):
    rows.sample(frac=1, random_state=0).to_csv("rows.csv")
    pd.Series(risks).to_csv("other.csv")
    assert "or by position" in refusal("compare", "model.safetensors", "other.csv", "rows.csv")


def test_ranks_are_not_taken_for_ids(model, rows, risks):
    rows["customer"] = np.arange(ROWS) + 1
    ranked = pd.DataFrame({"p": risks, "rank": pd.Series(risks).rank()})
    with pytest.raises(DensefitError, match="any of 'p', 'rank' could"):
        densefit.compare(model, ranked, rows)


def test_a_model_with_a_threshold_ties_with_its_own_probabilities(model, rows):
    found = densefit.compare(model.decided("cost=1:9"), model.predict_proba(rows), rows)
    assert found.differences["cost"].b == found.differences["cost"].a
    assert not found.changes


def test_answers_beside_probabilities_keep_their_own_threshold(model, rows, risks):
    given = pd.DataFrame({"answer": answers(risks + 0.2), "p": risks})
    found = densefit.compare(model, given, rows)
    assert found.b.accuracy == pytest.approx(np.mean(given["answer"] == rows["left"]))


def test_classes_that_are_numbers_are_found_by_their_headings():
    X, y = blobs(classes=2)
    risks = np.random.default_rng(0).random(len(y))
    pd.DataFrame({1: risks, 0: 1 - risks}).to_csv("other.csv", index=False)
    found = densefit.compare(fitted(X, y), "other.csv", X, y)
    assert found.b.loss == pytest.approx(metrics.log_loss(y, risks))


def test_columns_need_headings_if_numbers_and_text_sort_the_classes_differently():
    X, y = blobs(classes=3)
    labels = np.array(["1", "2", "10"])[y]
    model = fitted(X, labels)
    with pytest.raises(DensefitError, match="head each with its class"):
        densefit.compare(model, model.predict_proba(X), X, labels)
    headed = pd.DataFrame(model.predict_proba(X), columns=model.classes)
    found = densefit.compare(model, headed, X, labels)
    assert found.b.loss == pytest.approx(found.a.loss)


def test_true_numbers_in_another_order_are_refused(rows):
    saved = pd.DataFrame({"truth": rows["shoe"], "guess": rows["shoe"] + 1})[::-1]
    with pytest.raises(DensefitError, match="'truth' has the true values in another order"):
        densefit.compare(fitted(rows, target="shoe"), saved, rows)


def test_arrays_of_classes_and_of_numbers():
    X, y = blobs(classes=3)
    guesses = np.random.default_rng(0).dirichlet([1, 1, 1], len(y))
    found = densefit.compare(fitted(X[1:], y[1:] + 9, epochs=40), guesses, X, y + 9)
    assert found.b.loss == pytest.approx(metrics.log_loss(y, guesses))
    assert found.b.f1_macro == pytest.approx(
        metrics.f1_score(y, guesses.argmax(axis=1), average="macro")
    )
    assert found.winner == "a"

    amounts = np.exp(X[:, 0] / 4)
    near = amounts + np.random.default_rng(0).normal(0, 0.001, len(y))
    np.save("near.npy", near)
    found = densefit.compare(fitted(X[1:], amounts[1:], metric="rmsle"), "near.npy", X, amounts)
    assert found.b.rmsle == pytest.approx(
        metrics.root_mean_squared_log_error(amounts, near), rel=1e-3
    )
    assert found.verdict().startswith("Better: b, by RMSLE")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda rows, p: pd.DataFrame({"p": p[1:]}), "299 predictions for 300 rows"),
        (lambda rows, p: pd.DataFrame({"p": [*p, 0.5]}), "301 predictions for 300 rows"),
        (lambda rows, p: pd.DataFrame(np.c_[1 - p, p][1:]), "299 predictions for 300 rows"),
        (lambda rows, p: pd.DataFrame({"xgb": p, "forest": p / 2}), "any of 'xgb', 'forest' could"),
        (
            lambda rows, p: pd.DataFrame({"logit": 9 * p + 1}),
            "between 0 and 1, but in the predictions 'logit'",
        ),
        (lambda rows, p: pd.DataFrame({"p_no": p, "p_yes": p}), "should add up to 1"),
        (lambda rows, p: pd.DataFrame({"answer": np.where(p > 0.5, "gone", "no")}), "has 'gone'"),
        (lambda rows, p: pd.DataFrame({"p": [*p[1:], "about 0.5"]}), "'p' has 'about 0.5'"),
        (lambda rows, p: rows[["customer"]].assign(p=p)[2:], "no prediction for 2 rows"),
        (
            lambda rows, p: rows[["customer"]].assign(p=p).iloc[[0, *range(ROWS)]],
            "several predictions",
        ),
        (lambda rows, p: rows[["customer"]].assign(p=[np.nan, *p[1:]]), "no finite value in 1 row"),
        (lambda rows, p: rows[["plan"]].assign(p=p)[::-1], "'plan' differs from the data's"),
        (lambda rows, p: rows[["left"]].assign(p=p)[::-1], "'left' do not follow from"),
        (
            lambda rows, p: pd.DataFrame({"label": answers(p), "score": np.maximum(p, 1 - p)}),
            "'label' do not follow from",
        ),
        (lambda rows, p: pd.DataFrame({"p": p}).sort_values("p").reset_index(), "or by position"),
        (lambda rows, p: pd.DataFrame({"model_no": p}), "name their column 'p_no' or 'p_yes'"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(rows, risks, make, cause):
    make(rows, risks).to_csv("other.csv", index=False)
    assert cause in refusal("compare", "model.safetensors", "other.csv", "rows.csv")


def test_a_lone_probability_must_be_named_if_either_class_is_likely():
    frame = churners()
    model = fitted(frame, target="left")  # It looks for "gone", and scikit-learn for "stays".
    risks = model.predict_proba(frame)[:, 0]
    with pytest.raises(DensefitError, match="name their column 'p_gone' or 'p_stays'"):
        densefit.compare(model, risks, frame)
    found = densefit.compare(model, pd.Series(risks, name="p_gone"), frame)
    assert found.b.loss == pytest.approx(found.a.loss)


def test_a_copy_of_the_labels_and_two_files_of_predictions_are_pointed_out(model, rows):
    _, said = notices(densefit.compare, model, rows["left"], rows)
    assert any("equal the true labels" in notice for notice in said)
    assert "must be a densefit model" in refusal("compare", "rows.csv", "rows.csv", "rows.csv")
    model.save("model.bin")
    assert densefit.compare("model.bin", model, rows).winner is None


@pytest.mark.parametrize("target", ["left", "plan", "shoe", ["left", "paperless"]])
def test_on_its_training_rows_a_run_is_scored_out_of_fold(rows, target):
    rows.assign(part=np.arange(ROWS) % 3).to_csv("rows.csv", index=False)
    run = fitted("rows.csv", target=target, fold_column="part", folds=None, out="run", report=False)
    other = pd.DataFrame(run.out_of_fold).drop(columns="fold")
    found = densefit.compare("run", other, "rows.csv")
    assert not found.is_in_sample
    assert found.a.score == pytest.approx(found.b.score)
    assert found.a.score == pytest.approx(run.metrics["validation"][found.a.score_name], abs=0.005)
    assert found.a.score != pytest.approx(run.evaluate("rows.csv").score)
    assert "own training rows" in command("evaluate", "run", "rows.csv").stderr


def test_training_rows_name_no_winner_without_out_of_fold_predictions_in_their_order(rows):
    run = fitted(rows, target="left", folds=3, epochs=40)
    run.save("run.safetensors")
    poor = np.full(ROWS, 0.9)
    assert densefit.compare(run, poor, rows).winner == "a"
    for model, data in (("run.safetensors", rows), (run, rows[::-1])):
        found = densefit.compare(model, poor, data)
        assert found.winner is None
        assert "trained on these rows" in found.verdict()
        assert f"log loss: {found.a.loss:.4g} for a" in str(found)


def test_shuffled_training_rows_are_noticed_when_a_rare_class_is_never_predicted():
    random = np.random.default_rng(0)
    signal = random.normal(size=1500)
    chances = 1 / (1 + np.exp(3.5 - signal))
    rare = pd.DataFrame({"signal": signal, "left": random.random(1500) < chances})
    run = fitted(rare, target="left", folds=2, epochs=30)
    assert not densefit.compare(run, chances, rare).is_in_sample
    found = densefit.compare(run, chances[::-1], rare[::-1])
    assert found.is_in_sample
    assert found.winner is None
