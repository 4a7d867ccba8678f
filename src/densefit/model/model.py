"""A trained model: raw input in, answers out."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from densefit.data.options import Dialect, ReadOptions
from densefit.data.sources import NO_OPTIONS, load_dataset
from densefit.data.streams import whole_file
from densefit.features.tables.words import Rows
from densefit.model.record import ModelRecord, load_record, save_record
from densefit.model.scorer import Scorer
from densefit.net import Block, Curve, Network
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.notices import Notes
from densefit.support.team import assemble_team
from densefit.targets.evaluation import Evaluation
from densefit.targets.target import DEFAULT_COVERAGE

MODEL_FILE = "model.safetensors"
_ROWS_WORTH_FOLDING = 2000


class Model:
    def __init__(self, record: ModelRecord) -> None:
        self.record = record
        self.networks = [Network(member.network) for member in record.members]

    @property
    def network(self) -> Network:
        """The only network, or with folds the first."""
        return self.networks[0]

    @property
    def task(self) -> str:
        return self.record.target.task

    @property
    def classes(self) -> np.ndarray:
        """The classes or labels, in the order of `predict_proba`'s columns."""
        return self.record.target.classes()

    def predict(self, inputs: object, *, views: int | None = None) -> np.ndarray:
        """Return an answer for each input, in the form that training got its labels in."""
        return self.record.target.predict(self.scores(self.encode(inputs), views=views))

    def predict_proba(self, inputs: object, *, views: int | None = None) -> np.ndarray:
        """Return a row of probabilities for each input. Fewer `views` are quicker."""
        scores = self.scores(self.encode(inputs), views=views)
        return np.exp(self.record.target.log_probabilities(scores))

    def predict_interval(
        self, inputs: object, coverage: float = DEFAULT_COVERAGE, *, views: int | None = None
    ) -> np.ndarray:
        """Return the lower and upper ends of each number's range, along the last axis."""
        scores = self.scores(self.encode(inputs), views=views)
        return np.stack(self.record.target.interval(scores, coverage), axis=-1)

    def evaluate(
        self,
        data: object,
        labels: object = None,
        *,
        views: int | None = None,
        options: ReadOptions = NO_OPTIONS,
    ) -> Evaluation:
        """Score labelled data: its test part if it has one, and otherwise all of it."""
        form, target = self.record.form, self.record.target
        dataset = load_dataset(data, labels, options, form.template)
        examples, notes = dataset.held_out, dataset.notes
        dialect = getattr(examples.inputs, "dialect", Dialect())
        truth = target.encode_held_out(examples.labels, dialect, "the data", notes)
        rows, labelled = form.encode(examples.inputs, notes), np.flatnonzero(truth.is_labelled)
        notes.notify()
        return target.evaluate(self.scores(rows, labelled, views=views), truth.values[labelled])

    def encode(self, inputs: object) -> Rows:
        """Return the inputs as the model sees them: small images, or a number for each cell."""
        form, notes = self.record.form, Notes()
        if isinstance(inputs, str | os.PathLike):
            inputs = whole_file(os.fspath(inputs), form.template, notes)
        rows = form.encode(inputs, notes)
        notes.notify()
        return rows

    def scores(
        self,
        rows: Rows,
        chosen: np.ndarray | None = None,
        *,
        views: int | None = None,
        threads: int | None = None,
        precision: DTypeLike | None = None,
    ) -> np.ndarray:
        """The networks' mean outputs for rows from `encode`: the chosen ones, or all."""
        record = self.record
        chosen = np.arange(rows.shape[0]) if chosen is None else chosen
        if views is not None and views < 1:
            raise DensefitError("views must be at least 1")
        total = np.zeros((len(chosen), record.target.width))
        with assemble_team(threads) as team:
            for member, network in zip(record.members, self.networks * bool(len(chosen))):
                if precision is not None:
                    network = network.astype(precision)
                elif len(chosen) > _ROWS_WORTH_FOLDING:
                    network = network.folded()
                total += member.weight * Scorer(
                    member.features, network, record.views[:views]
                ).in_pieces(rows, chosen, team)
        return total / sum(member.weight for member in record.members)

    def save(self, path: PathLike) -> None:
        save_record(path, self.record)

    def export(self, path: PathLike) -> None:
        """Write an ONNX file, with the preprocessing inside the graph."""
        from densefit.model.export import export_onnx

        export_onnx(self.record, path)

    def onnx_terms(self, inputs: object) -> dict[str, np.ndarray]:
        """The inputs that an exported graph takes in place of each text column."""
        from densefit.model.export import term_inputs

        return term_inputs(self.record, self.encode(inputs))

    def __repr__(self) -> str:
        sizes = "-".join(map(str, self.network.architecture.sizes))
        return f"<densefit.Model {f'{len(self.networks)} x ' * (len(self.networks) > 1)}{sizes}>"


def load(path: PathLike, own: Sequence[Block | Curve] = ()) -> Model:
    """Open a model file, or the model in a run folder, with any of your own parts that it had."""
    return Model(load_record(model_file(path), own))


def model_file(path: PathLike) -> Path:
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
