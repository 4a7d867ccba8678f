"""Choosing the engine for a back end, without importing the libraries of the others."""

from densefit.backends.engine import Engine
from densefit.support.errors import DensefitError, import_extra


def engine_type(backend: str, device: str) -> type[Engine]:
    if backend == "torch":
        import_extra("torch", "torch")
        from densefit.backends.torch_engine import TorchEngine, check_device

        check_device(device)
        return TorchEngine
    if device != "cpu":
        raise DensefitError(f"the {backend} back end runs only on the CPU; {device} needs torch")
    if backend == "numpy":
        return Engine
    from densefit.backends.fused.engine import FusedEngine

    return FusedEngine
