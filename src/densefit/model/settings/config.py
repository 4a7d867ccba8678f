"""Every setting, declared once for the command, the TOML file, Python and the search."""

import math
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from densefit.data.options import Names, ReadOptions, about
from densefit.data.spelling import as_text
from densefit.model.migrations.settings import upgraded_settings
from densefit.model.settings.hints import name_hint, value_hint
from densefit.net.activations import ActivationName
from densefit.net.losses import OutputName
from densefit.support.errors import DensefitError, reading
from densefit.support.files import PathLike
from densefit.support.notices import notify
from densefit.tasks.metric_names import MetricName

Count = Annotated[int, Meta(ge=1, le=10**12)]
Counts = tuple[Count, ...]
Natural = Annotated[int, Meta(ge=0, le=2**62)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
Share = Annotated[float, Meta(ge=0, lt=1)]

Device = Literal["cpu", "cuda", "mps"]
Backend = Literal["fused", "numpy", "torch"]
Precision = Literal["float32", "bfloat16"]
InitialiserName = Literal["he", "quiet", "glorot", "zero", "edges", "custom"]
FeaturesName = Literal["compact", "sparse", "robust", "standard", "centred", "raw"]
OptimiserName = Literal["adamw", "muon", "sgd", "lbfgs", "ridge", "lasso"]
ScheduleName = Literal["constant", "decay", "linear"]

# The groups in which the command's help and the manual list the settings.
RUN = "Run"
NETWORK = "Network"
INPUT = "Input"
AUGMENTATION = "Augmentation"
OPTIMISER = "Optimiser"
VALIDATION = "Validation"

MOST_FOLDS = 50
LENGTHS = ("time", "epochs", "steps", "stages")
# Overriding a setting opens those again that were worked out from it.
_REOPENS = dict.fromkeys(LENGTHS, LENGTHS) | {
    "time": (*LENGTHS, "refit"),
    "hidden": ("tiles", "fan_in"),
    "device": ("backend", "precision"),
    "backend": ("precision",),
    "activation": ("first_activation",),
    "folds": ("validation", "refit", "stages", "cv", "fold_column"),
    "fold_column": ("folds", "validation", "refit", "stages", "cv"),
    "cv": ("folds", "validation", "refit", "stages", "fold_column"),
    "validation": ("folds", "cv", "fold_column"),
    "time_column": ("cv", "fold_column"),
    "diversify": ("members",),
    "target": ("task", "loss", "metric", "positive"),
}

# The settings in which the members of an ensemble can differ.
DIVERSIFIED = (
    "hidden", "activation", "batch_norm", "dropout", "bins", "optimiser", "learning_rate",
    "momentum", "weight_decay", "steps", "check_every", "patience", "averaging", "initialiser",
    "features", "gates", "gate_penalty", "factor_decay", "muon_units", "muon_decay", "batch_size",
    "generated", "gate_pace", "min_frequency",
)  # fmt: skip

_DURATION = re.compile(r"(\d+\.?\d*|\.\d+) ?(s|sec|m|min|h)", re.IGNORECASE)
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600}


# fmt: off
class Config(ReadOptions, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Every setting of training and of reading files. None leaves one open, for the recipe.

    Each field is also a keyword of `densefit.train`, an option of the command and a key of a TOML
    file. A model's `config` has the open settings filled in, and so repeats its training.

    ```python
    again = densefit.train("penguins.csv", config=model.config, seed=2)
    ```
    """

    recipe: Annotated[
        Literal["auto", "plain"],
        about("auto chooses the settings that you don't give. plain uses fixed defaults.", RUN),
    ] | None = None
    task: Annotated[
        Literal["classification", "regression", "multilabel"],
        about("What to predict. By default it is inferred from the target.", RUN),
    ] | None = None
    metric: Annotated[
        MetricName, about("The score to aim for, and to lead with.", RUN)
    ] | None = None
    positive: Annotated[
        str,
        about("The class to look for. Of two, the default is yes or 1, or else the rarer.", RUN),
    ] | None = None
    decide: Annotated[
        str, about("Pick a threshold: precision=P, recall=P, cost=1:5, threshold=P or f1.", RUN)
    ] | None = None
    time: Annotated[
        Positive,
        about("The time to spend, such as 90s, 5m or 1.5h. A bare number is seconds.", RUN),
    ] | None = None
    epochs: Annotated[
        Count, about("Passes over the data; iterations for L-BFGS.", RUN)
    ] | None = None
    steps: Annotated[Count, about("Batches to train on, in place of epochs.", RUN)] | None = None
    stages: Annotated[
        Counts, about("The steps in each part of the schedule, as a timed run records them.", RUN)
    ] | None = None
    max_size: Annotated[
        str,
        about(
            "The largest that a table's model file may be, such as 50kB.",
            RUN,
            pattern=r"^(?i:\d+(\.\d+)? ?([kmg]i?)?b?)$",
        ),
    ] | None = None
    seed: Annotated[
        Natural, about("Seeds the split, the weights and the batches.", RUN)
    ] | None = None
    threads: Annotated[
        int, about("Threads to use. The default is one for each core.", RUN, ge=1, le=512)
    ] | None = None
    device: Annotated[Device, about("Where to train.", RUN)] | None = None
    backend: Annotated[
        Backend, about("Compiled kernels, the NumPy reference, or PyTorch tensors.", RUN)
    ] | None = None
    precision: Annotated[
        Precision, about("The number format of training's matrix products.", RUN)
    ] | None = None
    checkpoint_every: Annotated[Amount, about("Seconds between checkpoints.", RUN)] | None = None
    data_hash: Annotated[
        str, about("The hash of the data that these settings were chosen for.", RUN)
    ] | None = None

    hidden: Annotated[
        Counts, about("Units in each hidden layer. none gives a linear model.", NETWORK)
    ] | None = None
    activation: Annotated[
        ActivationName, about("The activation function of the hidden layers.", NETWORK)
    ] | None = None
    first_activation: Annotated[
        ActivationName, about("Another activation function for the first hidden layer.", NETWORK)
    ] | None = None
    batch_norm: Annotated[
        bool, about("Use batch normalisation in the hidden layers.", NETWORK)
    ] | None = None
    dropout: Annotated[
        Share | tuple[Share, ...],
        about("The share of units dropped: one rate, or one for each hidden layer.", NETWORK),
    ] | None = None
    lookup_dropout: Annotated[
        Share, about("Dropout on the inputs of embeddings, such as words.", NETWORK)
    ] | None = None
    gates: Annotated[
        bool, about("Give each input of a table a learnt gate, which starts at zero.", NETWORK)
    ] | None = None
    gate_pace: Annotated[
        float, about("How many times faster than weights the gates learn.", NETWORK, gt=0, le=1000)
    ] | None = None
    gate_penalty: Annotated[
        Amount, about("The L1 penalty that pulls gates towards zero.", NETWORK)
    ] | None = None
    factor_decay: Annotated[
        Amount, about("Give gated weights a second factor, with this weight decay.", NETWORK)
    ] | None = None
    increasing: Annotated[
        Names, about("Columns with which the prediction may never fall.", NETWORK)
    ] | None = None
    decreasing: Annotated[
        Names, about("Columns with which the prediction may never rise.", NETWORK)
    ] | None = None
    output: Annotated[
        OutputName, about("A softmax, or independent sigmoids.", NETWORK)
    ] | None = None
    initialiser: Annotated[
        InitialiserName,
        about(
            "The initial weights. edges is he, but starts an image's first tiles as edge "
            "detectors. custom stands for a function given in Python.",
            NETWORK,
        ),
    ] | None = None
    spatial_prior: Annotated[
        bool, about("Let early units read only their own part of the image.", NETWORK)
    ] | None = None
    tiles: Annotated[
        Counts, about("The spatial prior's tiles along a side, for each layer.", NETWORK)
    ] | None = None
    fan_in: Annotated[
        Counts, about("The inputs that a tile reads, for each layer.", NETWORK)
    ] | None = None

    features: Annotated[
        FeaturesName,
        about("How inputs are preprocessed. compact suits images, and sparse tables.", INPUT),
    ] | None = None
    side: Annotated[
        Count, about("The longer side that compact features reduce an image to.", INPUT)
    ] | None = None
    whitening: Annotated[
        float, about("Divide each frequency by its variance to this power.", INPUT, ge=0, le=0.5)
    ] | None = None
    bins: Annotated[
        int, about("Bins in each number's piecewise-linear encoding.", INPUT, ge=0, le=1000)
    ] | None = None
    generated: Annotated[
        int,
        about("The most ratios, products, differences and sums of columns to add.", INPUT,
              ge=0, le=100),
    ] | None = None
    min_frequency: Annotated[
        int, about("The fewest rows that a category needs for an embedding.", INPUT, ge=2)
    ] | None = None

    shift: Annotated[
        int, about("Shift by up to this many pixels.", AUGMENTATION, ge=0, le=10**4)
    ] | None = None
    rotation: Annotated[
        float, about("Rotate by up to these degrees.", AUGMENTATION, ge=0, le=180)
    ] | None = None
    scale: Annotated[Share, about("Stretch by up to this share.", AUGMENTATION)] | None = None
    mirror: Annotated[bool, about("Mirror left to right.", AUGMENTATION)] | None = None
    elastic: Annotated[Amount, about("Bend by about this many pixels.", AUGMENTATION)] | None = None
    views: Annotated[
        int, about("Test-time augmentation: altered copies to average.", AUGMENTATION, ge=1, le=10)
    ] | None = None

    optimiser: Annotated[
        OptimiserName, about("The optimiser. ridge and lasso solve for a linear model.", OPTIMISER)
    ] | None = None
    muon_units: Annotated[
        Count, about("Muon updates layers and tiles of up to this many units.", OPTIMISER)
    ] | None = None
    muon_decay: Annotated[
        Amount,
        about("The weight decay of Muon's layers, if it differs from weight_decay.", OPTIMISER),
    ] | None = None
    loss: Annotated[
        Literal["cross_entropy", "squared", "absolute", "poisson", "tweedie", "custom"],
        about(
            "The loss function. squared, absolute, poisson and tweedie are for regression.",
            OPTIMISER,
        ),
    ] | None = None
    tweedie_power: Annotated[
        float, about("The Tweedie loss's variance power, between 1 and 2.", OPTIMISER, gt=1, lt=2)
    ] | None = None
    learning_rate: Annotated[
        Positive, about("The learning rate, at the peak of its schedule.", OPTIMISER)
    ] | None = None
    batch_size: Annotated[Count, about("Rows in a step.", OPTIMISER)] | None = None
    momentum: Annotated[
        Share, about("SGD's momentum, or Adam's first beta.", OPTIMISER)
    ] | None = None
    square_momentum: Annotated[Share, about("Adam's second beta.", OPTIMISER)] | None = None
    weight_decay: Annotated[
        Amount, about("Decoupled weight decay, as in AdamW.", OPTIMISER)
    ] | None = None
    l2: Annotated[
        Amount, about("The L2 penalty: l2/2 times the sum of the squared weights.", OPTIMISER)
    ] | None = None
    schedule: Annotated[
        ScheduleName,
        about("The learning-rate schedule. linear warms up, then falls to zero.", OPTIMISER),
    ] | None = None
    decay: Annotated[
        float,
        about(
            "The decay schedule multiplies the rate by this after each epoch.",
            OPTIMISER,
            gt=0,
            le=1,
        ),
    ] | None = None
    warm_up: Annotated[
        Share, about("The share of the steps in which the linear schedule warms up.", OPTIMISER)
    ] | None = None
    shuffle: Annotated[bool, about("Draw a new order each epoch.", OPTIMISER)] | None = None
    label_smoothing: Annotated[
        Share, about("The share of each label that is spread over all classes.", OPTIMISER)
    ] | None = None
    class_weight: Annotated[
        Literal["equal", "balanced"] | dict[str, Amount],
        about("equal, balanced, or weights such as cat=1,dog=3.", OPTIMISER),
    ] | None = None

    folds: Annotated[
        int,
        about(
            "Cross-validation folds. 1 trains a single network.", VALIDATION, ge=1, le=MOST_FOLDS
        ),
    ] | None = None
    cv: Annotated[
        Annotated[int, Meta(ge=2, le=MOST_FOLDS)] | Literal["custom"],
        about(
            "So many folds, as scikit-learn cuts them. custom stands for folds given in Python.",
            VALIDATION,
        ),
    ] | None = None
    members: Annotated[
        Names,
        about(
            "Further designs of network for the ensemble. none trains only the first.",
            VALIDATION,
        ),
    ] | None = None
    diversify: Annotated[
        Names, about("The settings in which the ensemble's designs may differ.", VALIDATION)
    ] | None = None
    validation: Annotated[
        Share,
        about("The share of rows that each network holds out. 0.2 gives five folds.", VALIDATION),
    ] | None = None
    check_every: Annotated[
        Count, about("Steps between evaluations of the validation loss.", VALIDATION)
    ] | None = None
    patience: Annotated[
        Natural,
        about("Early stopping: evaluations to wait for a better loss. 0 never stops.", VALIDATION),
    ] | None = None
    keep_best: Annotated[
        bool, about("End with the weights of the best evaluation.", VALIDATION)
    ] | None = None
    averaging: Annotated[
        Share,
        about("Keep a moving average of the weights, with this decay per evaluation.", VALIDATION),
    ] | None = None
    calibrate: Annotated[
        bool, about("Calibrate the probabilities on the validation rows.", VALIDATION)
    ] | None = None
    refit: Annotated[
        bool, about("Train a single network, and then again with its validation rows.", VALIDATION)
    ] | None = None
# fmt: on

    def to_dict(self) -> dict[str, object]:
        """The settings that are not open, as trackers such as MLflow take them."""
        return as_dict(self)

    @property
    def has_user_folds(self) -> bool:
        return bool(self.fold_column or self.cv)

    @property
    def reads_text(self) -> bool:
        """Only sparse features read text, and the automatic recipe chooses those."""
        if self.text == ():
            return False
        if self.features is None:
            return self.recipe != "plain"
        return self.features == "sparse"


class Setting(NamedTuple):
    """One field of `Config`, as the command line and the manual need it."""

    name: str
    kinds: tuple[object, ...]  # The types that a value may have.
    description: str
    group: str

    @property
    def choices(self) -> tuple[str, ...]:
        for kind in self.kinds:
            if get_origin(kind) is Literal:
                return get_args(kind)
        return ()

    @property
    def is_list(self) -> bool:
        return any(get_origin(kind) is tuple for kind in self.kinds)


def _settings() -> Iterator[Setting]:
    """Read each field's annotation, which is `Annotated[kind, ..., about(...)] | None`."""
    for name, optional in get_type_hints(Config, include_extras=True).items():
        if name not in Config.__struct_fields__:
            continue
        annotated, _ = get_args(optional)
        kind, *_, meta = get_args(annotated)
        is_union = get_origin(kind) not in (None, tuple, Literal)
        alternatives = get_args(kind) if is_union else (kind,)
        kinds = tuple(_without_limits(alternative) for alternative in alternatives)
        yield Setting(name, kinds, meta.description, meta.title)


def _without_limits(kind: object) -> object:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


SETTINGS = {setting.name: setting for setting in _settings()}


def make_config(base: Config | PathLike | None = None, /, **settings: object) -> Config:
    """Check settings and lay them over a base. Values may be spelled as on the command line."""
    earlier: dict[str, object] = {}
    if isinstance(base, Config):
        earlier = as_dict(base)
    elif base:
        earlier = read_toml(base)
    given = {name: checked(name, value) for name, value in settings.items() if value is not None}
    if len(given.keys() & {"time", "epochs", "steps"}) > 1:
        raise DensefitError("give only one of time, epochs and steps")

    for name in ("cv", "fold_column"):
        # A splitter must be passed again to repeat a run, and that reopens nothing.
        if name in given and given[name] == earlier.get(name):
            del given[name]
    stale = _overridden(given)
    fold_column = earlier.get("fold_column")
    if fold_column and "fold_column" in stale:
        notify(
            f"The config's fold_column no longer applies. If the data has {fold_column!r}, it is "
            "now an ordinary column; --ignore leaves it out"
        )
    if fold_column or earlier.get("cv"):  # It counted the folds of the earlier data.
        stale.add("folds")
    kept = {name: checked(name, value) for name, value in earlier.items() if name not in stale}
    if "diversify" in kept:  # A setting that is given holds for every network.
        kept["diversify"] = tuple(name for name in kept["diversify"] if name not in given)
    return Config(**kept, **given)


def _overridden(given: Mapping[str, object]) -> set[str]:
    """The settings of an earlier config that no longer hold once these are given."""
    names = set(given)
    for name in given:
        names.update(_REOPENS.get(name, ()))
    if given.get("folds") == 1 or given.get("validation") == 0:  # A single network has no others.
        names.update(["diversify", "members"])
    return names


def fill(config: Config, **choices: object) -> Config:
    """Give these values to the settings that are still open."""
    still_open = {name: value for name, value in choices.items() if getattr(config, name) is None}
    return msgspec.structs.replace(config, **still_open)


def has_length(config: Config) -> bool:
    return any(getattr(config, name) for name in LENGTHS)


def as_dict(config: Config) -> dict[str, object]:
    """The settings that are not open."""
    settings = msgspec.structs.asdict(config)
    return {name: value for name, value in settings.items() if value is not None}


def size_in_bytes(size: str | None) -> float:
    """The value of `max_size`. A kB is 1,000 bytes, and a KiB 1,024."""
    match = re.match(r"([\d.]+) ?([kmg]?)(i?)", (size or "").lower())
    if not match:
        return math.inf
    number, prefix, is_binary = match.groups()
    base = 1024 if is_binary else 1000
    power = {"": 0, "k": 1, "m": 2, "g": 3}[prefix]
    return float(number) * base**power


def spell(value: object) -> str:
    """A value as the command line takes it, rounded for reading."""
    if isinstance(value, tuple):
        return ",".join(map(spell, value)) or "none"
    if isinstance(value, dict):
        return ",".join(f"{key}={spell(entry)}" for key, entry in value.items())
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else str(value)


def read_toml(path: PathLike) -> dict[str, object]:
    with reading(path, "a TOML file"):
        return upgraded_settings(tomllib.loads(Path(path).read_text("utf-8-sig")))


def find_setting(name: str) -> Setting:
    if name == "companion":
        raise DensefitError("companion is no longer a setting; members=none turns it off")
    if name not in SETTINGS:
        # A hint may also name these arguments of `densefit.train`.
        hint = name_hint(name, [*SETTINGS, "validation_data", "out"])
        raise DensefitError(f"there is no setting {name!r}{'; ' if hint else ''}{hint}")
    return SETTINGS[name]


def checked(name: str, value: object) -> Any:
    """The value, converted to whichever type `Config` declares for this setting."""
    setting = find_setting(name)
    kind = Config.__annotations__.get(name) or ReadOptions.__annotations__[name]
    try:
        return msgspec.convert(_respelled(setting, value), kind, strict=False)
    except msgspec.ValidationError as error:
        if hint := value_hint(name, value):
            rule = hint
        elif name == "cv":
            rule = f"give from 2 to {MOST_FOLDS} folds, a splitter, or pairs of indices"
        elif setting.choices:
            rule = f"choose from {', '.join(setting.choices)}"
        else:
            rule = re.sub(r"`| \| null| - at .*", "", str(error)).lower()
        raise DensefitError(f"{name} cannot be {value!r}: {rule}") from None


def _respelled(setting: Setting, value: object) -> object:
    """Bring the ways in which Python and the command line write a value into one."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if setting.name == "target":
        return _target_names(value)
    if setting.name in ("time", "checkpoint_every") and isinstance(value, str):
        value = _in_seconds(value)
    if setting.name == "cv" and _is_custom_cv(value):
        return "custom"

    is_text = setting.kinds == (str,)
    # Dropout is either one rate or a list. Other lists may be written as their only item.
    is_always_list = setting.is_list and float not in setting.kinds
    if isinstance(value, str):
        if setting.name == "class_weight" and "=" in value:
            value = _weights_by_class(value)
        elif is_always_list or (setting.is_list and "," in value):
            value = [] if value.lower() == "none" else value.split(",")
        elif not is_text:
            return re.sub(r"^\.(?=\d)", "0.", value.strip())  # msgspec refuses ".5".

    if isinstance(value, Mapping):
        return {as_text(key): _respelled(setting, entry) for key, entry in value.items()}
    if is_always_list or (setting.is_list and isinstance(value, list | tuple)):
        item_kind = get_args(setting.kinds[-1])[0]
        item_setting = setting._replace(kinds=(item_kind,))
        return [_respelled(item_setting, item) for item in _as_list(value) if item != ""]
    if is_text and isinstance(value, int | float):
        return as_text(value)
    return value


def _is_custom_cv(cv: object) -> bool:
    """Whether it is a splitter or pairs of indices, which a config cannot hold."""
    return not isinstance(cv, str) and (hasattr(cv, "split") or np.iterable(cv))


def _target_names(value: object) -> list[str] | str | None:
    """A name may hold a comma, so several can come only as a list."""
    names = [str(name) for name in _as_list(value)]
    if len(names) > 1:
        return names
    return names[0] if names else None


def _in_seconds(text: str) -> float | str:
    """Convert a length such as 90s, 5m or 1.5h. Any other text stays as it is."""
    match = _DURATION.fullmatch(text.strip())
    if not match:
        return text
    number, unit = match.groups()
    return float(number) * _SECONDS_IN[unit[0].lower()]


def _weights_by_class(text: str) -> dict[str, str]:
    weights = {}
    for pair in text.split(","):
        name, _, weight = pair.rpartition("=")
        weights[name] = weight
    return weights


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]
