"""What a model's file holds, and how it is written and read.

The file has arrays and JSON, and never code. Renaming or removing a stored field needs a new format
version, with a migration in `densefit.model.migrations`.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from densefit.data.checksum import HASH_DIGITS
from densefit.features.fitting import AnyFeatures
from densefit.features.images.views import View
from densefit.features.schema_choice import AnySchema
from densefit.model.drift import DriftReference
from densefit.model.member import Member
from densefit.model.migrations.models import MODEL_MIGRATIONS
from densefit.model.predictor import Objective, Predictor
from densefit.model.provenance import Provenance
from densefit.model.training_range import TrainingRange
from densefit.model.training_summary import TrainingSummary
from densefit.net import ActivationFunction, Architecture, Block
from densefit.net.network import NetworkState
from densefit.net.storage import StoredBlock, restore_blocks, store_block
from densefit.support.archive import Archive
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike, write_file
from densefit.tasks.choice import AnyTask

_NO_SUMMARY = TrainingSummary()
# A model is sized before it has a provenance, so this keeps room for one.
_LONGEST_PROVENANCE = Provenance("0" * 40, "0" * HASH_DIGITS, "0" * HASH_DIGITS, 10**12)


class _StoredMember(msgspec.Struct):
    features: AnyFeatures
    blocks: list[StoredBlock]
    parameters: np.ndarray
    statistics: np.ndarray
    weight: float = 1.0


class _StoredModel(msgspec.Struct):
    """The fields of a `Predictor`, the summary of its training, and its provenance."""

    schema: AnySchema
    task: AnyTask = msgspec.field(name="target")
    members: list[_StoredMember]
    views: tuple[View, ...]
    background: np.ndarray | None
    is_unfinished: bool = False
    training_range: TrainingRange | None = None
    reference: DriftReference | None = None
    objective: Objective = Objective()
    summary: TrainingSummary = _NO_SUMMARY
    provenance: Provenance | None = None  # Formats 1 to 3 have none.


_ARCHIVE = Archive("model", _StoredModel, MODEL_MIGRATIONS)


def write_model_file(
    path: PathLike,
    predictor: Predictor,
    summary: TrainingSummary,
    provenance: Provenance,
    most_bytes: float,
) -> None:
    """Write the model, with as much of the summary as fits in a file of `most_bytes`."""
    for kept in summary.shorter_versions():
        content = _encode(predictor, kept, provenance)
        if len(content) <= most_bytes:
            break
    write_file(path, content)


def file_size(predictor: Predictor) -> int:
    """The bytes in the model's file, without a summary."""
    return len(_encode(predictor, _NO_SUMMARY, _LONGEST_PROVENANCE))


def read_model_file(
    path: PathLike, own: Sequence[Block | ActivationFunction]
) -> tuple[Predictor, TrainingSummary, Provenance]:
    """Read a file of any format. `own` has the custom blocks and activations that it names."""
    stored = _ARCHIVE.read(path)
    fields = msgspec.structs.asdict(stored)
    fields["members"] = tuple(_restore_member(member, own, path) for member in stored.members)
    del fields["summary"], fields["provenance"]
    provenance = stored.provenance or Provenance.of_older_file(Path(path).read_bytes())
    return Predictor(**fields), stored.summary, provenance


def _encode(predictor: Predictor, summary: TrainingSummary, provenance: Provenance) -> bytes:
    fields = msgspec.structs.asdict(predictor)
    fields["members"] = [_store_member(member) for member in predictor.members]
    return _ARCHIVE.encode(_StoredModel(**fields, summary=summary, provenance=provenance))


def _store_member(member: Member) -> _StoredMember:
    network = member.network
    blocks = [store_block(block) for block in network.architecture.blocks]
    return _StoredMember(
        member.features, blocks, network.parameters, network.statistics, member.weight
    )


def _restore_member(
    stored: _StoredMember, own: Sequence[Block | ActivationFunction], path: PathLike
) -> Member:
    blocks = restore_blocks(stored.blocks, own, path)
    architecture = Architecture(stored.features.width, blocks)
    if architecture.parameter_count != len(stored.parameters):
        raise DensefitError(f"the blocks that were given have other sizes than those of {path}")
    network = NetworkState(architecture, stored.parameters, stored.statistics)
    return Member(stored.features, network, stored.weight).folded()  # Older files' are not.
