"""Compiling a kernel together with those that it calls, in a fraction of Numba's usual time.

Numba optimises every function and turns it into machine code, and then does both again in each
function that calls it. Here a function that only kernels call stays as unoptimised LLVM code, which
is linked into its callers. Only the outermost kernel is optimised, and only once.

Numba also tests whether each index is negative, which takes as long as the rest of a short loop.
Kernels are compiled without that test. Only a lone constant, as in `row[-1]`, may be negative.
"""

from collections.abc import Callable, Mapping
from functools import cache

from llvmlite import binding, ir
from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.core.base import BaseContext
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from densefit.support.garbage import garbage_collection_paused

# These serve parts of Python that kernels do without, such as closures and array expressions.
_NEEDLESS_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.RewriteSemanticConstants,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)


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
        pipeline = _KernelCompiler(
            cpu_target.typing_context, context, library, arguments, None, flags, {}
        )
        return pipeline.compile_extra(function)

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


class _KernelCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_UnsignedIndices, typed_passes.PreLowerStripPhis)
        passes.passes = [entry for entry in passes.passes if entry[0] not in _NEEDLESS_PASSES]
        passes.finalize()
        return [passes]


class WholeKernelCompiler(_KernelCompiler):
    """The compiler for an outermost kernel."""

    def compile_extra(self, function: Callable[..., object]) -> compiler.CompileResult:
        self.state.library = _Whole(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes millions of objects. Searching them for garbage would add a tenth to it.
        with garbage_collection_paused():
            return super().compile_extra(function)


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndices(FunctionPass):
    """Have each index into an array cast to an unsigned type, which Numba does not test."""

    _name = "densefit_unsigned_indices"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: compiler.StateDict) -> bool:
        for node, signature in list(state.calltypes.items()):
            is_load = isinstance(node, numba_ir.Expr) and node.op == "getitem"
            is_store = isinstance(node, numba_ir.SetItem)
            if (is_load or is_store) and isinstance(signature.args[0], types.Array):
                array, index, *value = signature.args
                del state.calltypes[node]
                state.calltypes[node] = signature.replace(args=(array, _unsigned(index), *value))
        return True


def _unsigned(index: types.Type) -> types.Type:
    if isinstance(index, types.BaseTuple):
        return types.Tuple([_unsigned(part) for part in index])
    return types.uintp if isinstance(index, types.Integer) else index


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

    def _get_module_for_linking(self) -> binding.ModuleRef:
        """Several of a kernel's parts may bring the same function, of which one copy is kept."""
        self._ensure_finalized()
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = binding.Linkage.linkonce_odr
        return self._final_module


class _Whole(_Unoptimised):
    """The code of an outermost kernel, with its own copy of each function that it calls."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = binding.Linkage.internal
        # Numba would run some passes of its own first, which only serve reference counting.
        options = binding.create_pipeline_tuning_options(speed_level=3)
        # The kernels' loops are as wide as they should be. Copies of them only slow compiling.
        options.loop_unrolling = False
        builder = binding.create_pass_builder(self.codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)
