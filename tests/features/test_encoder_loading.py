"""An encoder gives the encoding that its makers meant, or is refused."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from helpers import quick, stripes

import densefit
from densefit import DensefitError
from densefit.features.pretrained.encoder import Encoder

SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 32}
ATTENDING = SMALL | {"num_attention_heads": 2}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefg"]
TEXTS = ["a", "b c d e f g", "g f", "c c"]


@pytest.fixture
def transformers(torch):
    import transformers

    torch.manual_seed(0)
    return transformers


@pytest.fixture
def saved(transformers):
    """Save a text model with a tokenizer, in the folder `text`."""

    def save(model, words=WORDS, **options):
        model.save_pretrained("text")
        vocabulary = {word: place for place, word in enumerate(words)}
        transformers.BertTokenizer(vocab=vocabulary, **options).save_pretrained("text")
        return model.eval()

    return save


@pytest.fixture
def bert(transformers, saved):
    return saved(transformers.BertModel(transformers.BertConfig(vocab_size=12, **ATTENDING)))


def states(model, text):
    """The hidden states of one text, with no help from densefit or from a tokenizer."""
    import torch

    tokens = [WORDS.index(word) for word in ("[CLS]", *text.split(), "[SEP]")]
    return model(torch.tensor([tokens])).last_hidden_state[0].detach().numpy()


def assert_pools(encoder, model, pooling):
    expected = np.array([pooling(states(model, text)) for text in TEXTS])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(encoder(TEXTS), expected, atol=1e-5)


def write_json(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(content))


def mean(states):
    return states.mean(axis=0)


@pytest.mark.parametrize(
    ("settings", "pooling"),
    [
        ({}, mean),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda s: s[0]),
        ({"pooling_mode": "cls", "include_prompt": True}, lambda s: s[0]),
        ({"pooling_mode_lasttoken": True}, lambda s: s[-1]),
        ({"pooling_mode_max_tokens": True}, lambda s: s.max(axis=0)),
        ({"pooling_mode": "weightedmean"}, lambda s: np.arange(1, len(s) + 1) @ s),
        ({"pooling_mode": ["cls", "mean"]}, lambda s: np.append(s[0], mean(s))),
    ],
)
def test_texts_are_pooled_as_the_encoder_says(bert, settings, pooling):
    write_json("text/1_Pooling/config.json", settings)
    assert_pools(Encoder.open("text", False), bert, pooling)


def test_a_model_without_a_probe_keeps_the_pooling_that_it_was_trained_with(bert):
    write_json("text/1_Pooling/config.json", {"pooling_mode": "cls"})
    encoder = Encoder.open("text", False)
    encoder(TEXTS)
    assert_pools(msgspec.structs.replace(encoder, probe=None), bert, mean)


@pytest.mark.parametrize("kind", ["left padding", "no mask", "no pad token", "t5", "whole t5"])
def test_a_text_gets_in_a_batch_what_it_gets_alone(transformers, saved, kind):
    bert = transformers.BertConfig(vocab_size=12, **ATTENDING)
    t5 = transformers.T5Config(
        vocab_size=12, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2
    )
    model = {
        "left padding": lambda: saved(transformers.BertModel(bert), padding_side="left"),
        "no pad token": lambda: saved(transformers.BertModel(bert), pad_token=None),
        "no mask": lambda: saved(
            transformers.FNetModel(transformers.FNetConfig(vocab_size=12, **SMALL))
        ),
        "t5": lambda: saved(transformers.T5EncoderModel(t5)),
        "whole t5": lambda: saved(transformers.T5ForConditionalGeneration(t5)).encoder,
    }[kind]()
    assert_pools(Encoder.open("text", False), model, mean)


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta", "t5"])
def test_a_folder_without_its_tokenizer_is_refused(transformers, kind):
    config = transformers.AutoConfig.for_model(kind, vocab_size=200, **ATTENDING)
    transformers.AutoModel.from_config(config).save_pretrained("bare")
    with pytest.raises(DensefitError, match="tokenizer"):
        Encoder.open("bare", False)


def test_unknown_or_missing_pooling_is_refused(bert):
    write_json("text/modules.json", [{"type": "sentence_transformers.Pooling", "path": "pool"}])
    with pytest.raises(DensefitError, match="pooling settings, pool, are missing"):
        Encoder.open("text", False)
    write_json("text/pool/config.json", {"pooling_mode": "median"})
    with pytest.raises(DensefitError, match="pooling mode 'median'"):
        Encoder.open("text", False)


def test_missing_weights_are_refused_only_if_they_are_used(bert):
    from safetensors.torch import load_file, save_file

    def remove(part):
        weights = load_file("text/model.safetensors")
        kept = {name: each.clone() for name, each in weights.items() if part not in name}
        save_file(kept, "text/model.safetensors", {"format": "pt"})

    remove("pooler")
    assert_pools(Encoder.open("text", False), bert, mean)
    remove("key.bias")
    with pytest.raises(DensefitError, match=r"lacks weights that it needs.*key\.bias"):
        Encoder.open("text", False)


@pytest.mark.parametrize("change", ["vocabulary", "pooling"])
def test_the_probe_notices_a_change_beside_the_weights_even_with_cached_encodings(
    bert, saved, change
):
    frame = pd.DataFrame({"note": TEXTS * 10, "kind": [0, 1] * 20})
    model = quick(frame, text=["note"], encoder="text", backend="numpy")
    model.save("model")
    expected = model.predict_proba(frame)
    shutil.copytree("text", "original")
    if change == "vocabulary":
        saved(bert, [*WORDS[:5], *"gfedcba"])
    else:
        write_json("text/1_Pooling/config.json", {"pooling_mode": "cls"})
    Encoder.open("text", False)(TEXTS)
    with pytest.raises(DensefitError, match="no longer encodes as it did"):
        densefit.load("model").predict(frame)
    found = densefit.load("model", encoder="original").predict_proba(frame)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("kind", ["mae", "clip"])
def test_pictures_are_encoded_whole_and_alike_each_time(transformers, torch, kind):
    from PIL import Image

    vision = ATTENDING | {"image_size": 32, "patch_size": 8}
    if kind == "mae":
        model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**vision))
        saved = processor = transformers.ViTImageProcessorPil(size=32)
    else:
        text = ATTENDING | {"vocab_size": 10}
        model = transformers.CLIPModel(
            transformers.CLIPConfig(text_config=text, vision_config=vision)
        )
        processor = transformers.CLIPImageProcessorPil(size=32, crop_size=32)
        saved = transformers.CLIPProcessor(processor, transformers.CLIPTokenizer())
    model.save_pretrained("pictures")
    saved.save_pretrained("pictures")
    model.config.mask_ratio = 0.0

    pictures = list(map(Image.fromarray, stripes(3, side=40)[0]))
    pixels = processor(pictures, return_tensors="pt")["pixel_values"]
    tokens = getattr(model.eval(), "vision_model", model)(pixels).last_hidden_state.detach()
    expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
    np.testing.assert_allclose(Encoder.open("pictures", True)(pictures), expected, atol=1e-5)


def test_a_half_filled_hub_cache_is_completed_or_refused(transformers, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    transformers.AutoModel.from_pretrained(SENTENCES)
    assert not list(Path("hub").rglob("tokenizer.json"))
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(DensefitError):
            Encoder.open(SENTENCES, False)
        offline.setattr(constants, "HF_HUB_OFFLINE", False)
        transformers.AutoTokenizer.from_pretrained(SENTENCES)
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(DensefitError, match=r"hub cannot be reached|incomplete"):
            Encoder.open(SENTENCES, False)
    encoder = Encoder.open(SENTENCES, False)
    assert list(Path("hub").rglob("1_Pooling/config.json"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    dog, puppy, tax = encoder(["a dog", "a puppy", "a tax"])
    assert dog @ puppy > 0.7 > 0.4 > dog @ tax
    assert Encoder.open(SENTENCES, False) == encoder
