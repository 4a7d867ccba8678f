"""What a model's file holds, and how it is saved and loaded.

The file has arrays and JSON, and never code. Renaming or removing a stored field needs a new format
version, with a migration in `densefit.model.migrations`.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import asdict

from densefit.data.options import Names
from densefit.features.fitting import AnyFeatures
from densefit.features.images.views import View
from densefit.features.schemas import AnySchema
from densefit.model.drift import Reference
from densefit.model.migrations.models import MODEL_MIGRATIONS
from densefit.model.training_range import TrainingRange
from densefit.model.training_summary import TrainingSummary
from densefit.net import ActivationFunction, Architecture, Block
from densefit.net.network import NetworkState
from densefit.net.storage import StoredBlock, restore_blocks, store_block
from densefit.support.archive import Archive
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike, write_file
from densefit.tasks.choice import AnyTask
from densefit.tasks.task import ClassWeight


class Member(msgspec.Struct, frozen=True):
    """One network of an ensemble, with the features that it was trained on."""

    features: AnyFeatures
    network: NetworkState
    weight: float = 1.0  # Its weight in the mean of the members' scores.


class Objective(msgspec.Struct, frozen=True, omit_defaults=True):
    """The user's settings that shape what the answers mean, which an update must keep to."""

    increasing: Names = ()
    decreasing: Names = ()
    class_weight: ClassWeight = "equal"
    has_custom_loss: bool = False


class ModelRecord(msgspec.Struct, frozen=True):
    """A whole model as data: how to read inputs, the networks, and how to answer from scores."""

    schema: AnySchema
    target: AnyTask
    members: tuple[Member, ...]
    views: tuple[View, ...] = (View(),)  # The test-time augmentation of images.
    background: np.ndarray | None = None  # Synthetic rows, which Shapley values start from.
    is_unfinished: bool = False  # Whether training was interrupted before its end.
    training_range: TrainingRange | None = None  # Images and older files have none.
    reference: Reference | None = None  # For drift. Older files have none.
    objective: Objective = Objective()

    def with_task(self, task: AnyTask) -> "ModelRecord":
        return msgspec.structs.replace(self, target=task)


_NO_SUMMARY = TrainingSummary()


class _StoredMember(msgspec.Struct):
    features: AnyFeatures
    blocks: list[StoredBlock]
    parameters: np.ndarray
    statistics: np.ndarray
    weight: float = 1.0


class _StoredModel(msgspec.Struct):
    schema: AnySchema
    target: AnyTask
    members: list[_StoredMember]
    views: tuple[View, ...]
    background: np.ndarray | None
    is_unfinished: bool = False
    training_range: TrainingRange | None = None
    reference: Reference | None = None
    objective: Objective = Objective()
    summary: TrainingSummary = _NO_SUMMARY


_ARCHIVE = Archive("model", _StoredModel, MODEL_MIGRATIONS)


def save_record(
    path: PathLike, record: ModelRecord, summary: TrainingSummary, most_bytes: float = math.inf
) -> None:
    """Write the record, with as much of the summary as fits in a file of `most_bytes`."""
    for kept in summary.smaller_and_smaller():
        if len(content := _ARCHIVE.encode(_stored(record, kept))) <= most_bytes:
            break
    write_file(path, content)


def file_size(record: ModelRecord) -> int:
    return len(_ARCHIVE.encode(_stored(record, _NO_SUMMARY)))


def _stored(record: ModelRecord, summary: TrainingSummary) -> _StoredModel:
    members = [
        _StoredMember(
            each.features,
            list(map(store_block, each.network.architecture.blocks)),
            each.network.parameters,
            each.network.statistics,
            each.weight,
        )
        for each in record.members
    ]
    fields = asdict(record)
    fields["members"] = members
    return _StoredModel(**fields, summary=summary)


def load_record(
    path: PathLike, own: Sequence[Block | ActivationFunction]
) -> tuple[ModelRecord, TrainingSummary]:
    """Read a file of any format. `own` has the custom blocks and activations that it names."""
    stored = _ARCHIVE.read(path)
    fields = asdict(stored)
    fields["members"] = tuple(_member(each, own, path) for each in stored.members)
    summary = fields.pop("summary")
    return ModelRecord(**fields), summary


def _member(
    stored: _StoredMember, own: Sequence[Block | ActivationFunction], path: PathLike
) -> Member:
    blocks = restore_blocks(stored.blocks, own, path)
    architecture = Architecture(stored.features.width, blocks)
    if architecture.parameter_count != len(stored.parameters):
        raise DensefitError(f"the blocks that were given have other sizes than those of {path}")
    return Member(
        stored.features,
        NetworkState(architecture, stored.parameters, stored.statistics),
        stored.weight,
    )
