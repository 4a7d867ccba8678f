from pathlib import Path

import numpy as np
import pytest
from helpers import command, quick, refusal, stripes, write, write_pictures
from PIL import Image

from densefit.data.images.pictures import as_rgb, open_picture
from densefit.data.images.scale import PixelScale
from densefit.data.options import ReadOptions
from densefit.data.sources import load_dataset
from densefit.support import limits

# Dark at the top left, light at the bottom right, and unlike any turn of itself.
RAMP = np.add.outer(np.arange(40) * 4, np.arange(60)).astype(np.uint8)


def levels(path):
    return np.asarray(as_rgb(open_picture(Path(path)), PixelScale()).convert("L"), float)


def test_exif_orientation_is_undone():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save("turned.jpg", exif=exif, quality=95)
    np.testing.assert_allclose(levels("turned.jpg"), RAMP, atol=3)


def test_sixteen_bits_are_scaled():
    Image.fromarray(RAMP.astype(np.uint16) * 257).save("deep.png")
    np.testing.assert_array_equal(levels("deep.png"), RAMP)


@pytest.mark.parametrize(("ink", "expected"), [(0, 255 - RAMP), (255, RAMP)])
def test_ink_on_transparency_is_composited(ink, expected):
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
    images = load_dataset("set").train.inputs.images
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
    examples = load_dataset(folder).train
    assert examples.labels.tolist() == ["0"] * 4 + ["1"] * 4
    np.testing.assert_array_equal(examples.inputs.images[:4], images[::2])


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
    assert "accuracy 100.0%" in command("evaluate", "run", "set").stdout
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
    np.testing.assert_array_equal(load_dataset("set/labels.csv").train.inputs.images, images)
    write("set/sales.csv", "id,area,price", *(f"{n:03},{n * n},{n % 5}" for n in range(8)))
    assert load_dataset("set/sales.csv").train.inputs.shape == (8, 2)


def test_a_column_beside_pictures_is_not_dropped_unasked():
    write_pictures(Path("set"), stripes(8)[0], ["all"] * 8)
    write("set/t.csv", "photo,area,sold", *(f"all/{n:03}.png,{n * n},{n % 2}" for n in range(8)))
    assert "--ignore" in refusal("train", "set/t.csv")
    for ignored, shape in [("area", (8, 12, 12, 3)), ("photo", (8, 2))]:
        raw = load_dataset("set/t.csv", options=ReadOptions(ignore=(ignored,)))
        assert raw.train.inputs.shape == shape


def test_a_class_that_is_named_like_a_part_is_not_lost():
    names = ["expired", "invalid", "valid"] * 3
    write_pictures(Path("set"), stripes(9)[0], names)
    assert "valid cannot be a class" in refusal("train", "set")
    write("set/t.csv", "file,label", *(f"{n:03}.png,{name}" for n, name in enumerate(names)))
    assert load_dataset("set/t.csv").train.labels.tolist() == names
