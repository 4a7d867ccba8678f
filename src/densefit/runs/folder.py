"""The folder that a run is written to."""

import hashlib
import io
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import filelock
import msgspec
import numpy as np

from densefit.data.batches import column_names
from densefit.model.history import history_csv
from densefit.model.model import HISTORY_FILE, METRICS_FILE, MODEL_FILE, OUT_OF_FOLD_FILE, Model
from densefit.model.settings.scope import applicable_settings
from densefit.model.writers import Answered, write_csv
from densefit.support.archive import FORMAT_VERSION
from densefit.support.errors import DensefitError, refuse_password
from densefit.support.files import PathLike, refuse_inputs, write_file
from densefit.support.notices import notify
from densefit.tasks.choice import AnyTask
from densefit.tasks.numbers import Numbers
from densefit.tasks.task import Answers, Task
from densefit.training.checkpoint import CHECKPOINT_FILE
from densefit.training.out_of_fold import OutOfFold
from densefit.training.trained_model import TrainedModel

REPORT_FILE = "report.html"
STUDY_FILE = "study.json"
_RESULTS = (
    METRICS_FILE,
    REPORT_FILE,
    OUT_OF_FOLD_FILE,
    "curve.csv",
    "curve.png",
    "search.csv",
    "search.png",
)
_RUN_FILES = (MODEL_FILE, "config.toml", HISTORY_FILE, CHECKPOINT_FILE, STUDY_FILE, *_RESULTS)
_LOCK_FILE = ".densefit.lock"


class Destination(NamedTuple):
    """Where a run is to be written, if anywhere, and the files that it must not replace."""

    out: PathLike | bool | None  # True stands for a new folder under runs/.
    overwrite: bool
    inputs: Sequence[Path]
    config: object = None  # Also an input, if it is a path.
    # A search gives this, to say which files it may replace as it carries on.
    is_own: Callable[[Path], bool] | None = None

    def refuse_if_taken(self) -> None:
        if self.out is None or isinstance(self.out, bool):
            return
        refuse_password(self.out)
        folder = Path(self.out)
        inputs = list(self.inputs)
        if isinstance(self.config, str | os.PathLike):
            inputs.append(Path(self.config))
        refuse_inputs((folder / name for name in _RUN_FILES), inputs)
        if self.overwrite:
            return
        taken = [name for name in _RUN_FILES if self._is_taken(folder / name)]
        if CHECKPOINT_FILE in taken:
            raise DensefitError(
                f"{folder} holds an unfinished run; carry on with --resume, or replace it with "
                "--overwrite"
            )
        if taken and self.is_own and (folder / STUDY_FILE).exists():
            raise DensefitError(
                f"{folder / taken[0]} is not what the search there wrote; move it away to carry "
                "on, choose another --out, or start afresh with --overwrite"
            )
        if taken:
            raise DensefitError(
                f"{folder} already holds a {taken[0]}; choose another --out, or replace it with "
                "--overwrite"
            )

    def _is_taken(self, path: Path) -> bool:
        if not os.path.lexists(path):
            return False
        return self.is_own is None or not self.is_own(path)

    @contextmanager
    def open(self, name: str) -> Iterator[Path | None]:
        """Make and lock the folder before the work starts.

        Remove it if the work leaves it empty.
        """
        if not self.out:
            yield None
            return
        is_new = self.out is True or not Path(self.out).exists()
        folder = _new_folder(name) if self.out is True else Path(self.out)
        folder.mkdir(parents=True, exist_ok=True)
        # Taking the lock also shows now, not after training, whether the folder is read-only.
        lock = filelock.FileLock(folder / _LOCK_FILE, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise DensefitError(
                f"another run is writing to {folder}; choose another --out"
            ) from None
        try:
            self.refuse_if_taken()  # Another run may have ended while this one read its data.
            with nullcontext() if self.is_own else _dropping_stale_study(folder):
                yield folder
        finally:
            with suppress(OSError):
                (folder / _LOCK_FILE).unlink()
            lock.release()
            with suppress(OSError):
                if is_new:
                    folder.rmdir()


@contextmanager
def _dropping_stale_study(folder: Path) -> Iterator[None]:
    """A search's study stays for as long as its model does, and goes once another replaces that."""
    study = folder / STUDY_FILE
    model = folder / MODEL_FILE
    before = file_checksum(model) if study.exists() else None
    try:
        yield
    except BaseException:
        if study.exists() and file_checksum(model) != before:
            study.unlink()
        raise
    study.unlink(missing_ok=True)


def file_checksum(path: Path) -> str:
    """The checksum of a file's content, or an empty string if there is no such file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def run_file_checksums(folder: Path) -> dict[str, str]:
    """The checksums of the model and of the results beside it."""
    checksums = {}
    for name in _RUN_FILES:
        if name not in (STUDY_FILE, CHECKPOINT_FILE) and (folder / name).is_file():
            checksums[name] = file_checksum(folder / name)
    return checksums


def _new_folder(name: str) -> Path:
    """Make runs/NAME, or the first of NAME-2, NAME-3 and so on that is free."""
    try:
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            folder = Path("runs", name if number == 1 else f"{name}-{number}")
            with suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        folder = Path(tempfile.mkdtemp(prefix="densefit-"))
        notify(f"Cannot write to runs/ ({error.strerror}), so this run goes to {folder}")
    return folder


def write_model(folder: Path, model: TrainedModel) -> None:
    """The model goes first: if the disk is full, an earlier run here stays whole."""
    model.save(folder / MODEL_FILE)
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)
    settings = {"format": FORMAT_VERSION} | applicable_settings(model.config, model.schema.kind)
    write_file(folder / "config.toml", msgspec.toml.encode(settings))
    write_file(folder / HISTORY_FILE, history_csv(model.history, model.predictor.task.score_name))
    model.folder = folder


def write_update(folder: Path, model: Model) -> None:
    """An updated model has only its metrics beside it, so an earlier run's other files go."""
    model.save(folder / MODEL_FILE)
    for name in {*_RUN_FILES} - {MODEL_FILE}:
        (folder / name).unlink(missing_ok=True)
    _write_metrics_file(folder, model)


def _write_metrics_file(folder: Path, model: Model) -> None:
    write_file(folder / METRICS_FILE, json.dumps(model.metrics, indent=2) + "\n")


def write_metrics(folder: Path, model: TrainedModel) -> None:
    """Write the figures of a finished run, which then needs its checkpoint no more."""
    validation = model.validation_result
    # A single validation set is no fold, whether it was held out or the user gave it.
    if validation and validation.kind != "given":
        has_folds = len(validation.folds) > 1 or (model.config.folds or 1) > 1
        if has_folds or validation.kind == "user":
            write_file(
                folder / OUT_OF_FOLD_FILE, _out_of_fold_csv(validation, model.predictor.task)
            )
    _write_metrics_file(folder, model)
    for stale in (folder / CHECKPOINT_FILE, *folder.glob(f".{CHECKPOINT_FILE}.*.part")):
        if stale.is_file():
            stale.unlink()


def _out_of_fold_csv(validation: OutOfFold, task: AnyTask) -> str:
    """The predictions from which the validation figures can be recomputed, in the data's order."""
    rows, answers = validation.answers_in_data_order(task)
    columns = {"fold": answers["fold"]} | _true_columns(task, rows.labels) | answers
    names = rows.names[rows.index]
    heading = "file" if names.dtype == object else "row"
    if rows.ids:
        # The id comes last, and is renamed if its name is taken, so no other column changes.
        *_, id_heading = column_names([heading, *columns, rows.ids.name])
        columns[id_heading] = rows.ids.cells.row_texts()[rows.index]
    text = io.StringIO()
    write_csv([Answered(heading, names, Answers(columns))], text)
    return text.getvalue()


def _true_columns(task: Task, labels: np.ndarray) -> dict[str, np.ndarray]:
    """The true labels as named columns, to be written beside the predictions."""
    if not isinstance(task, Numbers):
        return {"true": np.array(task.captions(labels), object)}
    if task.target_count == 1:
        return {"true": labels[:, 0]}
    return {f"true_{name}": column for name, column in zip(task.names, labels.T)}
