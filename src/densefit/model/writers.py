"""Writing predictions as CSV or JSON Lines, and recognising a file of earlier predictions."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from densefit.data.sources import table_suffixes
from densefit.data.spelling import as_text
from densefit.support.errors import DensefitError
from densefit.support.progress import printable
from densefit.targets.target import Answers

# A spreadsheet runs a cell that starts like this, unless the cell is just a number with a sign.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
# The columns that each task writes after the id, as patterns. JSON Lines has them as keys.
_LAYOUTS = [
    *({label, scores} for label in ("label", "labels") for scores in ("p_*", "probabilities")),
    {"prediction", "lower", "upper"},
    {"prediction_*", "lower_*", "upper_*"},
]
_EXPLANATION = (
    "reason_?",
    "value_?",
    "effect_?",
    "explained",
    "baseline",
    "effect_of_*",
    "effects",
)
# A file with one of these suffixes is expected to hold something other than lines of text.
_OTHER_SUFFIXES = frozenset(
    [".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".npy", ".npz", ".feather", ".arrow", ".pkl",
     ".h5", ".db", ".sqlite", ".html", ".xml", ".pdf", ".png", ".onnx", ".safetensors", ".toml"]
)  # fmt: skip
_ANY_TEXT = frozenset([".txt", ".dat", ".data"])


class Answered(NamedTuple):
    """The predictions for some rows, with the name and the values of the id column."""

    id_name: str
    ids: np.ndarray
    answers: Answers


Writer = Callable[[Iterable[Answered], IO[str]], None]


def write_csv(chunks: Iterable[Answered], file: IO[str], delimiter: str = ",") -> None:
    """Write a header and the rows. Text that a spreadsheet would run gets a ' in front.

    Each row is made by one % format. The csv module gives the same text in twice the time, and
    Arrow's writer quotes every string and cannot round to significant digits.
    """
    is_terminal = file.isatty()

    def escaped(value: object) -> str:
        text = printable(as_text(value)) if is_terminal else as_text(value)
        if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
            text = f"'{text}"
        needs_quotes = any(mark in text for mark in (delimiter, *'"\r\n'))
        return '"{}"'.format(text.replace('"', '""')) if needs_quotes else text

    def spelled(values: np.ndarray, digits: int) -> tuple[str, Iterable[object]]:
        """A column's % format, and the cells to fill it with. NaN becomes an empty cell."""
        cells, number = values.tolist(), f"%.{digits}g"
        if values.dtype.kind == "f" and np.isnan(values).any():
            return "%s", ((number % cell).replace("nan", "") for cell in cells)
        if values.dtype.kind in "fi":
            return number if values.dtype.kind == "f" else "%d", cells
        return "%s", map({cell: escaped(cell) for cell in set(cells)}.get, cells)

    for position, (id_name, ids, (columns, groups)) in enumerate(chunks):
        if not position:
            file.write(delimiter.join(map(escaped, [id_name, *columns])) + "\n")
        # Probabilities and Shapley values need fewer digits than a predicted number does.
        brief = {
            *groups.get("probabilities", {}).values(),
            *(n for n in columns if n.startswith("effect_")),
        }
        parts = [spelled(values, 6 if name in brief else 10) for name, values in columns.items()]
        formats, cells = zip(spelled(ids, 17), *parts)
        file.write("".join(map(f"{delimiter.join(formats)}\n".__mod__, zip(*cells))))


def write_json_lines(chunks: Iterable[Answered], file: IO[str]) -> None:
    """Write an object for each row, with its text and its numbers exactly as they are."""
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
    """Choose by the suffix of `out`, and refuse a suffix that promises another format."""
    suffix = out.suffix.lower() if out else ""
    usual = write_json_lines if as_json_lines else write_csv
    writer = _WRITERS.get(suffix, usual)
    written = {*_WRITERS, *_ANY_TEXT, *([".json"] if as_json_lines else [])}
    is_foreign = suffix in (table_suffixes() | _OTHER_SUFFIXES) - written
    if is_foreign or (as_json_lines and writer is not usual):
        raise DensefitError(
            f"{out} would not hold what its name says; predictions are written as .csv, .tsv or "
            ".jsonl"
        )
    return writer


def holds_predictions(path: Path) -> bool:
    """Whether a file has the columns of some model's predictions, and none that a user added.

    Comparing them with the columns that are about to be written would not do, since the earlier
    output may come from a model with other classes, or from a run with `--explain`.
    """
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        line = file.readline(2**24)
    with suppress(ValueError, TypeError):
        return _are_predictions([key for key in json.loads(line) if key != "id"])
    with suppress(csv.Error):
        return any(_are_predictions(next(csv.reader([line], delimiter=d))[1:]) for d in ",\t")
    return False


def _are_predictions(names: list[str]) -> bool:
    optional = {"outside_training", *(_EXPLANATION if "explained" in names else ())}
    known = optional.union(*_LAYOUTS)
    found = {next((each for each in known if fnmatchcase(name, each)), name) for name in names}
    return found - optional in _LAYOUTS
