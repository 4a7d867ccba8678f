"""Embeddings: the last hidden layer, as one vector for each row."""

import numpy as np
import pytest
from helpers import blobs, churners, command, predicted, quick, stripes
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import densefit


def test_the_output_layer_turns_an_embedding_into_the_scores():
    images, labels = stripes()
    model = quick(images, labels, hidden=(64, 24), batch_norm=True, dropout=0.2)
    vectors, last = model.embed(images), model.network.owned[-1]
    assert (vectors.shape, vectors.dtype) == ((120, 24), np.float32)
    scores = vectors @ last.weights.value.T + last.biases.value
    assert scores == pytest.approx(model.scores(model.encode(images)), abs=1e-4)
    assert model.embed(images[7]) == pytest.approx(vectors[7:8], abs=1e-5)


@pytest.mark.parametrize("settings", [{"folds": 2}, {"hidden": (), "epochs": 30}])
def test_neighbours_share_what_matters_and_ignore_noise(settings):
    inputs, labels = blobs(1500, columns=60)
    vectors = densefit.train(inputs[:1000], labels[:1000], **settings).embed(inputs[1000:])
    learnt, raw = (
        cross_val_score(KNeighborsClassifier(1), each, labels[1000:]).mean()
        for each in (vectors, inputs[1000:] / inputs.std(axis=0))
    )
    assert learnt > 0.95 > raw


def test_the_command_adds_a_column_for_each_number():
    frame = churners(300)
    frame.to_csv("rows.csv", index=False)
    model = quick(frame, target="months")
    written = predicted(model, "rows.csv", "--embed").filter(like="embedding_")
    assert list(written) == [f"embedding_{n}" for n in range(1, 17)]
    assert written.to_numpy() == pytest.approx(model.embed(frame), abs=1e-6)
    assert model.predict_frame(frame, embed=True)[list(written)].to_numpy() == pytest.approx(
        written
    )
    for out in ["out.csv", "out.jsonl"] * 2:  # It knows its own earlier output.
        arguments = "predicting.safetensors", "rows.csv", "--embed", "--out", out
        assert command("predict", *arguments).exit_code == 0
