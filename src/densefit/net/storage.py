"""The form that blocks take in a model file. A change here needs a new format version.

A block that is listed in `STORED_KINDS` is stored as its fields. A file holds no code, so a custom
block or activation is stored by name alone, and has to be given again when the file is loaded.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.net.activations import ACTIVATIONS, ActivationFunction
from densefit.net.blocks import Block, Dense
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike

# The name of each class that model files hold, so that it loads without code. Each is a dataclass
# whose fields are numbers, booleans, strings, None or arrays, except that one called `activation`
# holds an activation. A subclass is not covered, and counts as custom.
STORED_KINDS: dict[type[Block], str] = {Dense: "dense"}
# A custom activation may have the name of a built-in one, and must never be taken for it.
_CUSTOM = "own "


class StoredFields(NamedTuple):
    """The general form of a block. Arrays are apart, because the file keeps them as tensors."""

    kind: str
    settings: dict[str, bool | int | float | str | None]
    arrays: dict[str, np.ndarray]


class StoredDense(msgspec.Struct):
    """`Dense` has had this form, which names no kind, since it was the only block."""

    units: int
    activation: str | None
    batch_norm: bool
    dropout: float
    sources: np.ndarray | None
    embeddings: int


StoredBlock = StoredFields | StoredDense | str


def store_block(block: Block) -> StoredBlock:
    if type(block) not in STORED_KINDS:
        return block.name
    assert dataclasses.is_dataclass(block), "only a dataclass can be stored"
    fields = {field.name: getattr(block, field.name) for field in dataclasses.fields(block)}
    activation = fields.get("activation")
    if activation:
        is_built_in = activation in ACTIVATIONS.values()
        fields["activation"] = activation.name if is_built_in else _CUSTOM + activation.name
    if type(block) is Dense:
        return StoredDense(**fields)
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    settings = {name: value for name, value in fields.items() if name not in arrays}
    return StoredFields(STORED_KINDS[type(block)], settings, arrays)


def restore_blocks(
    stored: Sequence[StoredBlock], custom: Sequence[Block | ActivationFunction], path: PathLike
) -> list[Block]:
    """Rebuild one network's blocks. `custom` is the code that the user gave to `load`."""
    activations = dict(ACTIVATIONS)
    within_blocks = [getattr(component, "activation", None) for component in custom]
    for component in [*custom, *within_blocks]:
        if isinstance(component, ActivationFunction):
            activations[_CUSTOM + component.name] = component
    custom_blocks = (
        block for block in custom if isinstance(block, Block) and type(block) not in STORED_KINDS
    )
    classes = {kind: block_class for block_class, kind in STORED_KINDS.items()}

    def restore(form: StoredBlock) -> Block:
        if isinstance(form, str):
            block = next(custom_blocks, None)
            if block is None or block.name != form:
                raise _needs_code(form, path)
            return block
        if isinstance(form, StoredDense):
            kind = STORED_KINDS[Dense]
            fields = msgspec.structs.asdict(form)
        else:
            kind = form.kind
            fields = {**form.settings, **form.arrays}
        if kind not in classes:
            raise DensefitError(
                f"{path} has a {kind!r} block, which this release does not know; upgrade densefit"
            )
        name = fields.get("activation")
        if name:
            if name not in activations:
                raise _needs_code(name.removeprefix(_CUSTOM), path)
            fields["activation"] = activations[name]
        return classes[kind](**fields)

    return [restore(form) for form in stored]


def _needs_code(name: str, path: PathLike) -> DensefitError:
    return DensefitError(
        f"{path} was trained with your own {name!r}, which a file cannot hold; open it in "
        "Python with densefit.load(path, own=[...]), giving the blocks in their order"
    )
