"""Choosing the engine for a back end, without importing the libraries of the others."""

import importlib.util
import os

from densefit.engines.engine import Engine
from densefit.support.errors import DensefitError, import_extra


def can_compile() -> bool:
    is_disabled = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
    return not is_disabled and importlib.util.find_spec("numba") is not None


def engine_type(backend: str, device: str) -> type[Engine]:
    if backend == "torch":
        import_extra("torch", "torch")
        from densefit.engines.cuda_engine import CudaEngine
        from densefit.engines.torch_engine import TorchEngine, check_device

        check_device(device)
        return CudaEngine if device == "cuda" else TorchEngine
    if device != "cpu":
        raise DensefitError(f"the {backend} back end runs only on the CPU; {device} needs torch")
    if backend == "numpy":
        return Engine
    from densefit.engines.fused.engine import FusedEngine

    return FusedEngine
