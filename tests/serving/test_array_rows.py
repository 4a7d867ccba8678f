"""Served matrices and images, whose schemas would take any string for a path."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, stripes
from PIL import Image
from scipy import sparse

from densefit.serving import images
from densefit.support.limits import Limit


@pytest.fixture(scope="module")
def matrix(serve):
    return serve(*blobs())


@pytest.fixture(scope="module")
def pictures(serve):
    return serve(*stripes())


def file_of(image, format="PNG"):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(file := io.BytesIO(), format)
    return file.getvalue()


def as_base64(content):
    return base64.b64encode(content).decode()


def test_a_matrix_is_answered_as_by_the_command(matrix):
    np.save("rows.npy", rows := blobs(5, seed=1)[0] * [[1], [100], [1], [1], [1]])
    answers = matrix.answer(rows.tolist())
    matrix.assert_as_command(answers, "rows.npy")
    matrix.assert_as_command(matrix.answer(rows.tolist(), explain=1), "rows.npy", "--explain")
    assert [bool(each["notices"]) for each in answers] == [False, True, False, False, False]
    assert matrix.answer(rows[0].tolist()) == answers[0]


def test_a_wide_sparse_matrix_takes_indices_and_values(serve):
    rows = sparse.random_array((100, 5000), density=0.001, format="csr", rng=0)
    served = serve(rows, np.arange(100) % 2)
    np.save("rows.npy", rows[:2].toarray())
    first = rows[:1]
    listed = {"indices": first.indices[::-1].tolist(), "values": first.data[::-1].tolist()}
    body = [listed, rows[1:2].toarray()[0].tolist()]
    served.assert_as_command(served.answer(body), "rows.npy")
    assert len(served.answer(body, explain=1)) == 2


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ([1, 2, 3], "a list of 4 numbers, not 3"),
        ([1, "2", 3, 4], "column 2"),
        ([1, 2, None, 4], "column 3"),
        ([1, 2, 3, 10**400], "column 4"),
        ([[1, 2, 3, 4]] * 4, "column 1"),
        ({"indices": [4], "values": [1]}, "from 0 to 3"),
        ({"indices": [1, 1], "values": [1, 2]}, "an index of its own"),
        ({"indices": [1], "values": "rows.npy"}, "lists of numbers"),
        ({"indices": [1], "values": [10**400]}, "the indices and values"),
        ("rows.npy", "a list of 4 numbers"),
    ],
)
def test_a_wrong_row_of_a_matrix_is_named(matrix, row, said):
    np.save("rows.npy", blobs(1)[0])
    refusal = matrix.refusal([[1, 2, 3, 4], row])
    assert refusal["row"] == 1 and said in refusal["error"]


def test_every_way_to_send_an_image_gives_one_answer(pictures):
    image = stripes(1, seed=1)[0][0]
    text, answer = as_base64(file_of(image)), pictures.answer(file_of(image))
    np.save("image.npy", image[None])
    pictures.assert_as_command([answer], "image.npy")
    ways = [text, f"data:image/png;base64,{text}", image.tolist(), (image / 255).tolist()]
    for way in [*ways, image.transpose(2, 0, 1).tolist()]:
        assert pictures.answer(way) == pictures.answer({"image": way}) == answer
        assert pictures.answer([way]) == [answer]
    np.save("images.npy", [image, 255 - image])
    pictures.assert_as_command(pictures.answer([text, (255 - image).tolist()]), "images.npy")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP"])
def test_a_file_of_any_size_is_read_as_by_the_command(pictures, format):
    content = file_of(Image.fromarray(stripes(1)[0][0]).resize((900, 700)), format)
    Path(name := f"photo.{format.lower()}").write_bytes(content)
    pictures.assert_as_command([pictures.answer(content)], name, but=("notices", "id"))


def test_no_path_or_url_is_read(pictures, tmp_path):
    (path := tmp_path / "photo.png").write_bytes(file_of(stripes(1)[0][0]))
    for name in (str(path), path.name, path.as_uri(), "."):
        for body in (name, [name], [[name]], {"image": name}, {"image": [name]}, name.encode()):
            pictures.refusal(body)
    assert "no path or URL" in pictures.refusal({"image": path.name})["error"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"", "none of the formats"),
        (file_of(stripes(1)[0][0])[:200], "damaged"),
        (file_of(stripes(1)[0][0], "EPS"), "none of the formats"),
        (file_of(np.full((9, 9), np.nan, np.float32), "TIFF"), "NaN or infinity"),
        ({"picture": "AAAA"}, "the key 'image'"),
        ({"image": "é"}, "not base64"),
        ({"image": []}, "shape (0,)"),
        ([[0] * 5] * 5, "shape (5, 5)"),
        ({"image": [[0, 1], [2]]}, "unequal lengths"),
        ({"image": [[[[0]]]]}, "lists of numbers"),
        (np.full((12, 12, 3), 1e9).tolist(), "the pixels run from"),
        (np.full((12, 12, 3), 1e300).tolist(), "must lie within"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_image_is_refused(pictures, body, said):
    assert said in pictures.refusal(body)["error"]


def test_images_have_no_explanations(pictures):
    assert "not of images" in pictures.refusal(file_of(stripes(1)[0][0]), explain=1)["error"]


@pytest.mark.parametrize("side", [8000, 20_000])
def test_a_huge_picture_is_refused_by_its_header(pictures, side):
    assert "pixels" in pictures.refusal(b"P5 %d %d 255 " % (side, side), 413)["error"]


def test_the_pictures_of_a_request_share_the_limit(pictures, monkeypatch):
    monkeypatch.setattr(images, "PIXELS", Limit(2 * 12 * 12, "pixels"))
    text = as_base64(file_of(stripes(1)[0][0]))
    assert len(pictures.answer([text] * 2)) == 2
    assert pictures.refusal([text] * 3, 413)["row"] == 2


def test_a_pretrained_encoder_gets_the_whole_picture(serve, torch):
    import transformers

    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    transformers.Dinov2Model(transformers.Dinov2Config(**shape)).save_pretrained("tiny")
    transformers.BitImageProcessor(crop_size=32, size=32).save_pretrained("tiny")
    served, image = serve(*stripes(20), encoder="tiny"), stripes(1, side=90)[0][0]
    Path("photo.png").write_bytes(content := file_of(image))
    served.assert_as_command([served.answer(content)], "photo.png", but=("notices", "id"))
    assert "times as long" in served.refusal(file_of(np.zeros((1, 101), np.uint8)))["error"]
