import pickle
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import onnxruntime
import pytest
from helpers import blobs, notices, people, quick, refusal, same_weights, stripes
from safetensors.numpy import load_file, save_file

import densefit
from densefit import DensefitError
from densefit.support import archive


@pytest.mark.parametrize("data", [blobs(), stripes(), (people(),)])
def test_a_saved_or_pickled_model_predicts_the_same(data):
    model = quick(*data, hidden=(64, 8))
    model.save("model")
    for copy in (densefit.load("model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(data[0]), model.predict_proba(data[0]))


def test_the_record_has_the_schema_the_members_and_the_target(people_model):
    record = people_model.record
    assert record.schema.column_names == ["height", "income", "region"]
    assert (len(record.members), len(record.views)) == (1, 1)
    assert record.target.width == 2


def test_what_members_share_is_stored_once_and_they_can_still_be_edited_apart():
    model = quick(people(), folds=2, epochs=1)
    first, second = model.networks
    second.parameters[:] = first.parameters
    model.save("model")
    stored = [(array.dtype, array.shape, array.tobytes()) for array in load_file("model").values()]
    assert len(set(stored)) == len(stored)

    loaded = densefit.load("model")
    np.testing.assert_array_equal(loaded.predict_proba(people()), model.predict_proba(people()))
    loaded.networks[0].parameters[:] = 0
    np.testing.assert_array_equal(loaded.networks[1].parameters, first.parameters)


def test_damaged_foreign_and_newer_files_are_named(monkeypatch, blob_model):
    blob_model.save("good")
    content = Path("good").read_bytes()
    Path("flipped").write_bytes(content[:-5] + bytes([content[-5] ^ 1]) + content[-4:])
    Path("cut").write_bytes(content[:-5])
    save_file({"weights": np.ones(2)}, "foreign")
    with monkeypatch.context() as later:
        later.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        blob_model.save("newer")
    causes = {
        "flipped": "checksum",
        "cut": "damaged",
        "foreign": "did not write",
        "newer": "upgrade densefit",
        "absent": "No such file",
    }
    for name, cause in causes.items():
        assert cause in refusal("evaluate", name, "moons")


def test_a_full_disk_loses_nothing(monkeypatch):
    earlier = quick("moons", out="run", report=False)
    files = {path: path.read_bytes() for path in Path("run").iterdir()}

    def no_space(_file):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", no_space)
    message = refusal("train", "moons", "--epochs", 1, "--out", "run", "--overwrite")
    assert message == "Error: run/model.safetensors: No space left on device"
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == files
    assert same_weights(densefit.load("run"), earlier)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("blob_model", np.ones((2, 9))),
        ("image_model", np.ones((2, 9, 9, 3))),
        ("people_model", np.ones((2, 9))),
    ],
)
def test_inputs_of_the_wrong_shape(request, name, wrong):
    with pytest.raises(DensefitError, match="the model takes"):
        request.getfixturevalue(name).predict(wrong)


def test_prediction_needs_no_trainer_compiler_or_pytorch(torch):
    quick(*stripes(), backend="torch").save("model")
    program = (
        "import sys, densefit, numpy; densefit.load('model').predict(numpy.zeros((1, 12, 12, 3)));"
        "print({'numba', 'torch', 'sklearn', 'densefit.training'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_partly_trained_model_gives_a_notice_whenever_it_is_loaded(blob_model):
    blob_model.save("whole")
    densefit.Model(msgspec.structs.replace(blob_model.predictor, is_unfinished=True)).save(
        "partial"
    )
    assert not notices(densefit.load, "whole")[1]
    loaded, (notice,) = notices(densefit.load, "partial")
    assert "densefit train --resume" in notice
    loaded.save("again")
    assert "partly trained" in notices(densefit.load, "again")[1][0]


def test_an_export_s_metadata_says_what_the_graph_cannot_do(people_model):
    people_model.export("model.onnx")
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert "does not parse text" in metadata["outside_graph"]
