"""A new kind of input takes one class and one entry in the registry."""

import csv
import gzip
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import blobs, people, predicted, quick, same_weights
from scipy import sparse

from densefit.data import sources
from densefit.data.adapter import Source, TableFile
from densefit.data.options import ReadOptions


class Cards(TableFile):
    """A made-up file format: `name=value` lines, and an empty line after each row."""

    suffixes = (".cards",)

    def batches(self):
        cards = self.file.read().decode().strip().split("\n\n")
        rows = [dict(line.split("=") for line in card.splitlines()) for card in cards]
        for start in range(0, len(rows), 17):
            yield pa.RecordBatch.from_pylist(rows[start : start + 17])


class Address(Source):
    """A made-up source that is no file, as a database's URL is not."""

    def recognises(self):
        return isinstance(self.data, str) and self.data.startswith("people:")

    def batches(self):
        yield from pa.Table.from_pandas(people(int(self.data[7:]))).to_batches(17)


class Pieces(Source):
    """A made-up object in memory, whose batches are arrays."""

    def recognises(self):
        return isinstance(self.data, dict) and set(self.data) == {"pieces"}

    def batches(self):
        yield from self.data["pieces"]


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(sources, "SOURCES", [Cards, Address, Pieces, *sources.SOURCES])


@pytest.mark.parametrize("data", ["t.cards", "t.cards.gz", "t.zip", "people:200"])
def test_a_new_source_of_tables_trains_evaluates_and_predicts(data, people_model):
    rows = people().to_dict("records")
    text = "\n".join("".join(f"{name}={cell}\n" for name, cell in row.items()) for row in rows)
    Path("t.cards").write_bytes(text.encode())
    Path("t.cards.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.write("t.cards"), archive.writestr("README.md", "People")

    model, expected = quick(data), people_model
    assert same_weights(model, expected)
    assert model.evaluate(data).accuracy == expected.evaluate(people()).accuracy
    probabilities = expected.predict_proba(people())
    np.testing.assert_array_equal(model.predict_proba(data), probabilities)
    written = predicted(model, data)
    assert written["row"].tolist() == list(range(1, 201))
    np.testing.assert_allclose(written["p_large"], probabilities[:, 0], atol=1e-5)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_a_new_source_of_arrays_trains_evaluates_and_predicts(stored):
    matrix, labels = blobs()
    inputs, data = stored(matrix), {"pieces": list(map(stored, np.array_split(matrix, 7)))}
    model, expected = quick(data, labels), quick(inputs, labels)
    assert same_weights(model, expected)
    assert model.evaluate(data, labels).accuracy == expected.evaluate(inputs, labels).accuracy
    np.testing.assert_array_equal(model.predict_proba(data), expected.predict_proba(inputs))


@pytest.mark.parametrize("delimiter", ",;")
def test_text_is_read_as_the_csv_module_wrote_it_wherever_its_blocks_end(delimiter, monkeypatch):
    random, options = np.random.default_rng(0), ReadOptions(header=True, delimiter=delimiter)
    for _ in range(20):
        lengths = random.integers(6, size=(30, 3))
        rows = [["".join(random.choice(list('a,;"\n'), n)) + "z" for n in row] for row in lengths]
        with Path("t.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([["u", "v", "w"], *rows])
        monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", int(random.integers(1, 200)))
        table = sources.open_source("t.csv", options).read()
        assert np.transpose([cells.as_given() for cells in table.columns.values()]).tolist() == rows


def test_a_table_called_train_is_no_cifar_file(people_model):
    people().to_csv("train", index=False)
    assert same_weights(quick("train"), people_model)
