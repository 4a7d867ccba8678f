"""Typed keywords. `make keywords` writes this file from `Config`."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from densefit.net import ActivationFunction, Loss
from densefit.net.initialisers import Initialiser
from densefit.support.files import PathLike

# fmt: off
# ruff: noqa: E501


class ReadSettings(TypedDict, total=False):
    target: str | int | Sequence[str | int] | None
    """The column to predict: its name, or position from 1. Repeat for more."""
    ignore: Sequence[str | int] | int | None
    """Columns to leave out."""
    numeric: Sequence[str | int] | int | None
    """Columns to read as numbers."""
    categorical: Sequence[str | int] | int | None
    """Columns to read as categories."""
    dates: Sequence[str | int] | int | None
    """Columns to read as dates."""
    text: Sequence[str | int] | int | None
    """Columns to read as free text; none for no text."""
    missing: Sequence[str | int] | int | None
    """Codes for a missing value: CODE, or COLUMN=CODE; none for no codes."""
    time_column: str | None
    """Validate forward in time by this column."""
    label_separator: str | None
    """What separates the labels in a target of lists."""
    id_column: str | None
    """The column that names each row."""
    weight_column: str | None
    """A column of sample weights."""
    exposure_column: str | None
    """A column, such as years insured, that the target is proportional to."""
    group_column: str | None
    """Rows with the same value in this column stay in the same fold."""
    fold_column: str | None
    """A column that gives each row's fold, for your own cross-validation."""
    audit: bool | None
    """Look for leakage, groups, near-duplicates and change over time."""
    header: bool | None
    """Whether a row names the columns."""
    header_row: int | None
    """The line, or the row of a sheet, that names the columns."""
    all_rows: bool | None
    """Keep rows that look like totals or units."""
    delimiter: str | None
    """One character, 'tab', or 'space' for runs of both."""
    decimal: Literal["point", "comma"] | None
    """The decimal mark."""
    date_order: Literal["dmy", "mdy"] | None
    """How to read 01/02/2024."""
    encoding: str | None
    """The text encoding, such as cp1251."""
    sheet: str | int | None
    """A workbook's sheet, if not the first."""
    query: str | None
    """A database's table, or the SQL that selects the rows."""
    in_memory: bool | None
    """Hold a large table in memory, and not on disk."""
    image_size: int | None
    """The side that pictures are reduced to."""
    encoder: PathLike | None
    """A pretrained model, on the hub or in a folder, for pictures or text."""
    transpose: bool | None
    """Image arrays have rows and columns swapped, as in EMNIST."""
    skip_damaged: bool | None
    """Leave out pictures that cannot be read."""


class UpdateSettings(ReadSettings, total=False):
    decide: str | None
    """Pick a threshold: precision=P, recall=P, cost=1:5, threshold=P or f1."""
    seed: int | None
    """Seeds the split, the weights and the batches."""
    threads: int | None
    """Threads to use. The default is one for each core."""
    backend: Literal["fused", "numpy", "torch"] | None
    """Compiled kernels, the NumPy reference, or PyTorch tensors."""


class Settings(UpdateSettings, total=False):
    recipe: Literal["auto", "plain"] | None
    """auto chooses the settings that you don't give. plain uses fixed defaults."""
    task: Literal["classification", "regression", "multilabel"] | None
    """What to predict. By default it is inferred from the target."""
    metric: Literal["log_loss", "roc_auc", "accuracy", "f1_macro", "rmse", "mae", "rmsle"] | None
    """The score to aim for, and to lead with."""
    positive: str | float | bool | None
    """The class to look for. Of two, the default is yes or 1, or else the rarer."""
    time: float | str | None
    """The time to spend, such as 90s, 5m or 1.5h. A bare number is seconds."""
    epochs: int | None
    """Passes over the data; iterations for L-BFGS."""
    steps: int | None
    """Batches to train on, in place of epochs."""
    stages: Sequence[int] | int | str | None
    """The steps in each part of the schedule, as a timed run records them."""
    max_size: str | int | None
    """The largest that a table's model file may be, such as 50kB."""
    device: Literal["cpu", "cuda", "mps"] | None
    """Where to train."""
    precision: Literal["float32", "bfloat16"] | None
    """The number format of training's matrix products."""
    checkpoint_every: float | str | None
    """Seconds between checkpoints."""
    data_hash: str | None
    """The hash of the data that these settings were chosen for."""
    hidden: Sequence[int] | int | str | None
    """Units in each hidden layer. none gives a linear model."""
    activation: Literal["relu", "sigmoid", "tanh", "gelu", "silu", "abs", "custom"] | ActivationFunction | None
    """The activation function of the hidden layers."""
    first_activation: Literal["relu", "sigmoid", "tanh", "gelu", "silu", "abs", "custom"] | None
    """Another activation function for the first hidden layer."""
    batch_norm: bool | None
    """Use batch normalisation in the hidden layers."""
    dropout: Sequence[float] | float | str | None
    """The share of units dropped: one rate, or one for each hidden layer."""
    lookup_dropout: float | None
    """Dropout on the inputs of embeddings, such as words."""
    gates: bool | None
    """Give each input of a table a learnt gate, which starts at zero."""
    gate_pace: float | None
    """How many times faster than weights the gates learn."""
    gate_penalty: float | None
    """The L1 penalty that pulls gates towards zero."""
    factor_decay: float | None
    """Give gated weights a second factor, with this weight decay."""
    increasing: Sequence[str | int] | int | None
    """Columns with which the prediction may never fall."""
    decreasing: Sequence[str | int] | int | None
    """Columns with which the prediction may never rise."""
    output: Literal["softmax", "sigmoid"] | None
    """A softmax, or independent sigmoids."""
    initialiser: Literal["he", "quiet", "glorot", "zero", "edges", "custom"] | Initialiser | None
    """The initial weights. edges is he, but starts an image's first tiles as edge detectors. custom stands for a function given in Python."""
    spatial_prior: bool | None
    """Let early units read only their own part of the image."""
    tiles: Sequence[int] | int | str | None
    """The spatial prior's tiles along a side, for each layer."""
    fan_in: Sequence[int] | int | str | None
    """The inputs that a tile reads, for each layer."""
    features: Literal["compact", "sparse", "robust", "standard", "centred", "raw"] | None
    """How inputs are preprocessed. compact suits images, and sparse tables."""
    side: int | None
    """The longer side that compact features reduce an image to."""
    whitening: float | None
    """Divide each frequency by its variance to this power."""
    bins: int | None
    """Bins in each number's piecewise-linear encoding."""
    generated: int | None
    """The most ratios, products, differences and sums of columns to add."""
    min_frequency: int | None
    """The fewest rows that a category needs for an embedding."""
    shift: int | None
    """Shift by up to this many pixels."""
    rotation: float | None
    """Rotate by up to these degrees."""
    scale: float | None
    """Stretch by up to this share."""
    mirror: bool | None
    """Mirror left to right."""
    elastic: float | None
    """Bend by about this many pixels."""
    views: int | None
    """Test-time augmentation: altered copies to average."""
    optimiser: Literal["adamw", "muon", "sgd", "lbfgs", "ridge", "lasso"] | None
    """The optimiser. ridge and lasso solve for a linear model."""
    muon_units: int | None
    """Muon updates layers and tiles of up to this many units."""
    muon_decay: float | None
    """The weight decay of Muon's layers, if it differs from weight_decay."""
    loss: Literal["cross_entropy", "squared", "absolute", "poisson", "tweedie", "custom"] | Loss | None
    """The loss function. squared, absolute, poisson and tweedie are for regression."""
    tweedie_power: float | None
    """The Tweedie loss's variance power, between 1 and 2."""
    learning_rate: float | None
    """The learning rate, at the peak of its schedule."""
    batch_size: int | None
    """Rows in a step."""
    momentum: float | None
    """SGD's momentum, or Adam's first beta."""
    square_momentum: float | None
    """Adam's second beta."""
    weight_decay: float | None
    """Decoupled weight decay, as in AdamW."""
    l2: float | None
    """The L2 penalty: l2/2 times the sum of the squared weights."""
    schedule: Literal["constant", "decay", "linear"] | None
    """The learning-rate schedule. linear warms up, then falls to zero."""
    decay: float | None
    """The decay schedule multiplies the rate by this after each epoch."""
    warm_up: float | None
    """The share of the steps in which the linear schedule warms up."""
    shuffle: bool | None
    """Draw a new order each epoch."""
    label_smoothing: float | None
    """The share of each label that is spread over all classes."""
    class_weight: str | Mapping[str, float] | Mapping[int, float] | None
    """equal, balanced, or weights such as cat=1,dog=3."""
    folds: int | None
    """Cross-validation folds. 1 trains a single network."""
    members: Sequence[str | int] | int | None
    """Further designs of network for the ensemble. none trains only the first."""
    diversify: Sequence[str | int] | int | None
    """The settings in which the ensemble's designs may differ."""
    validation: float | None
    """The share of rows that each network holds out. 0.2 gives five folds."""
    check_every: int | None
    """Steps between evaluations of the validation loss."""
    patience: int | None
    """Early stopping: evaluations to wait for a better loss. 0 never stops."""
    keep_best: bool | None
    """End with the weights of the best evaluation."""
    averaging: float | None
    """Keep a moving average of the weights, with this decay per evaluation."""
    calibrate: bool | None
    """Calibrate the probabilities on the validation rows."""
    refit: bool | None
    """Train a single network, and then again with its validation rows."""
