"""A trained model: raw input in, labels out."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from densefit.data.options import ReadOptions
from densefit.data.sources import NO_OPTIONS, load_dataset
from densefit.features.forms import Form, describe_surprises
from densefit.model.calibration import at_temperature
from densefit.model.evaluation import Evaluation, match_labels
from densefit.model.scorer import Features, Scorer, View
from densefit.net.losses import OutputName, log_probabilities
from densefit.net.network import Network, NetworkState
from densefit.support.archive import read_archive, write_archive
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.progress import log
from densefit.support.team import assemble_team
from densefit.targets.classes import UNLABELLED, Classes

MODEL_FILE = "model.safetensors"


class ModelRecord(msgspec.Struct, frozen=True):
    """What the model file holds. A change here needs a new format version and a migration."""

    form: Form
    features: Features
    network: NetworkState
    classes: Classes
    output: OutputName = "softmax"
    views: tuple[View, ...] = (View(),)
    temperature: float = 1.0


class Model:
    def __init__(self, record: ModelRecord) -> None:
        self.record = record
        self.network = Network(record.network)

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        return np.array(self.record.classes.values)

    def predict(self, inputs: Any, *, views: int | None = None) -> np.ndarray:
        """Return a label for each input, in the form that training got them in."""
        numbers = self.log_probabilities(self.encode(inputs), views=views).argmax(axis=1)
        return self.record.classes.decode(numbers)

    def predict_proba(self, inputs: Any, *, views: int | None = None) -> np.ndarray:
        """Return a row of class probabilities for each input. Fewer `views` are quicker."""
        return np.exp(self.log_probabilities(self.encode(inputs), views=views))

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        views: int | None = None,
        options: ReadOptions = NO_OPTIONS,
    ) -> Evaluation:
        """Score labelled data: its test part if it has one, and otherwise all of it."""
        dataset = load_dataset(data, labels, options, self.record.form.template)
        examples = dataset.held_out
        numbers = match_labels(examples.labels, self.record.classes, "the data")
        labelled = np.flatnonzero(numbers != UNLABELLED)
        logs = self.log_probabilities(self.encode(examples.inputs), labelled, views=views)
        return Evaluation(logs, numbers[labelled])

    def encode(self, inputs: Any) -> Array:
        """Return the inputs as the model sees them: small images, or a number for each cell."""
        surprises: Counter = Counter()
        rows = self.record.form.encode(inputs, surprises)
        for notice in describe_surprises(surprises):
            log.warning("%s", notice)
        return rows

    def log_probabilities(
        self,
        rows: Array,
        chosen: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """Classify rows from `encode`: the chosen ones, or all."""
        record = self.record
        chosen = np.arange(rows.shape[0]) if chosen is None else chosen
        if not len(chosen):
            return np.empty((0, len(record.classes)))
        if views is not None and views < 1:
            raise DensefitError("views must be at least 1")
        with assemble_team(threads) as team:
            scorer = Scorer(record.features, self.network, record.views[:views])
            scores = scorer.in_pieces(rows, chosen, team)
        logs = log_probabilities(scores.astype(np.float64), record.output)
        return at_temperature(logs, record.temperature)

    def save(self, path: PathLike) -> None:
        write_archive(path, "model", self.record)

    def export(self, path: PathLike) -> None:
        """Write an ONNX file with everything inside the graph."""
        from densefit.model.export import export_onnx

        export_onnx(self.record, path)

    def __repr__(self) -> str:
        sizes = "-".join(map(str, self.network.architecture.sizes))
        return f"<densefit.Model {sizes}>"


def load(path: PathLike) -> Model:
    """Open a model file, or the model in a run folder."""
    file = Path(path, MODEL_FILE) if Path(path).is_dir() else path
    return Model(read_archive(file, "model", ModelRecord))
