"""Large jobs go to the kernels, which must agree with the NumPy code."""

import numpy as np
import pytest
from helpers import blobs, churners, quick, stripes

import densefit
from densefit.model import ensemble


@pytest.fixture
def both_ways(monkeypatch):
    """Predict by kernels and by NumPy. Also say whether kernels really ran."""

    def score(model, inputs):
        rows, calls = model.encode(inputs), []
        expected, add = model.scores(rows), ensemble.add_kernel_outputs
        with monkeypatch.context() as patch:
            patch.setattr(ensemble, "_LEAST_WORK_FOR_KERNELS", 0)
            patch.setattr(ensemble, "add_kernel_outputs", lambda *a: calls.append(add(*a)))
            np.testing.assert_allclose(model.scores(rows), expected, rtol=1e-4, atol=3e-5)
        return bool(calls)

    return score


def table(rows, seed):
    random = np.random.default_rng(seed)
    frame = churners(rows, seed)
    shop = random.zipf(1.4, rows) % 90
    return frame.assign(
        spend=np.where(random.random(rows) < 0.2, np.nan, random.lognormal(0, 3, rows)),
        fee=random.choice([0, 0, 0, 9.99, 25], rows) + frame["shoe"] * (frame["months"] > 50),
        day=np.datetime64("2020-01-01") + random.integers(900, size=rows),
        shop=[f"shop {n}x" for n in shop],
        left=np.where(shop % 3, frame["left"], "gone"),
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "left", "gates": True, "bins": 40, "generated": 4, "folds": 2},
        {"target": "left", "bins": 9, "activation": "gelu", "hidden": (70, 5), "folds": 2},
        {"target": "months", "recipe": "plain", "hidden": ()},
        {"target": "plan", "features": "robust", "bins": 5, "activation": "tanh"},
        {"target": "shoe", "gates": True, "gate_penalty": 1000, "bins": 4},
    ],
)
def test_tables_with_every_kind_of_feature_and_odd_cells(both_ways, settings):
    model, new = quick(table(1500, 0), **settings), table(701, 1)
    new.loc[:50, ["months", "fee", "shoe"]] = np.nan
    new.loc[51:60, ["shop", "plan"]] = "never seen"
    new.loc[61:64, "spend"] = np.inf, -np.inf, 1e300, -5
    assert both_ways(model, new)
    assert both_ways(model, new[:1])


@pytest.mark.parametrize(("side", "channels"), [(12, 3), (21, 1), (40, 3), (9, 5)])
def test_images_with_all_their_views(both_ways, side, channels):
    images, labels = stripes(230, side, channels)
    images = images[:, 2:]
    model = densefit.train(images, labels, epochs=1, shift=2, mirror=True)
    assert len(model.predictor.views) == 10
    assert both_ways(model, images)


def test_kernels_follow_changes_to_the_weights(both_ways):
    inputs, labels = blobs()
    model = quick(inputs, labels)
    assert both_ways(model, inputs)
    model.network.parameters *= 0.5
    assert both_ways(model, inputs)


def test_an_estimator_gives_a_large_job_the_answers_of_its_model():
    inputs, labels = blobs()
    settings = {"hidden": (16,), "epochs": 2, "folds": 2, "members": (), "random_state": 0}
    fitted = densefit.DenseClassifier(**settings).fit(inputs, labels)
    many = np.tile(inputs, (250, 1))
    found = fitted.predict_proba(many)
    np.testing.assert_array_equal(found, fitted.model_.predict_proba(many))
    np.testing.assert_allclose(found[-300:], fitted.predict_proba(inputs), atol=1e-5)


def test_numpy_runs_what_the_kernels_cannot(both_ways, monkeypatch):
    frame = churners(300).assign(note="a few words of free text")
    assert not both_ways(quick(frame, target="left", text="note"), frame)
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert not both_ways(quick(frame, target="left"), frame)
