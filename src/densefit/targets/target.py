"""What every target does: from labels to the network's outputs, and from those to answers."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol, Self

import msgspec
import numpy as np

from densefit.data.options import Dialect, Names
from densefit.net.losses import Loss
from densefit.support.errors import DensefitError, counted
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes
from densefit.targets.evaluation import Evaluation

ClassWeight = str | dict[str, float]
DEFAULT_COVERAGE = 0.9


class EncodedLabels(NamedTuple):
    values: np.ndarray  # A target's own encoding of the labels, with a row for each.
    is_labelled: np.ndarray


class Asked(NamedTuple):
    """What the user wants of the answers."""

    coverage: float = DEFAULT_COVERAGE


class Answers(NamedTuple):
    """Predictions, ready to be written."""

    columns: dict[str, np.ndarray]
    # JSON Lines gathers some columns under one key: for each such key, their own keys and names.
    groups: Mapping[str, Mapping[str, str]] = {}


class Peer(Protocol):
    """A model of another kind. Each method fits it to a truth, and answers for other rows."""

    def probabilities(self, classes: np.ndarray, count: int) -> np.ndarray: ...

    def numbers(self, values: np.ndarray) -> np.ndarray: ...


class Target(msgspec.Struct, frozen=True):
    task: ClassVar[str]
    score_name: ClassVar[str]
    onnx_outputs: ClassVar[Names]
    # Settings that the automatic recipes take in place of their own.
    preferences: ClassVar[Mapping[str, float]] = {}

    @property
    def questions(self) -> int:
        """How many answers a row has. Training sums their losses, and figures give the mean."""
        return 1

    @property
    def width(self) -> int:
        """How many outputs the network needs."""
        raise NotImplementedError

    @property
    def output_names(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def description(self) -> str:
        raise NotImplementedError

    @property
    def identity(self) -> str:
        """Equal for the targets of equal data, in every release."""
        raise NotImplementedError

    def encode(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        raise NotImplementedError

    def encode_held_out(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        encoded_labels = self.encode(labels, dialect, what, notes)
        if not encoded_labels.is_labelled.any():
            raise DensefitError(f"{what} has no labels")
        if blank := np.count_nonzero(~encoded_labels.is_labelled):
            notes.warn(f"Left out {counted(blank, 'row')} of {what} with no label")
        return encoded_labels

    def is_known(self, labels: np.ndarray) -> np.ndarray:
        """Which rows the model could answer rightly at all."""
        return np.ones(len(labels), bool)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """A few kinds of row, numbered, that every split should hold alike."""
        raise NotImplementedError

    def profile(self, labels: np.ndarray) -> np.ndarray:
        """The truth as a few columns of numbers, whose means describe a group of rows."""
        return self.for_training(labels)

    def row_factors(
        self, class_weight: ClassWeight, labels: np.ndarray, training: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        """What `class_weight` makes each row count, given the training truth and weights."""
        if class_weight != "equal":
            raise DensefitError(f"class_weight is for classification, not {self.task}")
        return np.ones(len(labels))

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        """What the loss compares the network's outputs with."""
        raise NotImplementedError

    def loss(self, smoothing: float, own: Loss | None) -> Loss:
        raise NotImplementedError

    def custom_losses(
        self, loss: Loss, scores: np.ndarray, labels: np.ndarray
    ) -> np.ndarray | None:
        """Each row's custom loss, if early stopping must follow it and not `evaluate`."""
        return None

    def tempered(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Self:
        """With probabilities that mean what they say on these held-out rows."""
        return self

    def calibrated(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, adjusts: bool
    ) -> Self:
        """All that is learnt from held-out rows.

        Unless it `adjusts`, the answers stay as they are.
        """
        return self.tempered(scores, labels, weights) if adjusts else self

    def admitting(self, labels: np.ndarray) -> Self:
        """Without any bound on the answers that these further training labels break."""
        return self

    def decided(self, positive: str | None, demand: str | None) -> Self:
        """With this class as the one looked for, and the threshold that meets this demand."""
        if positive is not None or demand:
            raise DensefitError(f"positive and decide are for classification, not {self.task}")
        return self

    def facts(self) -> dict[str, object]:
        """For metrics.json."""
        return {}

    @property
    def peer_fits(self) -> int:
        """How many functions of the inputs a peer has to learn."""
        return self.questions

    def peer_scores(self, peer: Peer, labels: np.ndarray) -> np.ndarray:
        """A peer's answers, as the outputs of a network that would give them."""
        raise NotImplementedError

    def evaluate(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Evaluation:
        """A row of weight k counts as k rows. Rows of one group are not independent."""
        raise NotImplementedError

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Answers in the form that training got its labels in."""
        raise NotImplementedError

    def answers(self, scores: np.ndarray, asked: Asked) -> Answers:
        raise NotImplementedError

    def onnx_tail(self, graph: Graph, scores: Value) -> dict[str, str]:
        """Declare the graph's outputs, and return its metadata."""
        raise NotImplementedError

    def classes(self) -> np.ndarray:
        raise self._lacks("classes")

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        raise self._lacks("probabilities; predict_interval gives a range")

    @property
    def has_intervals(self) -> bool:
        return False

    def interval(self, scores: np.ndarray, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        raise self._lacks("ranges; predict_proba gives probabilities")

    @property
    def quantity_names(self) -> list[str]:
        """What `answers` calls the columns of `quantities`."""
        return [f"p_{name}" for name in self.output_names]

    def quantities(self, scores: np.ndarray) -> np.ndarray:
        """The numbers that reasons add up to."""
        return np.exp(self.log_probabilities(scores))

    def leading_outputs(self, scores: np.ndarray) -> np.ndarray:
        """For each row, the output that its answer is most about."""
        return scores.argmax(axis=1)

    def true_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"true": np.array(self.captions(labels), object)}

    def captions(self, labels: np.ndarray) -> list[str]:
        """A few characters for each row, to write under its picture."""
        raise NotImplementedError

    def _lacks(self, what: str) -> DensefitError:
        return DensefitError(f"a {self.task} model has no {what}")
