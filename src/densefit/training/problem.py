"""A data set made ready for training: encoded, numbered and split."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from densefit.data.dataset import Dataset, Examples
from densefit.data.split import choose_validation, row_hashes
from densefit.data.table import Table
from densefit.features.forms import Form, ImageForm, Surprises, describe_surprises, fit_form
from densefit.model.evaluation import match_labels
from densefit.settings.config import Config
from densefit.support.arrays import Array, take_rows
from densefit.support.errors import DensefitError, listing
from densefit.targets.classes import UNLABELLED, Classes

_MOST_VALIDATION_ROWS = 2000


@dataclass(frozen=True)
class Part:
    """Some rows of an array. The array itself is shared, never copied."""

    rows: Array
    index: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return type(self)(self.rows, self.index[chosen], self.labels[chosen], self.weights[chosen])

    def __add__(self, other: Self) -> Self:
        """The rows of two parts of the same array."""
        pairs = (
            (self.index, other.index),
            (self.labels, other.labels),
            (self.weights, other.weights),
        )
        return type(self)(self.rows, *map(np.concatenate, pairs))

    def sample(self, count: int) -> Self:
        """At most this many rows, the same each time, in a random order."""
        return self[np.random.default_rng(0).permutation(len(self))[:count]]

    def weighted(self, class_factors: np.ndarray) -> Self:
        """The weights then average 1, so that they do not change the size of a step."""
        weights = self.weights * class_factors[self.labels]
        if not weights.any():
            raise DensefitError("class_weight gives every row a weight of zero")
        return replace(self, weights=(weights / weights.mean()).astype(np.float32))

    def inputs(self) -> np.ndarray:
        return take_rows(self.rows, self.index)


@dataclass(frozen=True)
class Problem:
    name: str
    form: Form
    classes: Classes
    train: Part
    validation: Part | None
    test: Part | None
    validation_share: float  # What was asked for, or chosen; 0 if the user brought a set.
    notes: list[str]  # What was read, inferred and left out.

    @cached_property
    def fingerprint(self) -> str:
        """Tells whether a stopped run is carried on with the same data."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for part in filter(None, (self.train, self.validation)):
            for array in (row_hashes(part.rows)[part.index], part.labels, part.weights):
                digest.update(array.tobytes())
        return digest.hexdigest()

    def weighted(self, class_weight: str | dict[str, float] | None) -> Self:
        """Fold the class weights into the weights of the training and validation rows."""
        factors = np.ones(len(self.classes))
        if class_weight == "balanced":
            totals = np.bincount(self.train.labels, self.train.weights, len(factors))
            factors = 1 / np.where(totals > 0, totals, np.inf)
        elif isinstance(class_weight, dict):
            numbers = self.classes.encode(np.array(list(class_weight), object))
            if (numbers < 0).any():
                raise DensefitError(
                    f"class_weight names {listing(list(class_weight))}, "
                    f"but the classes are {listing(self.classes.names)}"
                )
            factors[numbers] = list(class_weight.values())
        validation = self.validation and self.validation.weighted(factors)
        return replace(self, train=self.train.weighted(factors), validation=validation)


def prepare(dataset: Dataset, config: Config, classes: Classes | None = None) -> Problem:
    notes, examples = list(dataset.notes), dataset.train
    classes = classes or Classes.fit(examples.labels)
    numbers = classes.encode(examples.labels)
    if isinstance(examples.inputs, Table):
        # A row of totals or units has no label, and must not sway what the columns are taken for.
        examples, numbers = examples[numbers != UNLABELLED], numbers[numbers != UNLABELLED]
    form = fit_form(replace(dataset, train=examples), config, notes)
    surprises: Surprises = Counter()
    train = make_part(form.encode(examples.inputs, surprises), examples, numbers)
    if left_out := len(dataset.train.labels) - len(train):
        notes.append(f"Left out {left_out:,} rows with no label or no weight")
    notes += _rare_classes(train, classes) + _look_alike_classes(classes)

    def held_out(examples: Examples | None, what: str) -> Part | None:
        if examples is None:
            return None
        numbers = match_labels(examples.labels, classes, what)
        return make_part(form.encode(examples.inputs, surprises), examples, numbers)

    validation = held_out(dataset.validation, "the validation data")
    test = held_out(dataset.test, "the test data")
    share = 0.0 if validation else _validation_share(config, len(train), len(classes))
    if validation:
        validation = validation[validation.labels >= 0]
    elif share:
        groups = None if examples.groups is None else examples.groups[train.index]
        hashes = row_hashes(train.rows)[train.index]
        chosen = choose_validation(train.labels, hashes, groups, share, config.seed or 0)
        train, validation = train[~chosen], train[chosen] or None

    problem = Problem(dataset.name, form, classes, train, validation, test, share, notes)
    return replace(problem, notes=[_headline(problem), *notes, *describe_surprises(surprises)])


def prepare_with_validation(dataset: Dataset, config: Config) -> Problem:
    """For work that compares runs, which even the plain recipe must hold rows out for."""
    problem = prepare(dataset, msgspec.structs.replace(config, keep_best=True))
    if not problem.validation:
        raise DensefitError("comparing runs needs validation rows, and there are none")
    return problem


def make_part(rows: Array, examples: Examples, numbers: np.ndarray) -> Part:
    weights = np.ones(len(numbers)) if examples.weights is None else examples.weights
    if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any():
        raise DensefitError("sample weights must be one finite number of 0 or more for each row")
    used = (numbers != UNLABELLED) & (weights > 0)
    if not used.any():
        raise DensefitError("every labelled row has a sample weight of zero")
    return Part(rows, np.arange(len(numbers)), numbers, weights)[used]


def _validation_share(config: Config, rows: int, classes: int) -> float:
    if config.validation is not None:
        return config.validation
    if config.recipe == "plain" and not (config.patience or config.keep_best or config.calibrate):
        return 0.0
    return round(min(0.1, max(0.02, max(_MOST_VALIDATION_ROWS, 10 * classes) / rows)), 4)


def _rare_classes(train: Part, classes: Classes) -> list[str]:
    counts = np.bincount(train.labels, minlength=len(classes))
    rare = [f"{name!r} ({count})" for name, count in zip(classes.names, counts) if count <= 5]
    return [f"Classes with few rows, kept: {', '.join(rare)}"] if rare else []


def _look_alike_classes(classes: Classes) -> list[str]:
    spellings = defaultdict(list)
    for name in classes.names:
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
    alike = [name for names in spellings.values() if len(names) > 1 for name in names]
    return [f"Classes that look alike, kept apart: {listing(alike)}"] if alike else []


def _headline(problem: Problem) -> str:
    parts = {"training": problem.train, "validation": problem.validation, "test": problem.test}
    sizes = ", ".join(f"{len(part):,} {name}" for name, part in parts.items() if part)
    form = problem.form
    what = f"images of {'x'.join(map(str, form.shape))}" if isinstance(form, ImageForm) else "rows"
    return f"Read {problem.name}: {sizes} {what}, in {len(problem.classes):,} classes"
