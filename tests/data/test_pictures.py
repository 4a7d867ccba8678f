from pathlib import Path

import numpy as np
import pytest
from helpers import barely, command, quick, refusal, same_weights, stripes, write, write_pictures
from PIL import Image

from densefit.support import limits

# Dark at the top left, light at the bottom right, and unlike any turn of itself.
RAMP = np.add.outer(np.arange(40) * 4, np.arange(60)).astype(np.uint8)


@pytest.fixture(scope="module")
def levels():
    """A function from a picture's path to the grey levels that a model of its size gets."""
    images = np.random.default_rng(0).integers(256, size=(8, *RAMP.shape), dtype=np.uint8)
    model = barely(images, [0, 1] * 4)
    return lambda path: model.encode(path)[0, ..., 0].astype(float)


def test_exif_orientation_is_undone(levels):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save("turned.jpg", exif=exif, quality=95)
    np.testing.assert_allclose(levels("turned.jpg"), RAMP, atol=3)


def test_sixteen_bits_are_scaled(levels):
    Image.fromarray(RAMP.astype(np.uint16) * 257).save("deep.png")
    np.testing.assert_array_equal(levels("deep.png"), RAMP)


@pytest.mark.parametrize(("ink", "expected"), [(0, 255 - RAMP), (255, RAMP)])
def test_ink_on_transparency_is_composited(ink, expected, levels):
    Image.fromarray(np.dstack([np.full_like(RAMP, ink)] * 3 + [RAMP])).save("ink.png")
    np.testing.assert_allclose(levels("ink.png"), expected, atol=1)


def test_mixed_modes_sizes_and_suffixes_read_alike():
    for folder in ("a", "b"):
        Path("set", folder).mkdir(parents=True)
        for zoom, (mode, name) in enumerate(
            [("L", "1.png"), ("P", "2.GIF"), ("RGB", "3.JPEG"), ("CMYK", "4.jpg")], 2
        ):
            Image.fromarray(RAMP).resize((60 * zoom**2, 40 * zoom**2)).convert(mode).save(
                f"set/{folder}/{name}"
            )
    images = barely("set").encode(sorted(Path("set").glob("*/*")))
    assert images.shape[:3] == (8, 21, 32)
    assert np.ptp(images.astype(int), axis=0).max() <= 3


def test_litter_is_skipped():
    images, labels = stripes(8)
    folder = write_pictures(Path("set"), images, labels)
    for name in (
        ".DS_Store",
        "0/._x.png",
        "__MACOSX/0/y.png",
        ".ipynb_checkpoints/z.png",
        "1/.ipynb_checkpoints/z.png",
        "1/Thumbs.db",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"litter")
    clean = write_pictures(Path("clean"), images, labels)
    model = barely(folder, validation=0)
    assert same_weights(model, barely(clean, validation=0))
    assert (model.classes.tolist(), model.metrics["train"]["rows"]) == (["0", "1"], 8)
    np.testing.assert_array_equal(model.encode(sorted(clean.glob("0/*"))), images[::2])


def test_damaged_files_are_all_named_and_can_be_skipped():
    folder = write_pictures(Path("set"), *stripes(20))
    for path in (folder / "0/000.png", folder / "1/019.png"):
        path.write_bytes(path.read_bytes()[:150])
    message = refusal("train", folder)
    assert all(part in message for part in ("000.png", "019.png", "--skip-damaged"))
    assert quick(folder, skip_damaged=True, validation=0).metrics["train"]["rows"] == 18


def test_split_levels_match_classes_by_name():
    levels = np.repeat([20, 120, 220], 10).astype(np.uint8)[:, None, None]
    images, second, third = levels + np.random.default_rng(0).integers(
        8, size=(3, 30, 12, 12), dtype=np.uint8
    )
    names = np.repeat(["a", "b", "c"], 10)
    write_pictures(Path("set/train"), images, names)
    write_pictures(Path("set/val"), second[::5], names[::5])
    write_pictures(Path("set/test"), third[10:], names[10:])
    metrics = quick("set", epochs=60, out="run", report=False).metrics
    assert (metrics["validation"]["rows"], metrics["test"]["recall"]) == (6, {"b": 1, "c": 1})
    assert "accuracy 100.0%" in " ".join(command("evaluate", "run", "set").stdout.split())
    lines = command("predict", "run", "set/test/c", "set/train/a/000.png").stdout.splitlines()
    assert [line.split(",")[1] for line in lines] == ["label", *"c" * 10, "a"]


def test_too_many_pixels(monkeypatch):
    monkeypatch.setattr(limits, "PIXELS", limits.Limit(100, "pixels"))
    assert "144 pixels; the limit is 100" in refusal(
        "train", write_pictures(Path("set"), *stripes(4))
    )


def test_a_list_may_name_its_pictures_without_suffixes():
    images, labels = stripes(8)
    write_pictures(Path("set"), images, ["all"] * 8)
    write("set/labels.csv", "id,kind", *(f"{n:03},{label}" for n, label in enumerate(labels)))
    np.testing.assert_array_equal(barely("set/labels.csv").encode("set/labels.csv"), images)
    write("set/sales.csv", "id,area,price", *(f"{n:03},{n * n},{n % 5}" for n in range(8)))
    assert barely("set/sales.csv").schema.kind == "table"


def test_a_column_beside_pictures_is_not_dropped_unasked():
    write_pictures(Path("set"), stripes(8)[0], ["all"] * 8)
    write("set/t.csv", "photo,area,sold", *(f"all/{n:03}.png,{n * n},{n % 2}" for n in range(8)))
    assert "--ignore" in refusal("train", "set/t.csv")
    assert barely("set/t.csv", ignore="area").schema.image_shape == (12, 12, 3)
    assert barely("set/t.csv", ignore="photo").schema.column_names == ["area"]


def test_a_class_that_is_named_like_a_part_is_not_lost():
    names = ["expired", "invalid", "valid"] * 3
    write_pictures(Path("set"), stripes(9)[0], names)
    assert "valid cannot be a class" in refusal("train", "set")
    write("set/t.csv", "file,label", *(f"{n:03}.png,{name}" for n, name in enumerate(names)))
    model = barely("set/t.csv")
    assert model.classes.tolist() == names[:3]
    assert model.evaluate("set/t.csv").support.tolist() == [3, 3, 3]
