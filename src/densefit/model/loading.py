"""`densefit.load`: opening a model's file, and the files beside it in a run folder."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from densefit.model.history import read_history
from densefit.model.model import (
    HISTORY_FILE,
    METRICS_FILE,
    OUT_OF_FOLD_FILE,
    Model,
    find_model_file,
    metrics_from,
)
from densefit.model.model_file import read_model_file
from densefit.model.out_of_fold_file import read_out_of_fold
from densefit.model.settings.config import Config, as_dict, make_config
from densefit.model.training_summary import TrainingSummary
from densefit.net import ActivationFunction, Block
from densefit.support.files import PathLike
from densefit.support.notices import notify


def load(
    path: PathLike,
    own: Sequence[Block | ActivationFunction] = (),
    *,
    encoder: PathLike | None = None,
) -> Model:
    """Open a saved model.

    ```python
    model = densefit.load("runs/penguins")
    print(model.predict("new.csv"))
    ```

    Args:
        path: A model file, or a run folder. A folder also gives the `history`, `out_of_fold` and
            the whole of `metrics`, and the `config` and `importances` of a model from densefit 0.2
            or earlier.
        own: The custom blocks and activations that the model was trained with, since a file holds
            no code.
        encoder: Where the model's pretrained encoder is, if that has moved.

    Returns:
        The model, ready to predict.
    """
    predictor, summary, provenance = read_model_file(find_model_file(path), own)
    if predictor.is_unfinished:
        notify(
            f"The model in {path} is only partly trained, because its run was interrupted; "
            "finish it with densefit train --resume and the run's folder"
        )
    if encoder:
        predictor = replace(predictor, schema=predictor.schema.with_encoder_at(os.fspath(encoder)))
    model = Model(predictor, _config(path, summary, predictor.schema.encoder_name))
    model.provenance = provenance
    columns = predictor.schema.column_names

    if summary.scores:
        model.metrics = metrics_from(predictor, summary.scores)
    with _optional(path, HISTORY_FILE) as file:
        model.history = read_history(file.read_text("utf-8-sig"))
    with _optional(path, METRICS_FILE) as file:
        model.metrics = dict(json.loads(file.read_bytes()))
        importances = model.metrics.get("importances")
        if importances and set(importances) == set(columns):
            model.importances = importances
    if summary.importances is not None:
        pairs = zip(columns, summary.importances.tolist())
        model.importances = dict(sorted(pairs, key=lambda pair: -pair[1]))
    if Path(path, OUT_OF_FOLD_FILE).is_file():
        folder = Path(path).absolute()
        model.make_out_of_fold = partial(
            read_out_of_fold, folder, predictor.task, provenance.model_id
        )
    return model


def _config(path: PathLike, summary: TrainingSummary, encoder: str | None) -> Config | None:
    """The file's settings. A run folder adds the private ones, or all for a file that has none."""
    config = summary.config({"encoder": encoder})
    with _optional(path, "config.toml") as file:
        if file.is_file():
            written = make_config(file)
            if config is None:
                return written
            return summary.config(as_dict(written) | {"encoder": encoder})
    return config


@contextmanager
def _optional(folder: PathLike, name: str) -> Iterator[Path]:
    """A run folder's file that prediction does not need, so it may be absent or damaged."""
    try:
        yield Path(folder, name)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError, IndexError, TypeError) as error:
        notify(f"Cannot read {name} in {folder} ({error}); the model is whole")
