"""IDX, CIFAR and NumPy files."""

import contextlib
import gzip
import io
import os
import pickle
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import barely, idx_bytes, quick, real_data, refusal, same_weights, stripes, write_idx
from hypothesis import given, settings
from hypothesis import strategies as st

import densefit
from densefit import DensefitError
from densefit.data.images.cifar import read_cifar
from densefit.data.images.idx import parse_idx
from densefit.data.sources import load_dataset
from densefit.support import limits

IMAGES, LABELS = stripes(6, side=32)
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(6, -1)
GREY = IMAGES[:, :5, :7, 0]


def cifar_files(version, protocol=2):
    records = np.column_stack([LABELS, PLANES]).astype(np.uint8)
    if version == "10-binary":
        return {
            "data_batch_1.bin": records.tobytes(),
            "test_batch.bin": records.tobytes(),
            "batches.meta.txt": b"a\nb\n\n",
        }
    if version == "100-binary":
        both = np.column_stack([1 - LABELS, records]).astype(np.uint8).tobytes()
        return {"train.bin": both, "test.bin": both, "fine_label_names.txt": b"a\r\nb\r\n"}
    kind, files = (
        (b"", ["data_batch_1", "test_batch", "batches.meta"])
        if version == "10-python"
        else (b"fine_", ["train", "test", "meta"])
    )
    batch = {b"data": PLANES, kind + b"labels": LABELS.tolist()}
    contents = batch, batch, {kind + b"label_names": [b"a", b"b"]}
    return {name: pickle.dumps(content, protocol) for name, content in zip(files, contents)}


def write_folder(files):
    Path("set/inner").mkdir(parents=True)
    for name, content in files.items():
        Path("set/inner", name).write_bytes(content)
    return "set"


@pytest.fixture(scope="module")
def from_arrays():
    rows = (IMAGES, ["a", "b"] * 3)
    return barely(*rows, test=rows, audit=False)


@pytest.mark.parametrize("packing", [None, "gztar", "zip"])
@pytest.mark.parametrize(
    ("version", "protocol"),
    [("10-binary", 2), ("100-binary", 2), ("10-python", 2), ("100-python", 4), ("10-python", 5)],
)
def test_cifar_in_every_form(version, protocol, packing, from_arrays):
    path = write_folder(cifar_files(version, protocol))
    model = barely(shutil.make_archive("packed", packing, path) if packing else path, audit=False)
    assert same_weights(model, from_arrays)
    assert model.classes.tolist() == ["a", "b"]
    assert model.metrics["test"] == from_arrays.metrics["test"]


def test_a_pickle_cannot_run_code():
    class Intruder:
        def __reduce__(self):
            return os.mkdir, ("intruded",)

    assert "tries to run" in refusal(
        "train", write_folder({"data_batch_1": pickle.dumps(Intruder())})
    )
    assert not Path("intruded").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"data_batch_1.bin": bytes(4000)}, "cut short"),
        ({"data_batch_2.bin": bytes(3073)}, "data_batch_1.bin is missing"),
        ({"data_batch_1.bin": b"\x0c" * 3073}, "labels outside 0 to 9"),
    ],
)
def test_broken_cifar(files, cause):
    assert cause in refusal("train", write_folder(files))


@pytest.mark.parametrize(
    "pattern", ["train-{}-idx{}-ubyte", "train-{}-idx{}-ubyte.gz", "t10k-{}.idx{}-ubyte"]
)
def test_idx_names(pattern):
    folder = write_idx(Path("set"), GREY, LABELS, pattern)
    assert same_weights(barely(folder), barely(GREY, LABELS))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (idx_bytes(GREY)[:-9], "promises 210 bytes, but it has 201"),
        (gzip.compress(struct.pack(">4I", 0x803, 2**31, 28, 28), mtime=0), "the limit is"),
        (gzip.compress(idx_bytes(GREY), mtime=0)[:-20], "damaged"),
        (idx_bytes(GREY[:4]), "4 inputs but 6 labels"),
        (idx_bytes(LABELS), "shape (6,)"),
    ],
)
def test_broken_idx(content, cause):
    folder = write_idx(Path("set"), GREY, LABELS, "train-{}-idx{}-ubyte.gz")
    (folder / "train-images-idx3-ubyte.gz").write_bytes(content)
    assert cause in refusal("train", folder)


def test_an_archive_past_the_limit_is_refused_by_its_header():
    entry = tarfile.TarInfo("data_batch_1.bin")
    entry.size = limits.UNPACKED.most + 1
    Path("huge.tar.gz").write_bytes(gzip.compress(entry.tobuf()))
    assert "the limit is" in refusal("train", "huge.tar.gz")


def test_the_real_sets_by_name():
    real_data("mnist"), real_data("cifar-10-batches-bin")
    mnist, cifar = load_dataset("mnist"), load_dataset("cifar10")
    assert (mnist.train.inputs.shape, mnist.test.labels[:3].tolist()) == (
        (60_000, 28, 28, 1),
        [7, 2, 1],
    )
    assert (cifar.train.inputs.shape, cifar.test.labels[:2].tolist()) == (
        (50_000, 32, 32, 3),
        ["cat", "ship"],
    )
    assert cifar.train.inputs.dtype == np.uint8


@pytest.mark.parametrize("channels", [1, 3])
def test_arrays_in_any_layout_and_range_give_the_same_result(channels):
    images, labels = stripes(channels=channels)
    model = quick(images, labels)
    forms = [
        images.transpose(0, 3, 1, 2),
        images / 255,
        images.astype(np.float32),
        images.astype(int),
        images.squeeze(),
    ]
    for form in forms:
        assert same_weights(quick(form, labels), model)
        np.testing.assert_array_equal(model.predict_proba(form), model.predict_proba(images))
    assert model.predict(images[3]) == model.predict(images)[3]


def test_npz_and_memory_mapped_npy():
    np.savez(
        "keras.npz",
        x_train=IMAGES,
        y_train=LABELS[:, None],
        x_test=255 - IMAGES[:2],
        y_test=LABELS[:2, None],
    )
    assert quick("keras.npz").metrics["test"]["rows"] == 2
    np.save("x.npy", IMAGES), np.save("y.npy", LABELS)
    assert isinstance(load_dataset("x.npy").train.inputs.base, np.memmap)
    assert same_weights(quick("."), quick("keras.npz"))


def test_broken_numpy_files():
    np.savez("objects.npz", x=np.array([{}, {}]), y=[0, 1])
    np.savez("names.npz", pictures=IMAGES)
    np.save("x.npy", IMAGES), np.save("y.npy", LABELS), os.truncate("x.npy", 500)
    assert "allow_pickle" in refusal("train", "objects.npz")
    assert "found 'pictures'" in refusal("train", "names.npz")
    assert "x.npy is damaged" in refusal("train", "x.npy")


@st.composite
def damaged(draw, content):
    """Cut the bytes short, or overwrite some, most often where headers and indexes lie."""
    content = bytearray(content)
    near_ends = st.integers(-min(200, len(content)), min(300, len(content)) - 1)
    for _ in range(draw(st.integers(0, 4))):
        content[draw(near_ends | st.integers(0, len(content) - 1))] = draw(st.integers(0, 255))
    return bytes(content[: draw(st.none() | st.integers(0, len(content)))])


fuzzed = settings(max_examples=300, derandomize=True, database=None, deadline=None)


@fuzzed
@given(damaged(idx_bytes(GREY)) | damaged(gzip.compress(idx_bytes(GREY), mtime=0)))
def test_damaged_idx_is_valid_or_refused(content):
    with contextlib.suppress(DensefitError):
        assert parse_idx(content, "file").nbytes <= GREY.nbytes + 12


@fuzzed
@given(st.data(), st.sampled_from(["10-binary", "10-python", "100-python"]))
def test_damaged_cifar_is_valid_or_refused(data, version):
    files = cifar_files(version)
    name = data.draw(st.sampled_from(sorted(files)))
    with contextlib.suppress(DensefitError):
        examples = read_cifar(files | {name: data.draw(damaged(files[name]))}).train
        assert examples.inputs.shape == (len(examples.labels), 32, 32, 3)


def test_a_damaged_model_is_intact_or_refused():
    model = quick(IMAGES, LABELS, side=4)
    model.save("good")

    @fuzzed
    @given(damaged(Path("good").read_bytes()))
    def check(content):
        Path("bad").write_bytes(content)
        with contextlib.suppress(DensefitError):
            np.testing.assert_array_equal(
                densefit.load("bad").predict_proba(IMAGES), model.predict_proba(IMAGES)
            )

    check()


def test_a_damaged_archive_is_intact_or_refused():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(write_folder(cifar_files("10-binary")))

    @settings(fuzzed, max_examples=60)
    @given(damaged(gzip.compress(file.getvalue(), mtime=0)))
    def check(content):
        Path("bad.tar.gz").write_bytes(content)
        with contextlib.suppress(DensefitError):
            np.testing.assert_array_equal(load_dataset("bad.tar.gz").test.inputs, IMAGES)

    check()
