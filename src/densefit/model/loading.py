"""`densefit.load`: opening a model's file, and the files beside it in a run folder."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from densefit.model.history import read_history
from densefit.model.model import HISTORY_FILE, METRICS_FILE, Model, metrics_from, model_file
from densefit.model.record import load_record
from densefit.model.settings.config import as_dict, make_config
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
        path: A model file, or a run folder. A folder also gives the `history` and the whole of
            `metrics`, and the `config` and `importances` of a model from densefit 0.2 or earlier.
        own: The custom blocks and activations that the model was trained with, since a file holds
            no code.
        encoder: Where the model's pretrained encoder is, if that has moved.

    Returns:
        The model, ready to predict.
    """
    record, summary = load_record(model_file(path), own)
    if record.is_unfinished:
        notify(
            f"The model in {path} is only partly trained, because its run was interrupted; "
            "finish it with densefit train --resume and the run's folder"
        )
    schema = record.schema.with_encoder_at(os.fspath(encoder)) if encoder else record.schema
    encoding = {"encoder": schema.encoder_name}
    config = summary.config(encoding)
    with _optional(path, "config.toml") as file:
        if file.is_file():
            written = make_config(file)
            config = summary.config(as_dict(written) | encoding) or written
    model = Model(replace(record, schema=schema), config)
    if summary.scores:
        model.metrics = metrics_from(record, summary.scores)
    with _optional(path, HISTORY_FILE) as file:
        model.history = read_history(file.read_text("utf-8-sig"))
    with _optional(path, METRICS_FILE) as file:
        model.metrics = dict(json.loads(file.read_bytes()))
        if (listed := model.metrics.get("importances")) and set(listed) == set(schema.column_names):
            model.importances = listed
    if summary.importances is not None:
        pairs = zip(schema.column_names, summary.importances.tolist())
        model.importances = dict(sorted(pairs, key=lambda pair: -pair[1]))
    return model


@contextmanager
def _optional(folder: PathLike, name: str) -> Iterator[Path]:
    """A run folder's file that prediction does not need, so it may be absent or damaged."""
    try:
        yield Path(folder, name)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError, IndexError, TypeError) as error:
        notify(f"Cannot read {name} in {folder} ({error}); the model is whole")
