"""Finding the engine for a back end, without importing the others."""

from functools import cache

import numpy as np

from densefit.backends.engine import Batches, Engine, StepRule
from densefit.features.augmentation import Augmentation
from densefit.net import AdamW, CrossEntropy, Network
from densefit.support.errors import DensefitError, import_extra
from densefit.support.team import assemble_team


@cache
def ready_engine(backend: str, device: str) -> type[Engine]:
    """Import the engine and run it once, so that no compiling or loading is left to do."""
    engine_type = _engine_type(backend, device)
    network = Network.create((4, 4, 2), dtype=np.float32, batch_norm=True)
    images, random = np.zeros((2, 2, 2, 1), np.uint8), np.random.default_rng(0)
    with assemble_team(1) as team:
        engine = engine_type(network.state, StepRule(CrossEntropy(), AdamW(), 0.0, 2, device), team)
        augmentation = Augmentation(rotation=1)
        fields = engine.put(augmentation.field_bank(2, 2, random))
        moves = augmentation.draw(np.zeros(2, bool), fields, random)
        inputs = engine.resample(engine.put(images), moves).reshape(2, 4)
        labels, weights = engine.put(np.arange(2)), engine.put(np.ones(2, np.float32))
        engine.train(Batches(inputs, labels, weights), np.zeros(1), 0, 0)
    return engine_type


def _engine_type(backend: str, device: str) -> type[Engine]:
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
