"""What a model's file holds, and how it is saved and loaded.

The file has arrays and JSON, and never code. Renaming or removing a stored field needs a new format
version, with a migration in `densefit.migrations`.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import asdict

from densefit.features.images.views import View
from densefit.features.kinds import AnyFeatures
from densefit.features.schemas import AnySchema
from densefit.migrations.models import MODEL_MIGRATIONS
from densefit.model.training_range import TrainingRange
from densefit.net import ACTIVATIONS, ActivationFunction, Architecture, Block, Dense
from densefit.net.network import NetworkState
from densefit.support.archive import Archive
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.targets.choice import AnyTarget


class Member(msgspec.Struct, frozen=True):
    """One network of an ensemble, with the features that it was trained on."""

    features: AnyFeatures
    network: NetworkState
    weight: float = 1.0  # Its weight in the mean of the members' scores.


class ModelRecord(msgspec.Struct, frozen=True):
    """A whole model as data: how to read inputs, the networks, and how to answer from scores."""

    schema: AnySchema
    target: AnyTarget
    members: tuple[Member, ...]
    views: tuple[View, ...] = (View(),)  # The test-time augmentation of images.
    background: np.ndarray | None = None  # Synthetic rows, which Shapley values start from.
    is_unfinished: bool = False  # Whether training was interrupted before its end.
    training_range: TrainingRange | None = None  # Images and older files have none.


class _StoredDense(msgspec.Struct):
    units: int
    activation: str | None
    batch_norm: bool
    dropout: float
    sources: np.ndarray | None
    embeddings: int


class _StoredMember(msgspec.Struct):
    features: AnyFeatures
    blocks: list[_StoredDense | str]  # A custom block is stored by its name alone.
    parameters: np.ndarray
    statistics: np.ndarray
    weight: float = 1.0


class _StoredModel(msgspec.Struct):
    schema: AnySchema
    target: AnyTarget
    members: list[_StoredMember]
    views: tuple[View, ...]
    background: np.ndarray | None
    is_unfinished: bool = False
    training_range: TrainingRange | None = None


_ARCHIVE = Archive("model", _StoredModel, MODEL_MIGRATIONS)


def save_record(path: PathLike, record: ModelRecord) -> None:
    members = [
        _StoredMember(
            each.features,
            list(map(_stored, each.network.architecture.blocks)),
            each.network.parameters,
            each.network.statistics,
            each.weight,
        )
        for each in record.members
    ]
    fields = asdict(record)
    fields["members"] = members
    _ARCHIVE.write(path, _StoredModel(**fields))


def load_record(path: PathLike, own: Sequence[Block | ActivationFunction]) -> ModelRecord:
    """Read a file of any format. `own` has the custom blocks and activations that it names."""
    stored = _ARCHIVE.read(path)
    fields = asdict(stored)
    fields["members"] = tuple(_member(each, own, path) for each in stored.members)
    return ModelRecord(**fields)


def _stored(block: Block) -> _StoredDense | str:
    if type(block) is not Dense:
        return block.name
    activation_function = block.activation
    # A custom activation may have the name of a built-in one, and must never be taken for it.
    name = (
        "own " * (activation_function not in ACTIVATIONS.values()) + activation_function.name
        if activation_function
        else None
    )
    return _StoredDense(
        block.units, name, block.batch_norm, block.dropout, block.sources, block.embeddings
    )


def _member(
    stored: _StoredMember, own: Sequence[Block | ActivationFunction], path: PathLike
) -> Member:
    given = [*own, *(each.activation for each in own if isinstance(each, Dense))]
    activation_functions = ACTIVATIONS | {
        f"own {c.name}": c for c in given if isinstance(c, ActivationFunction)
    }
    blocks: list[Block] = []
    waiting = [each for each in own if isinstance(each, Block) and type(each) is not Dense]
    for block in stored.blocks:
        if isinstance(block, str) and waiting and waiting[0].name == block:
            blocks.append(waiting.pop(0))
        elif isinstance(block, str) or (
            block.activation and block.activation not in activation_functions
        ):
            name = block if isinstance(block, str) else str(block.activation).removeprefix("own ")
            raise DensefitError(
                f"{path} was trained with your own {name!r}, which a file cannot hold; open it in "
                "Python with densefit.load(path, own=[...]), giving the blocks in their order"
            )
        else:
            activation_function = (
                activation_functions[block.activation] if block.activation else None
            )
            blocks.append(
                Dense(
                    block.units,
                    activation_function,
                    block.batch_norm,
                    block.dropout,
                    block.sources,
                    block.embeddings,
                )
            )
    architecture = Architecture(stored.features.width, blocks)
    if architecture.parameter_count != len(stored.parameters):
        raise DensefitError(f"the blocks that were given have other sizes than those of {path}")
    return Member(
        stored.features,
        NetworkState(architecture, stored.parameters, stored.statistics),
        stored.weight,
    )
