"""Classification: one class for each row."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from densefit.data.cells import Cells
from densefit.data.numerals import parse_numeral
from densefit.data.options import Dialect, Names
from densefit.data.spelling import as_text, is_missing
from densefit.net.losses import CrossEntropy, Loss, OutputName, log_probabilities, log_softmax
from densefit.support import limits
from densefit.support.errors import DensefitError, listing
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes
from densefit.targets.calibration import doubt, fit_temperature
from densefit.targets.class_evaluation import ClassEvaluation
from densefit.targets.target import Answers, Asked, ClassWeight, Target, Truth

Label = bool | int | float | str

_UNLABELLED, _UNKNOWN = -1, -2
_MOST_PROFILED = 8


class Classes(Target, frozen=True, tag="classes"):
    task = "classification"
    score_name = ClassEvaluation.score_name
    onnx_outputs = ("label", "probabilities")
    values: tuple[Label, ...]  # As the user gave them.
    one_hot: bool = False
    output: OutputName = "softmax"
    temperature: float = 1.0

    @classmethod
    def fit(cls, labels: np.ndarray, names: Names, output: OutputName, notes: Notes) -> Self:
        if labels[:1].size > 1:
            counts = np.bincount(_one_hot_places(labels), minlength=labels.shape[1])
            classes = cls(names or tuple(range(labels.shape[1])), True, output)
        else:
            values, counts = _distinct(Cells.from_numpy(labels.reshape(-1)))
            classes = cls(values, False, output)
        _refuse_unless_classes(classes.values, counts)
        notes.warn(*classes._doubts(counts))
        return classes

    @property
    def names(self) -> list[str]:
        return [as_text(value) for value in self.values]

    @property
    def width(self) -> int:
        return len(self.values)

    @property
    def output_names(self) -> Sequence[str]:
        return self.names

    @property
    def description(self) -> str:
        return f"classification, in {self.width:,} classes"

    @property
    def identity(self) -> str:
        return f"Classes(values={self.values!r}, one_hot={self.one_hot!r})"

    def encode(self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes) -> Truth:
        """A few labels that the model does not know count as mistakes; more are refused."""
        if labels[:1].size > 1:
            places = _one_hot_places(labels)
            labels = (
                np.array(self.values)[places]
                if self.one_hot and labels.shape[1] == self.width
                else places
            )
        cells = Cells.from_numpy(labels.reshape(-1))
        by_value = self._numbers(cells.texts)
        numbers = by_value[cells.codes]
        unknown, labelled = (numbers == _UNKNOWN).sum(), (numbers != _UNLABELLED).sum()
        if unknown:
            strangers = sorted(text for text, n in zip(cells.texts, by_value) if n == _UNKNOWN)
            message = (
                f"{unknown:,} of {labelled:,} rows in {what} have labels that the model does not "
                f"know: {listing(strangers)}. It knows {listing(self.names)}"
            )
            if unknown > labelled / 2:
                raise DensefitError(message)
            notes.warn(f"{message}. Those rows count as mistakes")
        return Truth(numbers, numbers != _UNLABELLED)

    def is_known(self, truth: np.ndarray) -> np.ndarray:
        return truth >= 0

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return truth

    def profile(self, truth: np.ndarray) -> np.ndarray:
        commonest = np.argsort(-np.bincount(truth, minlength=self.width), kind="stable")
        kept = commonest[: 1 if self.width == 2 else _MOST_PROFILED]
        return (truth[:, None] == kept).astype(np.float32)

    def row_factors(
        self, class_weight: ClassWeight, truth: np.ndarray, training: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        factors = np.ones(self.width)
        if class_weight == "balanced":
            totals = np.bincount(*training, self.width)
            factors = 1 / np.where(totals > 0, totals, np.inf)
        elif isinstance(class_weight, dict):
            if ((numbers := self._numbers(list(class_weight))) < 0).any():
                raise DensefitError(
                    f"class_weight names {listing(list(class_weight))}, "
                    f"but the classes are {listing(self.names)}"
                )
            factors[numbers] = list(class_weight.values())
        return factors[truth]

    def for_training(self, truth: np.ndarray) -> np.ndarray:
        return truth

    def loss(self, smoothing: float, own: Loss | None) -> Loss:
        return own or CrossEntropy(self.output, smoothing)

    def tempered(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Self:
        logs, unsure = log_probabilities(scores, self.output), doubt(len(truth))
        wanted = (1 - unsure) * logs[np.arange(len(truth)), truth] + unsure * logs.mean(axis=1)

        def slope(sharpness: float) -> float:
            expected = np.einsum("rc,rc->r", np.exp(log_softmax(sharpness * logs)), logs)
            return float(weights @ (expected - wanted))

        return msgspec.structs.replace(self, temperature=fit_temperature(slope))

    def evaluate(
        self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None
    ) -> ClassEvaluation:
        return ClassEvaluation(self.log_probabilities(scores), truth, weights, self.names)

    def classes(self) -> np.ndarray:
        is_text = isinstance(self.values[0], str)
        # NumPy's own strings drop a final NUL.
        return np.array(self.values, object if is_text and "\0" in "".join(self.names) else None)

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return log_softmax(log_probabilities(scores, self.output) / self.temperature)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        numbers = scores.argmax(axis=1)
        if self.one_hot:
            return (numbers[:, None] == np.arange(self.width)).astype(np.int64)
        return self.classes()[numbers]

    def answers(self, scores: np.ndarray, asked: Asked) -> Answers:
        headers = {name: f"p_{name}" for name in self.names}
        probabilities = dict(zip(headers.values(), np.exp(self.log_probabilities(scores)).T))
        labels = np.array(self.values, object)[scores.argmax(axis=1)]
        return Answers({"label": labels} | probabilities, {"probabilities": headers})

    def onnx_tail(self, graph: Graph, scores: Value) -> dict[str, str]:
        logits = scores if self.output == "softmax" else (scores * -1).op("Softplus") * -1
        names = self.classes()
        names = names.astype(object) if names.dtype.kind == "U" else names
        label = graph.node("Gather", names, scores.op("ArgMax", axis=1, keepdims=0))
        graph.output("label", label, names.dtype)
        probabilities = (logits / self.temperature).op("Softmax", axis=1)
        graph.output("probabilities", probabilities, np.float32, self.width)
        return {"classes": json.dumps(self.values)}

    def captions(self, truth: np.ndarray) -> list[str]:
        return np.array(self.names, object)[truth].tolist()

    def _numbers(self, texts: list[str]) -> np.ndarray:
        """Labels match by spelling, so a file's "7" is an array's 7."""
        exact = {name: number for number, name in enumerate(self.names)}
        loose = {_loose(name): number for name, number in exact.items()}
        return np.array(
            [
                exact.get(
                    text, loose.get(_loose(text), _UNLABELLED if is_missing(text) else _UNKNOWN)
                )
                for text in texts
            ],
            np.int64,
        )

    def _doubts(self, counts: np.ndarray) -> list[str]:
        spellings = defaultdict(list)
        for name in self.names:
            spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
        alike = [name for names in spellings.values() if len(names) > 1 for name in names]
        rare = [f"{name!r} ({count})" for name, count in zip(self.names, counts) if count <= 5]
        marks = [name for name in self.names if is_missing(name)]
        return (
            [f"Classes with few rows, kept: {', '.join(rare[:30])}"] * bool(rare)
            + [f"Classes that look alike, kept apart: {listing(alike)}"] * bool(alike)
            + [f"Kept as a class, though it may mean 'no label': {listing(marks)}"] * bool(marks)
        )


def is_one_hot(flags: np.ndarray) -> bool:
    return bool(np.isin(flags, (0, 1)).all() and (flags.sum(axis=1) == 1).all())


def _one_hot_places(labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 2 and labels.dtype.kind not in "biuf":
        columns = map(Cells.from_numpy, labels.T)
        labels = np.column_stack([cells.numerals.values[cells.codes] for cells in columns])
    if labels.ndim != 2 or not is_one_hot(labels):
        raise DensefitError(
            f"the labels have shape {labels.shape}; give one label for each row, or one-hot rows"
        )
    return labels.argmax(axis=1)


def _loose(text: str) -> str:
    """Spreadsheets turn True into TRUE, and data frames 1 into 1.0."""
    if text.lower() in ("true", "false"):
        return text.lower()
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)) else text


def _distinct(cells: Cells) -> tuple[tuple[Label, ...], np.ndarray]:
    """The classes in order, and their rows. Of two spellings of one class, the shorter stands."""
    given = cells[np.unique(cells.codes, return_index=True)[1]].as_given().tolist()
    given = [each if isinstance(each, Label) else as_text(each) for each in given]
    if len(set(map(type, given))) > 1:
        given = cells.texts
    places = defaultdict(list)
    for place, text in enumerate(cells.texts):
        places[_loose(text)].append(place)
    chosen = [min(each, key=lambda place: len(cells.texts[place])) for each in places.values()]
    texts = [cells.texts[place] for place in chosen]
    numbers = _as_numbers(texts)
    order = sorted(range(len(texts)), key=lambda i: (numbers[i] if numbers else 0, texts[i]))
    counts = np.array([cells.counts[each].sum() for each in places.values()])
    return tuple(given[chosen[i]] for i in order), counts[order]


def _as_numbers(texts: list[str]) -> list[float]:
    """Empty unless all are plain numbers."""
    numerals = [
        parse_numeral(text) for text in texts if re.fullmatch(r"[^A-DF-Za-df-z<>]+|-?inf", text)
    ]
    numbers = [numeral.value for numeral in numerals if numeral]
    return numbers if len(numbers) == len(texts) else []


def _refuse_unless_classes(values: tuple[Label, ...], counts: np.ndarray) -> None:
    if np.count_nonzero(counts) < 2:
        raise DensefitError(
            f"the target has only one class, {values[counts.argmax()]!r}; "
            "a classifier needs at least two classes"
        )
    numbers = np.array(_as_numbers(list(map(as_text, values))))
    if not np.isfinite(numbers).all():
        raise DensefitError("the target holds infinity")
    is_unique = len(values) > 20 and counts.mean() < 1.5
    is_scattered = (numbers % 1).any() and len(values) > 4 and np.median(counts) <= 3
    if is_scattered or (is_unique and len(numbers)):
        raise DensefitError(
            f"the target is continuous, with {len(values):,} different numbers, so it has no "
            "classes; a number is predicted by --task regression, or DenseRegressor"
        )
    if is_unique:
        raise DensefitError(
            f"the target has {len(values):,} different values in {counts.sum():,} rows, so it "
            "looks like an id or free text; choose another column with --target, or split lists "
            "of labels with --label-separator"
        )
    limits.CLASSES.check(len(values), "the target")
