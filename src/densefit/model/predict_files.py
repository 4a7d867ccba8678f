"""The work of `densefit predict`: from files to a file, in memory that does not grow with rows."""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL import Image

from densefit.data.options import ReadOptions
from densefit.data.sources import options_for
from densefit.data.tables.parts import input_files
from densefit.features.encoded import Encoded
from densefit.model.encoded_files import EncodedFiles
from densefit.model.loading import load
from densefit.model.model import find_model_file
from densefit.model.predictor import Predictor
from densefit.model.reference_group import reference_group
from densefit.model.writers import (
    Answered,
    choose_writer,
    holds_predictions,
    is_parquet,
    write_parquet,
    write_to_file,
)
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError, counted
from densefit.support.files import refuse_inputs, refuse_others_file, replacing
from densefit.support.notices import log
from densefit.support.thread_pool import ahead
from densefit.tasks.classes import Classes
from densefit.tasks.decisions import Decision, shown_decision
from densefit.tasks.task import AnswerOptions, Answers

# This bounds memory, since each number becomes a Python object and then a string to be written.
_ANSWERS_AT_ONCE = 250_000


class PredictOptions(NamedTuple):
    """The options of `densefit predict` that decide what is read and what is written."""

    reading: ReadOptions
    positive: str | None
    decide: str | None
    asked: AnswerOptions
    views: int | None = None  # The number of test-time augmentations of each image.
    seen_folder: Path | None = None
    explains: bool = False
    background: str | None = None  # The data that explanations are measured against.


def write_predictions(
    model_path: Path,
    sources: Sequence[str],
    given: PredictOptions,
    out: Path | None,
    as_json_lines: bool,
    overwrite: bool,
) -> None:
    """Write to `out`, which changes only once every input has been read, or to standard output."""
    model = load(find_model_file(model_path), encoder=given.reading.encoder)
    predictor = model.predictor.decided(given.decide, given.positive)
    if out:
        read = [*sources, given.background] if given.background else sources
        refuse_inputs([out], [find_model_file(model_path), *chain(*map(input_files, read))])
        refuse_others_file(out, holds_predictions, overwrite)
    answers = predict_files(predictor, sources, given)
    if out or not sys.stdout.isatty():  # On a screen, its last notices would land among the rows.
        answers = ahead(answers)
    if out is None:
        choose_writer(out, as_json_lines)(answers, sys.stdout)
        return
    if is_parquet(out) and not as_json_lines:
        with replacing(out) as file:
            write_parquet(answers, file)
    else:
        writer = choose_writer(out, as_json_lines)
        with replacing(out) as file:
            write_to_file(writer, answers, file)


def predict_files(
    predictor: Predictor, sources: Sequence[str], given: PredictOptions
) -> Iterator[Answered]:
    """Yield the predictions a chunk at a time, and give all the notices once, at the end."""
    schema = predictor.schema
    task = predictor.task
    files = EncodedFiles(schema, sources, given.reading)
    outside = predictor.outside_count()
    drift = predictor.drift_count()
    rows_at_once = max(1, _ANSWERS_AT_ONCE // task.width)
    is_grey_or_colour = schema.image_shape and schema.image_shape[-1] in (1, 3)
    if given.seen_folder and not is_grey_or_colour:
        raise DensefitError("only a model of grey or colour images can save what it saw")

    background = None
    if given.background is not None:
        background = _read_background(predictor, given.background, given.reading)

    done = 0
    flagged = 0
    for (id_name, ids, inputs), rows in files:
        if given.seen_folder:
            _save_seen(rows.cells(), ids, done, given.seen_folder)
        done += len(ids)
        outside.add(rows)
        if drift:
            drift.add(rows)
        # A file with no rows still gets its header, from one empty piece.
        pieces = slices(len(ids), rows_at_once) if len(ids) else [slice(0)]
        for piece in pieces:
            explained = inputs[piece] if given.explains else None
            answers = predictor.answers(
                rows[piece], given.asked, given.views, explained, background
            )
            if isinstance(task, Classes):
                flagged += _count_flagged(task, answers)
            yield Answered(id_name, ids[piece], answers)

    notices = outside.added_to(files.cell_notices)
    if drift:
        notices = drift.added_to(notices)
    files.file_notes.warn(*notices).notify()
    if isinstance(task, Classes) and (decision := shown_decision(task.decision, task.width)):
        noun = "image" if schema.image_shape else "row"
        positive = task.names[task.positive_index]
        for sentence in describe_flagged(positive, decision, flagged, done, noun):
            log.info("%s", sentence)


def _read_background(predictor: Predictor, source: str, reading: ReadOptions) -> Encoded:
    def read() -> tuple[Encoded, list[str]]:
        options = options_for(source, replace(reading, id_column=None))
        files = EncodedFiles(predictor.schema, [source], options)
        rows = Encoded.concatenate([rows for _, rows in files])
        files.file_notes.notify()
        return rows, files.cell_notices

    return reference_group(predictor, read)


def describe_flagged(
    positive: str, decision: Decision, flagged: int, total: int, noun: str
) -> list[str]:
    """Which rows a threshold flags, and how many. The report uses the same words."""
    chosen = f", chosen for {decision.criterion}" if decision.is_chosen else ""
    share = f" ({flagged / total:.1%})" if total else ""
    return [
        f"The model flags {positive!r} when its probability reaches the threshold of "
        f"{decision.threshold:.4g}{chosen}.",
        f"It flags {flagged:,} of {counted(total, noun)}{share}.",
    ]


def _save_seen(images: np.ndarray, ids: np.ndarray, done: int, folder: Path) -> None:
    """Save each image as the model saw it, numbered on from the `done` images before these."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, (image, id_) in enumerate(zip(images, ids), start=done + 1):
        picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        picture.save(folder / f"{number}-{Path(str(id_)).stem[:100]}.seen.png")


def _count_flagged(task: Classes, answers: Answers) -> int:
    """How many of these answers are the positive class."""
    return answers.columns["label"].tolist().count(task.values[task.positive_index])
