"""Ordinary files are read, and the others get a message that names the cause."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import (
    blobs,
    idx_bytes,
    kinds,
    people,
    predicted,
    quick,
    refusal,
    same_weights,
    stripes,
    write,
    write_idx,
    write_pictures,
)
from PIL import Image
from sklearn.datasets import dump_svmlight_file

import densefit


def saved(name, **options):
    return lambda frame: frame.to_csv(name, index=False, **options) or name


def arff(frame):
    head = ["% People", "@relation people", "@attribute height REAL", "@attribute income INTEGER"]
    head += ["@attribute region STRING", "@attribute size {large,small}", "@data"]
    return write("t.arff", *head, *(f'{h},{i},"{r}",{s}' for h, i, r, s in frame.values))


def aligned(frame):
    rows = [frame.columns, *frame.values]
    return write("t.data", *(f'  {h:<8} {i:>7}\t\t"{r}" {s} ' for h, i, r, s in rows))


def in_parts(frame):
    Path("parts").mkdir()
    for number in range(12):
        frame[17 * number : 17 * (number + 1)].to_parquet(f"parts/part.{number}.parquet")
    return write("parts/_SUCCESS") and "parts"


def zstandard(frame):
    with pa.output_stream("t.csv.zst", "zstd") as file:
        file.write(frame.to_csv(index=False).encode())
    return "t.csv.zst"


FORMS = {
    **{suffix: saved(f"t.csv.{suffix}") for suffix in ("gz", "bz2", "xz", "zip", "tar.gz")},
    "zst": zstandard,
    "json lines": lambda frame: frame.to_json("t.jsonl", orient="records", lines=True) or "t.jsonl",
    "json": lambda frame: frame.to_json("t.json", orient="records", indent=1) or "t.json",
    "arff": arff,
    "runs of spaces": aligned,
    "single quotes": saved("t.csv", quotechar="'", quoting=1),
    "parquet parts": in_parts,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_model_and_answers(form, people_model):
    path, expected = FORMS[form](people()), people_model
    model = quick(path)
    assert same_weights(model, expected)
    np.testing.assert_allclose(
        predicted(model, path)["p_large"], expected.predict_proba(people())[:, 0], atol=1e-5
    )
    assert (model.predict(path) == expected.predict(people())).all()


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_columns_keep_their_numbers(zero_based):
    inputs, labels = blobs()
    dump_svmlight_file(inputs, labels, "train.txt", zero_based=zero_based)
    inputs[:, [0, 3]] = 0
    dump_svmlight_file(inputs, labels, "new.txt", zero_based=zero_based)
    model = quick("train.txt")
    np.testing.assert_allclose(
        predicted(model, "new.txt")["p_0"], model.predict_proba(inputs)[:, 0], atol=1e-5
    )


def test_json_lines_whose_records_lack_keys(monkeypatch, people_model):
    monkeypatch.setattr("densefit.data.batches.CELLS_PER_BATCH", 1)
    lines = ['{"height": 1.7, "region": "EU"}'] * 30 + ['{"income": 5000}']
    assert len(predicted(people_model, write("new.jsonl", *lines))) == 31


def test_parquet_with_nanoseconds_and_binary_ids():
    times = pa.array(1_700_000_000_123_456_789 + np.arange(60) % 7 * 10**14, pa.timestamp("ns"))
    table = pa.table({"id": [bytes([255, n]) for n in range(60)], "at": times, "y": [0, 1] * 30})
    pyarrow.parquet.write_table(table, "t.parquet")
    model = quick("t.parquet")
    assert (kinds(model), predicted(model, "t.parquet")["id"][10]) == ({"at": "date"}, "ff0a")


@pytest.mark.parametrize("size", [40, 10**6])
@pytest.mark.parametrize(
    ("delimiter", "written", "meant"),
    [
        ("\t", '"Big" one', '"Big" one'),
        ("\t", '"Big one', '"Big one'),
        (",", '"Big" one', '"Big" one'),
        (",", ' "a, b"', "a, b"),
        (",", '"two\n""lines"""', 'two\n"lines"'),
        (",", '5" disk', '5" disk'),
        (",", "x" * 200_000, "x" * 200_000),
    ],
    ids=range(7),
)
def test_awkward_cells(delimiter, written, meant, size, monkeypatch):
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", size)
    rows = [
        ["n", "part", "y"],
        *([str(n % 7), ("plain", written)[n % 5 == 3], "ab"[n % 2]] for n in range(30)),
    ]
    model = quick(write("t.txt", *map(delimiter.join, rows)), validation=0)
    assert set(model.schema.columns[1].categories) == {"plain", meant}
    assert model.metrics["train"]["rows"] == 30


def test_repeated_names_are_matched_without_the_target():
    rows = [f"{k},{a:.2f},{b:.2f}" for (a, b), k in zip(*blobs(60, 2, 2))]
    model = quick(write("t.csv", "y,score,score", *rows), target="y")
    assert model.encode(write("new.csv", "score,score", "1,2")).tolist() == [[1, 2]]


def test_pixels_packed_into_one_cell():
    images, labels = stripes(40, side=8, channels=1)
    rows = (
        f"{k},{' '.join(map(str, image.ravel()))},{'AB'[n // 30]}"
        for n, (image, k) in enumerate(zip(images, labels))
    )
    path = write("faces.csv", "emotion,pixels,Usage", *rows)
    np.testing.assert_array_equal(quick(path).encode(path), images)


def test_transposed_idx_files_gzipped_twice():
    images, labels = stripes(40, channels=1)
    folder = write_idx(
        Path("set"), images[..., 0].swapaxes(1, 2), labels, "train-{}-idx{}-ubyte.gz"
    )
    (folder / "train-labels-idx1-ubyte.gz").write_bytes(
        gzip.compress(gzip.compress(idx_bytes(labels)))
    )
    model = quick(folder, transpose=True)
    Image.fromarray(images[0, ..., 0]).save("upright.png")
    assert same_weights(model, quick(images, labels))
    np.testing.assert_array_equal(model.encode("upright.png"), model.encode(folder)[:1])


def loose_pictures(folder, images, first=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, first):
        Image.fromarray(image).save(f"{folder}/{number}.png")


@pytest.mark.parametrize(
    ("table", "header", "row", "given"),
    [
        ("set/labels.csv", "file,label", "{n}.png,{name}", "set"),
        ("set/labels.csv", "file,label", "{n}.png,{name}", "set/labels.csv"),
        ("set/train.csv", "kind,path", "{name},train\\{n}.png", "set/train.csv"),
        ("set/trainLabels.csv", "id,label", "{n},{name}", "set"),
        ("set/train/_classes.csv", "filename,across,down", "{n}.png,{across},{down}", "set"),
    ],
)
def test_pictures_that_a_table_lists(table, header, row, given):
    images, labels = stripes(40)
    loose_pictures("set/train", images[:30]), loose_pictures("set/test", images[30:], 30)
    write("set/sample_submission.csv", "id,label", *(f"{n},across" for n in range(30, 40)))
    names = np.array(["across", "down"])[labels]
    write(
        table,
        header,
        *(row.format(n=n, name=names[n], across=1 - k, down=k) for n, k in enumerate(labels[:30])),
    )
    model = quick(given)
    assert model.classes.tolist() == ["across", "down"]
    assert same_weights(model, quick(images[:30], names[:30]))
    assert same_weights(model, quick([f"set/train/{n}.png" for n in range(30)], names[:30]))
    assert len(predicted(model, "set/test")) == 10
    assert len(model.evaluate(given).scored.labels) == 30
    assert len(predicted(model, write("set/new.csv", "file", "test/31.png", "32.png"))) == 2


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("Training Set", "Testing Set"),
        ("all/train/train", "all/test"),
        ("trainset", "testset"),
    ],
)
def test_levels_under_other_names(train, test):
    images, labels = stripes(30)
    (
        write_pictures(Path("set", train), images[:20], labels),
        write_pictures(Path("set", test), images[20:], labels),
    )
    model = quick("set")
    assert (model.classes.tolist(), model.metrics["test"]["rows"]) == (["0", "1"], 10)


@pytest.mark.parametrize("names", [["train", "test"], ["Train", "car"], ["x_train", "x_test"]])
def test_train_and_test_are_never_classes(names):
    assert "train or test is never a class" in refusal(
        "train", write_pictures(Path("set"), stripes(8)[0], names * 4)
    )


def test_classes_that_only_mention_a_train():
    names = ["freight_train", "test_tube"]
    assert quick(write_pictures(Path("set"), stripes(8)[0], names * 4)).classes.tolist() == names


def test_a_nul_in_a_label():
    people().assign(size=["a\0", "b"] * 100).to_csv("t.csv", index=False, escapechar="\\")
    model = quick("t.csv", out="run")
    assert set(model.predict(people())) <= set(model.classes) == {"a\0", "b"}


def test_running_out_of_memory_is_not_called_damage(monkeypatch):
    def exhausted(*_):
        raise pa.ArrowMemoryError

    people().to_csv("t.csv", index=False)
    monkeypatch.setattr("pyarrow.csv.read_csv", exhausted)
    assert "not enough memory" in refusal("train", "t.csv")


def test_an_archive_of_several_tables_names_them():
    for name in ("a", "b"):
        write(f"set/{name}.csv", "x,y", "1,2")
    assert "'a.csv'" in refusal("train", shutil.make_archive("set", "zip", "set"))


def test_records_and_a_frame_of_paths(people_model):
    model = people_model
    records = people(3).to_dict("records")
    np.testing.assert_array_equal(model.predict_proba(records), model.predict_proba(people(3)))
    assert model.predict(records[0]).tolist() == model.predict(people(3))[:1].tolist()
    images, labels = stripes(20)
    loose_pictures("set", images)
    frame = pd.DataFrame({"file": [f"set/{n}.png" for n in range(20)], "label": labels})
    assert same_weights(quick(frame), quick(images, labels))
    assert (
        len(densefit.DenseClassifier(epochs=1).fit(frame["file"], labels).predict(frame["file"]))
        == 20
    )
