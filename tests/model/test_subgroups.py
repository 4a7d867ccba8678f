"""`evaluate --by`, and `Model.evaluate(by=)`."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, churners, command, notices, quick, refusal
from sklearn import metrics

from densefit import DensefitError


def fitted(*data, **settings):
    return quick(*data, backend="numpy", **settings)


def customers():
    frame = churners(600, seed=1)
    random = np.random.default_rng(0)
    return frame.assign(branch=random.choice([10, 9, 200], 600), size=random.integers(0, 4, 600))


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_each_value_of_a_column_that_is_no_input_gets_its_own_weighted_scores():
    model = fitted(
        churners().assign(size=np.arange(1500) % 3 + 1), target="left", weight_column="size"
    )
    frame = customers()
    frame.loc[::7, "left"] = None
    found, _ = notices(model.evaluate, frame, by="branch")
    assert list(found) == [9, 10, 200]
    for branch, rows in frame.dropna().groupby("branch"):
        risks = model.predict_proba(rows)[:, 0]
        area = metrics.roc_auc_score(rows["left"] == "gone", risks, sample_weight=rows["size"])
        assert found[branch].roc_auc == pytest.approx(area, abs=1e-4)
    assert found.overall.loss == notices(model.evaluate, frame)[0].loss
    assert found.to_frame()["roc_auc"].tolist() == [found[key].roc_auc for key in found]


def test_the_column_may_be_the_target_the_groups_an_index_or_values_of_its_own():
    model = fitted(
        churners().assign(branch=np.arange(1500) % 50), target="left", group_column="branch"
    )
    frame = customers()
    by_class = model.evaluate(frame, by="left")
    assert by_class["gone"].accuracy == pytest.approx(by_class.overall.recall[0])
    assert np.isnan(by_class["gone"].roc_auc)
    sizes = frame["size"].value_counts().to_dict()
    for found in (
        model.evaluate(frame.set_index("size"), by="size"),
        model.evaluate(frame, by=frame["size"]),
    ):
        assert {size: len(rows) for size, rows in found.items()} == sizes
    assert list(model.evaluate(frame, by="branch")) == [9, 10, 200]
    with pytest.raises(DensefitError, match="600 rows to score, but 5 values"):
        model.evaluate(frame, by=[1, 2, 3, 4, 5])


def test_a_regression_is_scored_as_if_each_group_came_alone():
    X, _ = blobs()
    y = X[:, 0] + np.random.default_rng(0).normal(size=300)
    model = fitted(X, y)
    sides = np.where(X[:, 1] > 2, "high", "low")
    alone = model.evaluate(X[sides == "high"], y[sides == "high"])
    assert model.evaluate((X, y), by=sides)["high"].to_dict() == pytest.approx(alone.to_dict())
    with pytest.raises(DensefitError, match="no named columns"):
        model.evaluate(X, y, by="side")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("target", "settings"),
    [("left", {}), ("plan", {"metric": "f1_macro"}), ("months", {}), ("months", {"metric": "mae"}),
     ("months", {"loss": "poisson"})],
)  # fmt: skip
def test_blank_lone_and_hostile_values_are_shown_safely(target, settings):
    fitted(churners(), target=target, **settings).save("model.safetensors")
    frame = churners(60, seed=1).assign(team="big")
    frame.loc[:4, "team"] = [None, None, "[red]\x1b[2J", "NA", "strange"]
    if target != "months":
        frame.loc[4, target] = "unheard of"
    frame.to_csv("rows.csv", index=False)

    shown = command("evaluate", "model.safetensors", "rows.csv", "--by", "team").stdout
    table = shown[shown.index("\nteam") :].strip().splitlines()[1:]
    assert [line.split()[:2] for line in table] == [
        ["NA", "1"], [r"[red]\x1b[2J", "1"], ["big", "55"], ["strange", "1"], ["(blank)", "2"]
    ]  # fmt: skip
    assert "nan" not in shown
    assert "inf" not in shown
    found = strict_json(
        command("evaluate", "model.safetensors", "rows.csv", "--by", "team", "--json").stdout
    )
    assert (found["by"], found["rows"]) == ("team", 60)
    assert [(group["value"], group["rows"]) for group in found["groups"]][-1] == (None, 2)


def test_of_very_many_values_the_terminal_shows_the_commonest():
    fitted(churners(), target="left").save("model.safetensors")
    frame = churners(1500, seed=1).assign(shop=np.minimum(np.arange(1500), 1200))
    frame.to_csv("rows.csv", index=False)
    shown = command("evaluate", "model.safetensors", "rows.csv", "--by", "shop").stdout
    assert len(shown.splitlines()) < 35
    assert "20 commonest of 1,201 values" in shown
    assert ["1200", "300"] in [line.split()[:2] for line in shown.splitlines()]
    assert "did you mean 'shop'" in refusal(
        "evaluate", "model.safetensors", "rows.csv", "--by", "shops"
    )


def test_sets_of_labels_have_subgroups_too():
    X, _ = blobs()
    frame = pd.DataFrame(X).add_prefix("x").assign(a=X[:, 0] > 2, b=X[:, 1] > 1)
    model = fitted(frame, target=["a", "b"])
    found = model.evaluate(frame, by="a")
    assert found[True].f1 == pytest.approx(model.evaluate(frame[frame["a"]]).f1)
