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
    """Rows that agree here stay on one side of a split."""
    audit: bool | None
    """Look for leaks, groups, near-duplicates and change over time."""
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
    """Threads to use; all cores if open."""
    backend: Literal["fused", "numpy", "torch"] | None
    """Compiled kernels, the NumPy reference, or PyTorch tensors."""


class Settings(UpdateSettings, total=False):
    recipe: Literal["auto", "plain"] | None
    """auto chooses all that is left open; plain chooses nothing."""
    task: Literal["classification", "regression", "multilabel"] | None
    """What to predict; inferred if open."""
    positive: str | float | bool | None
    """The class looked for. Of two it is yes or 1, or else the rarer."""
    time: float | None
    """Seconds to spend. The network and schedule are sized to fit."""
    epochs: int | None
    """Passes over the data; iterations for L-BFGS."""
    steps: int | None
    """Batches to train on, in place of epochs."""
    stages: Sequence[int] | int | str | None
    """Steps in each equal part of the schedule. A timed run records them."""
    max_size: str | int | None
    """The largest that a table's model file may be, such as 50kB."""
    device: Literal["cpu", "cuda", "mps"] | None
    """Where to train."""
    precision: Literal["float32", "bfloat16"] | None
    """The factors of training's matrix products. Sums stay float32."""
    checkpoint_every: float | None
    """Seconds between checkpoints."""
    hidden: Sequence[int] | int | str | None
    """Units in each hidden layer; none is softmax regression."""
    activation: Literal["relu", "sigmoid", "tanh", "gelu", "silu", "abs", "custom"] | ActivationFunction | None
    """The hidden units' function."""
    first_activation: Literal["relu", "sigmoid", "tanh", "gelu", "silu", "abs", "custom"] | None
    """Another function for the first hidden layer."""
    batch_norm: bool | None
    """Normalise hidden units over the batch."""
    dropout: Sequence[float] | float | str | None
    """The share of units dropped: one rate, or one for each hidden layer."""
    lookup_dropout: float | None
    """Dropout on the inputs of embeddings, such as words."""
    gates: bool | None
    """Give each input of a table a learnt gate, which starts at zero."""
    gate_penalty: float | None
    """Each step pulls gates towards zero by rate x this."""
    factor_decay: float | None
    """Give gated weights a second factor, with this weight decay."""
    increasing: Sequence[str | int] | int | None
    """Columns with which the prediction may never fall."""
    decreasing: Sequence[str | int] | int | None
    """Columns with which the prediction may never rise."""
    output: Literal["softmax", "sigmoid"] | None
    """A softmax, or independent sigmoids."""
    initialiser: Literal["he", "quiet", "glorot", "zero", "custom"] | Initialiser | None
    """Starting weights. custom records a function given in Python."""
    spatial_prior: bool | None
    """Let early units read only their own part of the image."""
    tiles: Sequence[int] | int | str | None
    """The prior's tiles along a side, for each layer."""
    fan_in: Sequence[int] | int | str | None
    """The inputs that a tile reads, for each layer."""
    features: Literal["compact", "sparse", "robust", "standard", "centred", "raw"] | None
    """What the network sees. compact is for images, sparse for tables."""
    side: int | None
    """The compact image's longer side."""
    whitening: float | None
    """Divide each frequency by its variance to this power."""
    bins: int | None
    """Bins in each number's piecewise-linear encoding."""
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
    """The weight decay of those layers, if not weight_decay."""
    loss: Literal["cross_entropy", "squared", "absolute", "poisson", "tweedie", "custom"] | Loss | None
    """What to minimise. All but the first predict a number."""
    tweedie_power: float | None
    """The variance grows as the mean to this power."""
    learning_rate: float | None
    """The rate, at its peak."""
    batch_size: int | None
    """Rows in a step."""
    momentum: float | None
    """SGD's momentum, or Adam's first beta."""
    square_momentum: float | None
    """Adam's second beta."""
    weight_decay: float | None
    """Each step shrinks weights by rate x this."""
    l2: float | None
    """Add l2/2 x the squared weights to the cost."""
    schedule: Literal["constant", "decay", "linear"] | None
    """decay falls each epoch; linear warms up, then falls to zero."""
    decay: float | None
    """decay's factor for each epoch."""
    warm_up: float | None
    """linear's share of warming up."""
    shuffle: bool | None
    """Draw a new order each epoch."""
    label_smoothing: float | None
    """The share of a label spread over all."""
    class_weight: str | Mapping[str, float] | Mapping[int, float] | None
    """equal, balanced, or weights such as cat=1,dog=3."""
    folds: int | None
    """Average a network for each fold; 1 is a single network."""
    members: Sequence[str | int] | int | None
    """Further kinds of network to try on each fold; none for only one."""
    diversify: Sequence[str | int] | int | None
    """The settings in which those may differ from the first."""
    validation: float | None
    """The share of rows to hold out."""
    check_every: int | None
    """Steps between evaluations of the validation loss."""
    patience: int | None
    """Early stopping: evaluations without a better loss; 0 never stops."""
    keep_best: bool | None
    """End with the weights of the best evaluation."""
    averaging: float | None
    """Average the weights: the share of the past kept at each evaluation."""
    calibrate: bool | None
    """Fit the probabilities to the validation rows."""
    refit: bool | None
    """Then train again, on the validation rows too."""
