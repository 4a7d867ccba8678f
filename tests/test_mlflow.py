"""MLflow's handler answers for data, and never for a path. The manual's page tests the rest."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, churners, quick, stripes
from PIL import Image
from scipy.sparse import csr_array

import densefit
from densefit.mlflow import PyfuncModel

DATA = {
    "table": (churners(100).drop(columns="left"), churners(100)["left"]),
    "matrix": blobs(),
    "images": stripes(),
}
SHAPES = {
    "text": str,
    "path": Path,
    "list": lambda name: [name],
    "paths": lambda name: [Path(name)],
    "tuple": lambda name: (name,),
    "array": lambda name: np.array([name]),
    "objects": lambda name: np.array([name], object),
    "scalar": np.array,
    "nested": lambda name: [[name]],
    "series": lambda name: pd.Series([name]),
    "frame": lambda name: pd.DataFrame({"path": [name]}),
    "record": lambda name: {"image": name},
    "records": lambda name: [{"image": name}],
}


@pytest.fixture(scope="module")
def handlers():
    models = {kind: quick(*data, backend="numpy", epochs=1) for kind, data in DATA.items()}
    return {kind: PyfuncModel(model) for kind, model in models.items()}


def saved(kind):
    """A file that the model itself would answer for."""
    inputs = DATA[kind][0][:3]
    if kind == "table":
        inputs.to_csv("private.csv", index=False)
        return "private.csv"
    if kind == "matrix":
        np.save("private.npy", inputs)
        return "private.npy"
    Image.fromarray(inputs[0]).save("private.png")
    return "private.png"


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_request_learns_nothing_about_a_file(handlers, kind, shape):
    handler, name = handlers[kind], saved(kind)
    assert len(handler.get_raw_model().predict(name))
    with pytest.raises(densefit.DensefitError) as with_file:
        handler.predict(SHAPES[shape](name))
    Path(name).unlink()
    with pytest.raises(densefit.DensefitError) as without_file:
        handler.predict(SHAPES[shape](name))
    assert str(with_file.value) == str(without_file.value)


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("table", pd.DataFrame),
        ("table", np.array),
        ("table", lambda rows: rows.to_dict("records")),
        ("matrix", np.ndarray.tolist),
        ("matrix", pd.DataFrame),
        ("matrix", csr_array),
        ("images", np.array),
        ("images", lambda images: list(map(Image.fromarray, images))),
    ],
)
def test_data_is_answered_as_by_the_model(handlers, kind, form):
    handler, inputs = handlers[kind], form(DATA[kind][0][:3])
    expected = handler.model.predict_frame(inputs, embed=True)
    pd.testing.assert_frame_equal(handler.predict(inputs, {"embed": True}), expected)


def test_an_unknown_param_is_refused(handlers):
    with pytest.raises(densefit.DensefitError, match="no param 'background'"):
        handlers["table"].predict(DATA["table"][0], {"background": "private.csv"})
