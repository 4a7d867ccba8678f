"""Passing a named tuple to kernels by its address.

Numba passes a tuple by copying every field, which is over a kilobyte for the workspace.
A `TuplePointer` is only an address, but has the same attributes as the tuple that it points to.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, models, register_model

from densefit.engines.fused.compiler import IntrinsicDefinition, intrinsic


class TuplePointer(types.Type):
    def __init__(self, target: types.BaseNamedTuple) -> None:
        self.target = target
        super().__init__(f"pointer to {target}")


@register_model(TuplePointer)
class _TuplePointerModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: TuplePointer) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = TuplePointer

    def generic_resolve(self, kind: TuplePointer, name: str) -> types.Type | None:
        return dict(zip(kind.target.fields, kind.target)).get(name)


def _load_field(
    _context: BaseContext, builder: ir.IRBuilder, kind: TuplePointer, pointer: ir.Value, name: str
) -> ir.Value:
    position = kind.target.fields.index(name)
    field = builder.load(cgutils.gep_inbounds(builder, pointer, 0, position))
    # A tuple never changes, so the compiler may move this load out of loops.
    field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return field


lower_getattr_generic(TuplePointer)(_load_field)


@intrinsic
def pointer_to(_typing: object, target: types.BaseNamedTuple) -> IntrinsicDefinition:
    """It lasts until the calling kernel returns. Pass it only to kernels called by address."""

    def generate(
        _context: object, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        return cgutils.alloca_once_value(builder, values[0])

    return TuplePointer(target)(target), generate
