"""Writing predictions as CSV, JSON Lines or Parquet, and recognising earlier predictions."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from densefit.data.batches import column_names
from densefit.data.sources import table_suffixes
from densefit.data.spelling import as_text
from densefit.support.errors import DensefitError
from densefit.support.progress import printable
from densefit.tasks.task import Answers

# A spreadsheet runs a cell that starts like this. After a sign, though, a number, a telephone
# number or plain words can call no function and calculate nothing.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_HARMLESS = re.compile(
    r"[+-]+|[+-][\d.,]+(?:[eE][+-]?\d+)?%?|\+[\d ()-]+|[+-]+[\w .,]+(?:-[^\W\d][\w .,]*)*"
)
# The columns that each task writes after the id, as patterns. JSON Lines has them as keys.
_LAYOUTS = [
    {"label", "p_*"},
    {"label", "probabilities"},
    {"labels", "p_*"},
    {"labels", "probabilities"},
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

    In a file or a pipe, numbers have all the digits that reading them back needs. Each row is made
    by one % format, since the csv module takes twice the time, and Arrow's writer quotes every
    string.
    """
    is_terminal = file.isatty()

    def escaped(value: object) -> str:
        text = printable(as_text(value)) if is_terminal else as_text(value)
        if _FORMULA.match(text) and not _HARMLESS.fullmatch(text):
            text = f"'{text}"
        if any(mark in text for mark in (delimiter, '"', "\r", "\n")):
            return '"' + text.replace('"', '""') + '"'
        return text

    def spelled(values: np.ndarray) -> tuple[str, Iterable[object]]:
        """A column's % format, and the cells to fill it with. NaN becomes an empty cell."""
        cells = values.tolist()
        if values.dtype.kind == "f" and np.isnan(values).any():
            return "%s", (repr(cell).replace("nan", "") for cell in cells)
        if values.dtype.kind in "fi":
            return "%r", cells
        escapes = {cell: escaped(cell) for cell in set(cells)}
        return "%s", map(escapes.get, cells)

    for position, (id_name, ids, (columns, _)) in enumerate(chunks):
        if not position:
            file.write(delimiter.join(map(escaped, [id_name, *columns])) + "\n")
        answers = map(_rounded, columns.values()) if is_terminal else columns.values()
        formats, cells_by_column = zip(*map(spelled, (ids, *answers)))
        line = delimiter.join(formats) + "\n"
        file.write("".join([line % cells for cells in zip(*cells_by_column)]))


def _rounded(values: np.ndarray) -> np.ndarray:
    """The networks compute in float32, so further digits would tell a reader nothing."""
    if values.dtype.kind != "f":
        return values
    return np.array([float(f"{value:.6g}") for value in values.tolist()])


def write_json_lines(chunks: Iterable[Answered], file: IO[str]) -> None:
    """Write an object for each row, with its text and its numbers exactly as they are."""
    for _, ids, answers in chunks:
        for id_, record in zip(ids.tolist(), json_records(answers)):
            file.write(json.dumps({"id": id_} | record) + "\n")


def write_parquet(chunks: Iterable[Answered], file: IO[bytes]) -> None:
    """Write the columns of the CSV, with their types, and with nothing escaped or rounded."""
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:
        writer = None
        for id_name, ids, answers in chunks:
            columns = [pa.array(values) for values in (ids, *answers.columns.values())]
            table = pa.table(columns, column_names([id_name, *answers.columns]))
            if writer is None:
                writer = stack.enter_context(ParquetWriter(file, table.schema))
            writer.write_table(pa.table(columns, writer.schema.names).cast(writer.schema))


def write_to_file(write: Writer, chunks: Iterable[Answered], file: IO[bytes]) -> None:
    """Run a writer of text on a file of bytes."""
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    write(chunks, text)
    text.detach()


def json_records(answers: Answers) -> Iterator[dict[str, object]]:
    """An object for each row, with grouped columns nested, and with None in place of NaN."""
    grouped = {name for group in answers.groups.values() for name in group.values()}
    cells = {name: _json_cells(values) for name, values in answers.columns.items()}
    by_key = {name: values for name, values in cells.items() if name not in grouped}
    for key, group in answers.groups.items():
        by_key[key] = list(_objects({inner: cells[name] for inner, name in group.items()}))
    return _objects(by_key)


def _json_cells(values: np.ndarray) -> list[object]:
    return [None if cell != cell else cell for cell in values.tolist()]


def _objects(columns: dict[str, list[object]]) -> Iterator[dict[str, object]]:
    return (dict(zip(columns, cells)) for cells in zip(*columns.values()))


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
    written = {*_WRITERS, *_ANY_TEXT}
    if as_json_lines:
        written.add(".json")
    is_foreign = suffix in (table_suffixes() | _OTHER_SUFFIXES) - written
    if is_foreign or (as_json_lines and writer is not usual):
        raise DensefitError(
            f"{out} would not hold what its name says; predictions are written as .csv, .tsv, "
            ".jsonl or .parquet"
        )
    return writer


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def holds_predictions(path: Path) -> bool:
    """Whether a file has the columns of some model's predictions, and none that a user added.

    Comparing them with the columns that are about to be written would not do, since the earlier
    output may come from a model with other classes, or from a run with `--explain`.
    """
    if is_parquet(path):
        from pyarrow.parquet import read_schema

        with suppress(pa.ArrowException, OSError):
            return _are_predictions(read_schema(path).names[1:])
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        line = file.readline(2**24)
    with suppress(ValueError, TypeError):
        return _are_predictions([key for key in json.loads(line) if key != "id"])
    with suppress(csv.Error):
        for delimiter in (",", "\t"):
            header = next(csv.reader([line], delimiter=delimiter))
            if _are_predictions(header[1:]):
                return True
    return False


def _are_predictions(names: list[str]) -> bool:
    optional = {"outside_training", "q_*", "embedding_*"}
    if "explained" in names:
        optional.update(_EXPLANATION)
    patterns = optional.union(*_LAYOUTS)
    found = set()
    for name in names:
        matches = [pattern for pattern in patterns if fnmatchcase(name, pattern)]
        if not matches:
            return False
        found.add(matches[0])
    return found - optional in _LAYOUTS
