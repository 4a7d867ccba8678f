"""Writing answers as CSV or JSON Lines, and knowing such a file again."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from densefit.data.spelling import as_text
from densefit.data.tables.packing import TABLE_SUFFIXES
from densefit.support.errors import DensefitError
from densefit.support.progress import printable
from densefit.targets.target import Answers

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_EFFECT = re.compile("effect_")
_PLAIN_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
_OWN_HEADER = re.compile(
    r"(labels?(\np_.*)+|prediction\nlower\nupper|\n?(prediction_(.*)\nlower_\4\nupper_\4\n?)+)"
    r"(\noutside_training)?(\n(reason|value|effect)_\d|\nexplained\nbaseline(\neffect_of_.*)+)*"
)
_OWN_KEY = re.compile(
    r"id|labels?|probabilities|prediction|lower|upper|outside_training"
    r"|(reason|value|effect)_\d|explained|baseline|effects"
)
_OTHER_FORMATS = TABLE_SUFFIXES - {".txt", ".dat", ".data"} | {
    ".gz",
    ".bz2",
    ".xz",
    ".zst",
    ".zip",
    ".tar",
    ".npy",
    ".npz",
    ".feather",
    ".arrow",
    ".pkl",
    ".h5",
    ".db",
    ".sqlite",
    ".html",
    ".xml",
    ".pdf",
    ".png",
    ".onnx",
    ".safetensors",
    ".toml",
}


class Answered(NamedTuple):
    id_name: str
    ids: np.ndarray
    answers: Answers


Writer = Callable[[Iterable[Answered], IO[str]], None]


def write_csv(chunks: Iterable[Answered], file: IO[str], delimiter: str = ",") -> None:
    is_terminal = file.isatty()

    def safe(value: object) -> str:
        text = printable(as_text(value)) if is_terminal else as_text(value)
        if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
            text = f"'{text}"
        needs_quotes = any(mark in text for mark in (delimiter, *'"\r\n'))
        return '"{}"'.format(text.replace('"', '""')) if needs_quotes else text

    def spelled(values: np.ndarray, digits: int) -> tuple[str, Iterable[object]]:
        """A format, and the cells to fill it with."""
        cells, number = values.tolist(), f"%.{digits}g"
        if values.dtype.kind == "f" and np.isnan(values).any():
            return "%s", ((number % cell).replace("nan", "") for cell in cells)
        if values.dtype.kind in "fi":
            return number if values.dtype.kind == "f" else "%d", cells
        return "%s", map({cell: safe(cell) for cell in set(cells)}.get, cells)

    for position, (id_name, ids, (columns, groups)) in enumerate(chunks):
        if not position:
            file.write(delimiter.join(map(safe, [id_name, *columns])) + "\n")
        brief = {*groups.get("probabilities", {}).values(), *filter(_EFFECT.match, columns)}
        parts = [spelled(values, 6 if name in brief else 10) for name, values in columns.items()]
        formats, cells = zip(spelled(ids, 17), *parts)
        # One format for the whole row takes half the time of csv.writer.
        file.write("".join(map(f"{delimiter.join(formats)}\n".__mod__, zip(*cells))))


def write_json_lines(chunks: Iterable[Answered], file: IO[str]) -> None:
    for _, ids, answers in chunks:
        for id_, record in zip(ids.tolist(), _records(answers)):
            file.write(json.dumps({"id": id_} | record) + "\n")


def _records(answers: Answers) -> Iterator[dict[str, object]]:
    grouped = {name for group in answers.groups.values() for name in group.values()}
    for cells in zip(*(values.tolist() for values in answers.columns.values())):
        row = {name: None if cell != cell else cell for name, cell in zip(answers.columns, cells)}
        groups = {
            key: {inner: row[name] for inner, name in group.items()}
            for key, group in answers.groups.items()
        }
        yield {name: cell for name, cell in row.items() if name not in grouped} | groups


_WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".tsv": partial(write_csv, delimiter="\t"),
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
}


def choose_writer(out: Path | None, as_json_lines: bool) -> Writer:
    suffix = out.suffix.lower() if out else ""
    usual = write_json_lines if as_json_lines else write_csv
    writer = _WRITERS.get(suffix, usual)
    is_foreign = suffix in _OTHER_FORMATS - set(_WRITERS) and not (
        as_json_lines and suffix == ".json"
    )
    if is_foreign or (as_json_lines and writer is not usual):
        raise DensefitError(
            f"{out} would not hold what its name says; predictions are written as .csv, .tsv or "
            ".jsonl"
        )
    return writer


def holds_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        first = file.readline(2**24)
    try:
        keys = set(json.loads(first))
        return all(map(_OWN_KEY.fullmatch, keys)) and bool(keys & {"probabilities", "upper"})
    except (ValueError, TypeError):
        pass
    try:
        headers = [next(csv.reader([first], delimiter=each)) for each in ",\t"]
    except csv.Error:
        return False
    return any(_OWN_HEADER.fullmatch("\n".join(header[1:])) for header in headers)
