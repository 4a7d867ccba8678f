import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import (
    blobs,
    command,
    notices,
    predicted,
    quick,
    real_data,
    refusal,
    stripes,
    write_pictures,
)
from PIL import Image

import densefit

PICTURES, SENTENCES = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def tiny(torch):
    """An encoder of pictures with random weights, in a folder."""
    import transformers

    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    transformers.Dinov2Model(transformers.Dinov2Config(**shape, image_size=16)).save_pretrained(
        "tiny"
    )
    settings = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
    Path("tiny/preprocessor_config.json").write_text(
        json.dumps(settings | {"image_processor_type": "BitImageProcessor"})
    )
    return "tiny"


def test_a_few_real_photos_are_enough(torch):
    folder = real_data("ants-and-bees")
    train, test = (sorted(part.glob("*/*")) for part in sorted(folder.glob("t*"), reverse=True))
    train, test = train[::10], test[::3]
    model = densefit.train(train, [path.parent.name for path in train], encoder=PICTURES)
    assert np.mean(model.predict(test) == [path.parent.name for path in test]) > 0.85
    model.save("model")
    assert densefit.load("model").schema.encoder.name == PICTURES


def test_a_sentence_encoder_knows_words_that_training_lacked(torch):
    words = {"animal": "dog cat horse cow sheep goat", "fruit": "apple pear plum grape lemon peach"}
    rows = [
        (f"{start} {word}", kind)
        for kind, listed in words.items()
        for word in listed.split()
        for start in ("I saw a", "here is the", "that is my", "look, a", "we like this")
    ]
    frame = pd.DataFrame(rows, columns=["note", "kind"])
    model = densefit.train(frame, text=["note"], encoder=SENTENCES)
    new = pd.DataFrame({"note": ["a rabbit", "a banana", "the old donkey over there", "cherry"]})
    assert model.predict(new).tolist() == ["animal", "fruit"] * 2
    np.testing.assert_allclose(
        model.predict_proba(new[:1]), model.predict_proba(new)[:1], atol=1e-4
    )
    assert "and encoding it" in notices(model.export, "model.onnx")[1][0]
    _, found = onnxruntime.InferenceSession("model.onnx").run(None, model.onnx_terms(new))
    np.testing.assert_allclose(found, model.predict_proba(new), atol=1e-4)
    with pytest.raises(densefit.DensefitError, match="encodes texts, and this data has pictures"):
        quick(*stripes(), encoder=SENTENCES)


def test_folders_lists_and_every_task_and_each_picture_is_encoded_once(tiny, monkeypatch):
    from densefit.features.pretrained.running import Runner

    seen, run = [], Runner.__call__
    monkeypatch.setattr(
        Runner, "__call__", lambda self, items: seen.extend(items) or run(self, items)
    )
    images, labels = stripes(60, side=70)
    folder = write_pictures(Path("photos"), images, labels)
    assert command("train", folder, "--encoder", tiny, "--out", "run").exit_code == 0
    model, paths = densefit.load("run"), sorted(folder.glob("*/*"))
    assert set(pd.read_csv("run/out_of_fold.csv")["file"]) == set(map(str, paths))

    amounts, flags = np.linspace(0, 9, 60), np.random.default_rng(0).integers(2, size=(60, 3))
    pd.DataFrame({"file": paths, "price": amounts}).to_csv("list.csv", index=False)
    assert quick("list.csv", encoder=tiny).task == "regression"
    assert quick(paths, flags, encoder=tiny).predict(paths[:2]).shape == (2, 3)
    expected = model.predict_proba(paths)
    np.testing.assert_allclose(predicted(model, folder).filter(like="p_"), expected, atol=1e-5)
    assert sum(picture.width == 70 for picture in seen) == 60
    for same in (Image.open(paths[0]), images[0]):
        reading = model if isinstance(same, Image.Image) else quick(images, labels, encoder=tiny)
        np.testing.assert_allclose(reading.encode(same), model.encode(paths[:1]), atol=1e-4)

    assert "32 numbers for each picture" in notices(model.export, "model.onnx")[1][0]
    session = onnxruntime.InferenceSession("model.onnx")
    np.testing.assert_allclose(
        session.run(None, {"inputs": model.encode(paths)})[1], expected, atol=1e-4
    )


def test_moved_or_changed_weights_are_noticed(tiny):
    folder = write_pictures(Path("photos"), *stripes(20))
    quick(folder, encoder=tiny).save("model")
    shutil.move(tiny, "moved")
    assert "--encoder" in refusal("predict", "model", folder)
    assert command("predict", "model", folder, "--encoder", "moved").exit_code == 0
    weights = Path("moved/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"1234")
    assert "not those that" in refusal("predict", "model", folder, "--encoder", "moved")


def test_an_encoder_s_own_code_never_runs(tiny):
    Path(tiny, "own.py").write_text("open('ran', 'w')")
    named = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    Path(tiny, "config.json").write_text(json.dumps({"model_type": "own", "auto_map": named}))
    with pytest.raises(densefit.DensefitError, match="without code of its own"):
        quick(*stripes(20), encoder=tiny)
    assert not Path("ran").exists()


def test_what_is_missing_is_named(torch, monkeypatch):
    def fail(*_arguments, **_options):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    with pytest.raises(densefit.DensefitError, match="could not be downloaded: no route"):
        quick(*stripes(20), encoder="nobody/nothing")
    with pytest.raises(densefit.DensefitError, match="needs pictures, or a column of text"):
        quick(*blobs(), encoder=PICTURES)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(densefit.DensefitError, match=r'pretrained extra.*pip install "torch'):
        quick(*stripes(20), encoder=PICTURES)
