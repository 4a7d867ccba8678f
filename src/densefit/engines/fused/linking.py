"""Compiling a kernel together with those that it calls, in a fraction of Numba's usual time.

Numba optimises every function and turns it into machine code, and then does both again in each
function that calls it. Here a function that only kernels call stays as unoptimised LLVM code, which
is linked into its callers. Only the outermost kernel is optimised, and only once.
"""

import gc
from collections.abc import Callable, Mapping
from functools import cache

from llvmlite import binding, ir
from numba import types
from numba.core import compiler
from numba.core.base import BaseContext
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


def link_into_callers(function: Callable[..., object], options: Mapping[str, object]) -> None:
    """Let kernels call this function. It is translated once for each list of argument types."""

    @cache
    def translated(arguments: tuple[types.Type, ...]) -> compiler.CompileResult:
        flags = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, dict(options))
        flags.no_compile = True
        flags.no_cpython_wrapper = True
        flags.no_cfunc_wrapper = True
        context = cpu_target.target_context
        library = _Part(context.codegen(), function.__qualname__)
        return compiler.compile_extra(
            cpu_target.typing_context, context, function, arguments, None, flags, {}, library
        )

    class Call(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], _keywords: object) -> Signature:
            # A constant would otherwise count as a type of its own.
            return translated(tuple(types.unliteral(kind) for kind in arguments)).signature

    def call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        result = translated(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    infer_global(function, types.Function(Call))
    lower_builtin(function, types.VarArg(types.Any))(call)


class WholeKernelCompiler(compiler.Compiler):
    """Numba's compiler, for an outermost kernel."""

    def compile_extra(self, function: Callable[..., object]) -> compiler.CompileResult:
        self.state.library = _Whole(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes millions of objects. Searching them for garbage would add a tenth to it.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class _Unoptimised(JITCodeLibrary):
    """A library that takes in each function as it was written."""

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        module.data_layout = self.codegen._data_layout


class _Part(_Unoptimised):
    """The code of a function that is only ever linked into others."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Whole(_Unoptimised):
    """The code of an outermost kernel, with its own copy of each function that it calls."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = binding.Linkage.internal
        super()._optimize_final_module()
