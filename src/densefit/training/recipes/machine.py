"""Choosing the threads, the engine, and the precision of training's matrix products."""

from typing import NamedTuple

import msgspec

from densefit.engines.choice import can_compile, engine_type
from densefit.model.settings.config import Backend, Config, Device, Precision, has_length
from densefit.support.errors import DensefitError
from densefit.support.thread_pool import available_cores
from densefit.training.recipes.consistency import refuse_conflicts
from densefit.training.recipes.portfolio import is_tiny
from densefit.training.splits.dataset import Dataset

_MOST_UNITS_IN_NUMPY = 256
# In narrower layers, rounding the factors takes about as long as the quicker products save.
_FEWEST_UNITS_FOR_BFLOAT16 = 256


class Machine(NamedTuple):
    threads: int
    device: Device
    backend: Backend


def choose_machine(request: Config, dataset: Dataset | None = None) -> Machine:
    """Given the dataset, a tiny job gets the NumPy engine.

    This also refuses settings that conflict, so it is worth calling before any long read.
    """
    if request.backend == "fused" and not can_compile():
        raise DensefitError(
            "NUMBA_DISABLE_JIT is set, and the fused engine must compile; use backend numpy"
        )
    backend = request.backend or _usual_backend(request, dataset)
    refuse_conflicts(msgspec.structs.replace(request, backend=backend))
    return Machine(request.threads or available_cores(), request.device or "cpu", backend)


def with_compiled_engine(request: Config) -> Config:
    """Ask for the engine that suits many fits, where compiling pays even for a tiny table."""
    return msgspec.structs.replace(request, backend=choose_machine(request).backend)


def _usual_backend(request: Config, dataset: Dataset | None) -> Backend:
    if request.device not in (None, "cpu"):
        return "torch"
    if request.optimiser in ("lbfgs", "ridge", "lasso") or not can_compile():
        return "numpy"
    if dataset is not None and request.precision != "bfloat16" and _is_brief(request, dataset):
        return "numpy"
    return "fused"


def _is_brief(request: Config, dataset: Dataset) -> bool:
    """Whether the reference engine would finish before the kernels had compiled."""
    if not is_tiny(dataset) or "text" in dataset.schema.column_kinds or has_length(request):
        return False
    return sum(request.hidden or ()) <= _MOST_UNITS_IN_NUMPY


def quickest_precision(backend: Backend, hidden: tuple[int, ...] | None) -> Precision:
    """Layers that are yet to be chosen count as wide.

    A GPU stays in float32, because matrix products take only a small part of its step.
    """
    is_wide = hidden is None or max(hidden, default=0) >= _FEWEST_UNITS_FOR_BFLOAT16
    if backend == "fused" and is_wide and engine_type("fused", "cpu").gains_from_bfloat16():
        return "bfloat16"
    return "float32"
