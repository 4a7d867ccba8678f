"""Predicting from files to a file, in memory that does not grow with the rows."""

import csv
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from densefit.data.options import ReadOptions
from densefit.data.streams import input_chunks
from densefit.features.forms import ImageForm, Surprises, TableForm, describe_surprises
from densefit.model.model import MODEL_FILE, Model, load
from densefit.support.errors import DensefitError
from densefit.support.files import replacing
from densefit.support.progress import log, printable

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


class Prediction(NamedTuple):
    id_name: str
    id: Any
    class_number: int
    probabilities: list[float]


def write_predictions(
    model_path: Path,
    sources: Sequence[str],
    out: Path | None,
    options: ReadOptions,
    as_json_lines: bool,
    views: int | None,
    seen_folder: Path | None,
) -> None:
    """Write to `out`, which changes only once every input has been read, or to standard output."""
    model = load(model_path)
    suffix = out.suffix.lower() if out else ""
    write = write_json_lines if as_json_lines or suffix in (".jsonl", ".ndjson") else write_csv
    predictions = predict_files(model, sources, options, views, seen_folder)
    if out is None:
        write(model, predictions, sys.stdout)
        return
    read = [model_path, model_path / MODEL_FILE, *map(Path, sources)]
    if out.is_file() and any(path.exists() and out.samefile(path) for path in read):
        raise DensefitError(f"{out} is also an input; choose another --out")
    with replacing(out, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write(model, predictions, file)


def predict_files(
    model: Model,
    sources: Sequence[str],
    options: ReadOptions,
    views: int | None = None,
    seen_folder: Path | None = None,
) -> Iterator[Prediction]:
    form = model.record.form
    if seen_folder and not (isinstance(form, ImageForm) and form.shape[2] in (1, 3)):
        raise DensefitError("only a model of grey or colour images can save what it saw")
    surprises: Surprises = Counter()
    id_column, done = form.id_column if isinstance(form, TableForm) else None, 0
    for chunk in input_chunks(sources, options, form.template, id_column):
        rows = form.encode(chunk.inputs, surprises)
        # One image alone in an array file was cut into as many ids as it has rows.
        ids = chunk.ids[: rows.shape[0]]
        if seen_folder:
            _save_seen(rows, ids, done, seen_folder)
        done += len(ids)
        logs = model.log_probabilities(rows, views=views)
        for id_, number, row in zip(ids, logs.argmax(axis=1).tolist(), np.exp(logs)):
            yield Prediction(chunk.id_name, id_, number, row.tolist())
    for notice in describe_surprises(surprises):
        log.warning("%s", notice)


def write_csv(model: Model, predictions: Iterable[Prediction], file: IO[str]) -> None:
    def cell(value: object) -> str:
        text = printable(value) if is_terminal else str(value)
        return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text

    is_terminal, writer = file.isatty(), csv.writer(file, lineterminator="\n")
    names = model.record.classes.names
    labels = [cell(name) for name in names]
    for position, each in enumerate(predictions):
        if not position:
            writer.writerow(map(cell, [each.id_name, "label", *(f"p_{name}" for name in names)]))
        writer.writerow(
            [cell(each.id), labels[each.class_number], *(f"{p:.6g}" for p in each.probabilities)]
        )


def write_json_lines(model: Model, predictions: Iterable[Prediction], file: IO[str]) -> None:
    classes, names = model.record.classes.values, model.record.classes.names
    for each in predictions:
        probabilities = dict(zip(names, each.probabilities))
        line = {"id": each.id, "label": classes[each.class_number], "probabilities": probabilities}
        file.write(json.dumps(line) + "\n")


def _save_seen(images: np.ndarray, ids: Sequence[Any], done: int, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, (image, id_) in enumerate(zip(images, ids), start=done + 1):
        picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        picture.save(folder / f"{number}-{Path(str(id_)).stem}.seen.png")
