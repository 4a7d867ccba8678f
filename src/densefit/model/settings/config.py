"""Every setting, declared once for the command, the TOML file, Python and the search."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated as A
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from densefit.data.options import Names, ReadOptions, about
from densefit.data.spelling import as_text
from densefit.model.migrations.settings import upgraded_settings
from densefit.net.activations import ActivationName
from densefit.net.losses import OutputName
from densefit.support.errors import DensefitError, reading
from densefit.support.files import PathLike

Count = A[int, Meta(ge=1, le=10**12)]
Counts = tuple[Count, ...]
Natural = A[int, Meta(ge=0, le=2**62)]
Amount = A[float, Meta(ge=0, le=1e12)]
Positive = A[float, Meta(gt=0, le=1e12)]
Share = A[float, Meta(ge=0, lt=1)]

Device = Literal["cpu", "cuda", "mps"]
Backend = Literal["fused", "numpy", "torch"]
Precision = Literal["float32", "bfloat16"]
InitialiserName = Literal["he", "quiet", "glorot", "zero", "custom"]
FeaturesName = Literal["compact", "sparse", "robust", "standard", "centred", "raw"]
OptimiserName = Literal["adamw", "muon", "sgd", "lbfgs", "ridge", "lasso"]
ScheduleName = Literal["constant", "decay", "linear"]

RUN, NET, INPUT, MOVES = "Run", "Network", "Input", "Augmentation"
STEP, STOP = "Optimiser", "Validation"

LENGTHS = ("time", "epochs", "steps", "stages")
# Overriding a setting opens those again that were worked out from it.
_REOPENS = dict.fromkeys(LENGTHS, LENGTHS) | {
    "time": (*LENGTHS, "refit"),
    "hidden": ("tiles", "fan_in"),
    "device": ("backend", "precision"),
    "backend": ("precision",),
    "activation": ("first_activation",),
    "folds": ("validation", "refit", "stages"),
    "validation": ("folds",),
    "diversify": ("members",),
    "target": ("task", "loss", "positive"),
}

# The settings in which the members of an ensemble can differ.
DIVERSIFIED = (
    "hidden", "activation", "batch_norm", "dropout", "bins", "optimiser", "learning_rate",
    "momentum", "weight_decay", "steps", "check_every", "patience", "averaging", "initialiser",
    "features", "gates", "gate_penalty", "factor_decay", "muon_units", "muon_decay", "batch_size",
)  # fmt: skip

SCIKIT_LEARN_NAMES = {
    "hidden_layer_sizes": "hidden",
    "solver": "optimiser",
    "alpha": "l2, which is alpha / batch_size",
    "learning_rate_init": "learning_rate",
    "power_t": "schedule and decay",
    "max_iter": "epochs, or time in seconds",
    "max_fun": "epochs",
    "beta_1": "momentum",
    "beta_2": "square_momentum",
    "early_stopping": "patience",
    "n_iter_no_change": "patience",
    "tol": "patience",
    "validation_fraction": "validation",
    "warm_start": "model.update(X, y) for a model, or partial_fit(X, y) for an estimator",
    "nesterovs_momentum": "momentum",
    "epsilon": "optimiser, whose epsilon is fixed",
    "verbose": "callbacks, or history_ afterwards",
}


# fmt: off
class Config(ReadOptions, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Every setting of training and of reading files. None leaves one open, for the recipe.

    Each field is also a keyword of `densefit.train`, an option of the command and a key of a TOML
    file. A model's `config` has the open settings filled in, and so repeats its training.

    ```python
    again = densefit.train("penguins.csv", config=model.config, seed=2)
    ```
    """

    recipe: A[Literal["auto", "plain"], about(
        "auto chooses the settings that you don't give. plain uses fixed defaults.", RUN)
    ] | None = None
    task: A[Literal["classification", "regression", "multilabel"], about(
        "What to predict. By default it is inferred from the target.", RUN)] | None = None
    positive: A[str, about(
        "The class to look for. Of two, the default is yes or 1, or else the rarer.", RUN)
    ] | None = None
    decide: A[str, about(
        "Pick a threshold: precision=P, recall=P, cost=1:5, threshold=P or f1.", RUN)] | None = None
    time: A[Positive, about(
        "Seconds to spend. The network and schedule are sized to fit.", RUN)] | None = None
    epochs: A[Count, about("Passes over the data; iterations for L-BFGS.", RUN)] | None = None
    steps: A[Count, about("Batches to train on, in place of epochs.", RUN)] | None = None
    stages: A[Counts, about(
        "The steps in each part of the schedule, as a timed run records them.", RUN)] | None = None
    max_size: A[str, about(
        "The largest that a table's model file may be, such as 50kB.", RUN,
        pattern=r"^(?i:\d+(\.\d+)? ?([kmg]i?)?b?)$")] | None = None
    seed: A[Natural, about("Seeds the split, the weights and the batches.", RUN)] | None = None
    threads: A[int, about(
        "Threads to use. The default is one for each core.", RUN, ge=1, le=512)] | None = None
    device: A[Device, about("Where to train.", RUN)] | None = None
    backend: A[Backend, about(
        "Compiled kernels, the NumPy reference, or PyTorch tensors.", RUN)] | None = None
    precision: A[Precision, about(
        "The number format of training's matrix products.", RUN)] | None = None
    checkpoint_every: A[Amount, about("Seconds between checkpoints.", RUN)] | None = None

    hidden: A[Counts, about(
        "Units in each hidden layer. none gives a linear model.", NET)] | None = None
    activation: A[ActivationName, about(
        "The activation function of the hidden layers.", NET)] | None = None
    first_activation: A[ActivationName, about(
        "Another activation function for the first hidden layer.", NET)] | None = None
    batch_norm: A[bool, about("Use batch normalisation in the hidden layers.", NET)] | None = None
    dropout: A[Share | tuple[Share, ...], about(
        "The share of units dropped: one rate, or one for each hidden layer.", NET)] | None = None
    lookup_dropout: A[Share, about(
        "Dropout on the inputs of embeddings, such as words.", NET)] | None = None
    gates: A[bool, about(
        "Give each input of a table a learnt gate, which starts at zero.", NET)] | None = None
    gate_penalty: A[Amount, about(
        "The L1 penalty that pulls gates towards zero.", NET)] | None = None
    factor_decay: A[Amount, about(
        "Give gated weights a second factor, with this weight decay.", NET)] | None = None
    increasing: A[Names, about(
        "Columns with which the prediction may never fall.", NET)] | None = None
    decreasing: A[Names, about(
        "Columns with which the prediction may never rise.", NET)] | None = None
    output: A[OutputName, about("A softmax, or independent sigmoids.", NET)] | None = None
    initialiser: A[InitialiserName, about(
        "The initial weights. custom stands for a function given in Python.", NET)] | None = None
    spatial_prior: A[bool, about(
        "Let early units read only their own part of the image.", NET)] | None = None
    tiles: A[Counts, about(
        "The spatial prior's tiles along a side, for each layer.", NET)] | None = None
    fan_in: A[Counts, about("The inputs that a tile reads, for each layer.", NET)] | None = None

    features: A[FeaturesName, about(
        "How inputs are preprocessed. compact suits images, and sparse tables.", INPUT)
    ] | None = None
    side: A[Count, about(
        "The longer side that compact features reduce an image to.", INPUT)] | None = None
    whitening: A[float, about(
        "Divide each frequency by its variance to this power.", INPUT, ge=0, le=0.5)] | None = None
    bins: A[int, about(
        "Bins in each number's piecewise-linear encoding.", INPUT, ge=0, le=1000)] | None = None

    shift: A[int, about("Shift by up to this many pixels.", MOVES, ge=0, le=10**4)] | None = None
    rotation: A[float, about("Rotate by up to these degrees.", MOVES, ge=0, le=180)] | None = None
    scale: A[Share, about("Stretch by up to this share.", MOVES)] | None = None
    mirror: A[bool, about("Mirror left to right.", MOVES)] | None = None
    elastic: A[Amount, about("Bend by about this many pixels.", MOVES)] | None = None
    views: A[int, about(
        "Test-time augmentation: altered copies to average.", MOVES, ge=1, le=10)] | None = None

    optimiser: A[OptimiserName, about(
        "The optimiser. ridge and lasso solve for a linear model.", STEP)] | None = None
    muon_units: A[Count, about(
        "Muon updates layers and tiles of up to this many units.", STEP)] | None = None
    muon_decay: A[Amount, about(
        "The weight decay of Muon's layers, if it differs from weight_decay.", STEP)] | None = None
    loss: A[Literal["cross_entropy", "squared", "absolute", "poisson", "tweedie", "custom"], about(
        "The loss function. squared, absolute, poisson and tweedie are for regression.", STEP)
    ] | None = None
    tweedie_power: A[float, about(
        "The Tweedie loss's variance power, between 1 and 2.", STEP, gt=1, lt=2)] | None = None
    learning_rate: A[Positive, about(
        "The learning rate, at the peak of its schedule.", STEP)] | None = None
    batch_size: A[Count, about("Rows in a step.", STEP)] | None = None
    momentum: A[Share, about("SGD's momentum, or Adam's first beta.", STEP)] | None = None
    square_momentum: A[Share, about("Adam's second beta.", STEP)] | None = None
    weight_decay: A[Amount, about("Decoupled weight decay, as in AdamW.", STEP)] | None = None
    l2: A[Amount, about(
        "The L2 penalty: l2/2 times the sum of the squared weights.", STEP)] | None = None
    schedule: A[ScheduleName, about(
        "The learning-rate schedule. linear warms up, then falls to zero.", STEP)] | None = None
    decay: A[float, about(
        "The decay schedule multiplies the rate by this after each epoch.", STEP, gt=0, le=1)
    ] | None = None
    warm_up: A[Share, about(
        "The share of the steps in which the linear schedule warms up.", STEP)] | None = None
    shuffle: A[bool, about("Draw a new order each epoch.", STEP)] | None = None
    label_smoothing: A[Share, about(
        "The share of each label that is spread over all classes.", STEP)] | None = None
    class_weight: A[Literal["equal", "balanced"] | dict[str, Amount], about(
        "equal, balanced, or weights such as cat=1,dog=3.", STEP)] | None = None

    folds: A[int, about(
        "Cross-validation folds. 1 trains a single network.", STOP, ge=1, le=50)
    ] | None = None
    members: A[Names, about(
        "Further designs of network for the ensemble. none trains only the first.", STOP)
    ] | None = None
    diversify: A[Names, about(
        "The settings in which the ensemble's designs may differ.", STOP)] | None = None
    validation: A[Share, about(
        "The share of rows that each network holds out. 0.2 gives five folds.", STOP)] | None = None
    check_every: A[Count, about(
        "Steps between evaluations of the validation loss.", STOP)] | None = None
    patience: A[Natural, about(
        "Early stopping: evaluations to wait for a better loss. 0 never stops.", STOP)
    ] | None = None
    keep_best: A[bool, about("End with the weights of the best evaluation.", STOP)] | None = None
    averaging: A[Share, about(
        "Keep a moving average of the weights, with this decay per evaluation.", STOP)
    ] | None = None
    calibrate: A[bool, about(
        "Calibrate the probabilities on the validation rows.", STOP)] | None = None
    refit: A[bool, about(
        "Train a single network, and then again with its validation rows.", STOP)] | None = None
# fmt: on

    def to_dict(self) -> dict[str, object]:
        """The settings that are not open, as trackers such as MLflow take them."""
        return as_dict(self)

    @property
    def reads_text(self) -> bool:
        is_sparse = self.features == "sparse" or (self.recipe != "plain" and not self.features)
        return is_sparse and self.text != ()


class Setting(NamedTuple):
    name: str
    kinds: tuple[Any, ...]  # The types that a value may have.
    description: str
    group: str

    @property
    def choices(self) -> tuple[str, ...]:
        return next((get_args(kind) for kind in self.kinds if get_origin(kind) is Literal), ())

    @property
    def is_list(self) -> bool:
        return any(get_origin(kind) is tuple for kind in self.kinds)


def _settings() -> Iterator[Setting]:
    for name, optional in get_type_hints(Config, include_extras=True).items():
        if name in Config.__struct_fields__:
            kind, *_, meta = get_args(get_args(optional)[0])
            alternatives = (kind,) if get_origin(kind) in (None, tuple, Literal) else get_args(kind)
            kinds = tuple(get_args(k)[0] if get_origin(k) is A else k for k in alternatives)
            yield Setting(name, kinds, meta.description, meta.title)


SETTINGS = {setting.name: setting for setting in _settings()}


def make_config(base: Config | PathLike | None = None, /, **settings: object) -> Config:
    """Check settings and lay them over a base. Values may be spelled as on the command line."""
    values = as_dict(base) if isinstance(base, Config) else read_toml(base) if base else {}
    given = {name: _checked(name, value) for name, value in settings.items() if value is not None}
    if sum(name in given for name in ("time", "epochs", "steps")) > 1:
        raise DensefitError("give only one of time, epochs and steps")
    stale = {name for setting in given for name in _REOPENS.get(setting, ())}
    if given.get("folds") == 1 or given.get("validation") == 0:  # A single network has no others.
        stale |= {"diversify", "members"}
    stale |= given.keys()
    kept = {name: _checked(name, value) for name, value in values.items() if name not in stale}
    if "diversify" in kept:  # A setting that is given holds for every network.
        kept["diversify"] = tuple(name for name in kept["diversify"] if name not in given)
    return Config(**kept | given)


def fill(config: Config, **choices: object) -> Config:
    """Give these values to the settings that are still open."""
    still_open = {name: value for name, value in choices.items() if getattr(config, name) is None}
    return msgspec.structs.replace(config, **still_open)


def has_length(config: Config) -> bool:
    return any(getattr(config, name) for name in LENGTHS)


def as_dict(config: Config) -> dict[str, object]:
    return {name: v for name, v in msgspec.structs.asdict(config).items() if v is not None}


def size_in_bytes(size: str | None) -> float:
    """The value of `max_size`. A kB is 1,000 bytes, and a KiB 1,024."""
    if not (match := re.match(r"([\d.]+) ?([kmg]?)(i?)", (size or "").lower())):
        return math.inf
    return float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " ")


def to_toml(config: Config) -> bytes:
    return msgspec.toml.encode(as_dict(config))


def spell(value: object) -> str:
    """A value as the command line takes it, rounded for reading."""
    if isinstance(value, tuple):
        return ",".join(map(spell, value)) or "none"
    if isinstance(value, dict):
        return ",".join(f"{key}={spell(each)}" for key, each in value.items())
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def read_toml(path: PathLike) -> dict[str, object]:
    with reading(path, "a TOML file"):
        return upgraded_settings(tomllib.loads(Path(path).read_text("utf-8-sig")))


def find_setting(name: str) -> Setting:
    if name in SCIKIT_LEARN_NAMES:
        raise DensefitError(f"{name} is scikit-learn's name; here, use {SCIKIT_LEARN_NAMES[name]}")
    if name == "companion":
        raise DensefitError("companion is no longer a setting; members=none turns it off")
    if name not in SETTINGS:
        close = difflib.get_close_matches(name, SETTINGS, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise DensefitError(f"there is no setting {name!r}{hint}")
    return SETTINGS[name]


def _checked(name: str, value: object) -> Any:
    setting = find_setting(name)
    try:
        kind = Config.__annotations__.get(name) or ReadOptions.__annotations__[name]
        return msgspec.convert(_respelled(setting, value), kind, strict=False)
    except msgspec.ValidationError as error:
        rule = re.sub(r"`| \| null| - at .*", "", str(error)).lower()
        rule = f"choose from {', '.join(setting.choices)}" if setting.choices else rule
        raise DensefitError(f"{name} cannot be {value!r}: {rule}") from None


def _respelled(setting: Setting, value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if setting.name == "target":  # A name may hold a comma, so several come as a list.
        names = [str(each) for each in (value if isinstance(value, list | tuple) else [value])]
        return names if len(names) > 1 else next(iter(names), None)
    if isinstance(value, str):
        if setting.name == "class_weight" and "=" in value:
            value = dict(pair.rpartition("=")[::2] for pair in value.split(","))
        elif setting.is_list and ("," in value or float not in setting.kinds):
            value = [] if value.lower() == "none" else value.split(",")
        elif setting.kinds != (str,):
            return re.sub(r"^\.(?=\d)", "0.", value.strip())
    if isinstance(value, Mapping):
        return {as_text(key): _respelled(setting, each) for key, each in value.items()}
    if setting.is_list and (isinstance(value, list | tuple) or float not in setting.kinds):
        items = value if isinstance(value, list | tuple) else [value]
        item = setting._replace(kinds=get_args(setting.kinds[-1])[:1])
        return [_respelled(item, each) for each in items if each != ""]
    return as_text(value) if setting.kinds == (str,) and isinstance(value, int | float) else value
