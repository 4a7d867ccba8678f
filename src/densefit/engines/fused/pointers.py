"""Passing a named tuple to kernels by its address.

Numba passes a tuple by copying every field, which is over a kilobyte for the workspace.
A `TuplePointer` is only an address, but has the same attributes as the tuple that it points to.
"""

from collections.abc import Callable
from typing import Self, get_args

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
        super().__init__(f"pointer to {target.instance_class.__name__}")

    @classmethod
    def of(cls, named_tuple: type) -> Self:
        """For a class whose fields are each `Annotated` with a Numba type."""
        fields = [get_args(hint)[1] for hint in named_tuple.__annotations__.values()]
        return cls(types.BaseTuple.from_types(fields, named_tuple))

    @property
    def key(self) -> types.Type:
        return self.target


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


def pointer_maker(kind: TuplePointer) -> Callable[[tuple[object, ...]], object]:
    """Make `pointer_to(tuple)` for kernels. A tuple with other types of field does not compile.

    The pointer lasts until the calling kernel returns. Pass it only to kernels called by address.
    """

    @intrinsic
    def pointer_to(_typing: object, _target: types.BaseNamedTuple) -> IntrinsicDefinition:
        def generate(
            _context: object, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
        ) -> ir.Value:
            return cgutils.alloca_once_value(builder, values[0])

        return kind(kind.target), generate

    return pointer_to
