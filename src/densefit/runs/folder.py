"""The folder that a run is written to."""

import itertools
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from densefit.model.model import MODEL_FILE
from densefit.runs.checkpoint import CHECKPOINT_FILE
from densefit.settings.config import to_toml
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike, write_file
from densefit.support.progress import log
from densefit.training.fit import TrainedModel
from densefit.training.history import history_csv

REPORT_FILE, STUDY_FILE = "report.html", "study.json"
_RESULTS = ("metrics.json", REPORT_FILE, "curve.csv", "curve.png", "search.csv", "search.png")
_RUN_FILES = (MODEL_FILE, "config.toml", "history.csv", CHECKPOINT_FILE, STUDY_FILE, *_RESULTS)


def refuse_if_taken(folder: PathLike | bool | None, overwrite: bool) -> None:
    if overwrite or folder is None or isinstance(folder, bool):
        return
    if Path(folder, CHECKPOINT_FILE).exists():
        raise DensefitError(
            f"{folder} holds an unfinished run; carry on with --resume, or replace it with "
            "--overwrite"
        )
    if taken := [name for name in _RUN_FILES if Path(folder, name).exists()]:
        raise DensefitError(
            f"{folder} already holds a {taken[0]}; choose another --out, or replace it with "
            "--overwrite"
        )


def new_folder(name: str) -> Path:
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
        log.warning("Cannot write to runs/ (%s), so this run goes to %s", error.strerror, folder)
    return folder


@contextmanager
def run_folder(out: PathLike | bool | None, name: str) -> Iterator[Path | None]:
    """Make the folder before the work starts, and remove it if the work leaves it empty."""
    if not out:
        yield None
        return
    is_new = out is True or not Path(out).exists()
    folder = new_folder(name) if out is True else Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(
        dir=folder
    ):  # Find out now, not after training, if it is read-only.
        pass
    try:
        yield folder
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def write_model(folder: Path, model: TrainedModel) -> None:
    """The model goes first: if the disk is full, an earlier run here stays whole."""
    model.save(folder / MODEL_FILE)
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)
    write_file(folder / "config.toml", to_toml(model.config))
    write_file(folder / "history.csv", history_csv(model.history))
    model.folder = folder


def write_metrics(folder: Path, model: TrainedModel) -> None:
    write_file(folder / "metrics.json", json.dumps(model.metrics, indent=2) + "\n")
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    for draft in folder.glob(f".{CHECKPOINT_FILE}.*.part"):  # Left by a killed run.
        draft.unlink()
