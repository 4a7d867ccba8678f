"""Replayed CUDA graphs against the same steps launched one operation at a time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import DEVICE, blobs, same_weights

import densefit
from densefit.engines.choice import engine_type
from densefit.engines.engine import Batches, StepRule
from densefit.net import AdamW, Architecture, CrossEntropy, Dense, Gated, Muon, Network
from densefit.net.activations import Relu
from densefit.net.losses import Head, Heads, SquaredError
from densefit.net.monotone import Bounds
from densefit.support.thread_pool import open_thread_pool

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs DENSEFIT_TEST_DEVICE=cuda")


def train_twice(kind, architecture, rule, targets):
    """The records of two calls of three steps each, and the parameters after them."""
    inputs = np.random.default_rng(0).standard_normal((len(targets), 6), np.float32)
    with open_thread_pool(1) as pool:
        engine = kind(Network.create(architecture, dtype=np.float32).state, rule, pool)
        batches = Batches(*map(engine.put, (inputs, targets, np.ones(len(targets), np.float32))))
        records = [engine.train(batches, np.array([0.03, 0.01, 0.02]), n, n) for n in (0, 3)]
    return [each.cpu().numpy() for each in (*records, engine.network.parameters)]


@pytest.mark.parametrize("is_bounded", [False, True])
@pytest.mark.parametrize(
    "architecture",
    [
        Architecture.dense((6, 20, 16, 3), "silu", True, (0.3, 0.5)),
        Architecture(6, [Gated(9, Relu(), 0.2, gate_penalty=0.1, factor_decay=0.1), Dense(3)]),
    ],
)
def test_replays_match_separate_launches_and_draw_the_same_dropout(architecture, is_bounded):
    from densefit.engines.torch_engine import TorchEngine

    limit = np.full(architecture.parameter_count, 0.3, np.float32)
    bounds = Bounds(-limit, limit) if is_bounded else None
    rule = StepRule(CrossEntropy(), Muon(epsilon=1e-3, weight_decay=0.1), 0.01, 8, "cuda", bounds)
    replayed, launched = (
        train_twice(kind, architecture, rule, np.arange(24) % 3)
        for kind in (engine_type("torch", "cuda"), TorchEngine)
    )
    for found, expected in zip(replayed, launched):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("part", ["loss", "activation"])
def test_a_user_s_own_code_runs_in_every_step(part):
    calls = []

    class CountedLoss(SquaredError):
        def terms(self, scores, targets):
            calls.append("loss")
            return super().terms(scores, targets)

    class CountedRelu(Relu):
        def value(self, x):
            calls.append("activation")
            return super().value(x)

    loss = Heads((Head(CountedLoss() if part == "loss" else SquaredError(), 1),))
    architecture = Architecture.dense((6, 4, 1), CountedRelu() if part == "activation" else "relu")
    rule = StepRule(loss, AdamW(), 0, 8, "cuda")
    train_twice(engine_type("torch", "cuda"), architecture, rule, np.ones((24, 1), np.float32))
    assert calls == [part] * 6


def test_runs_in_several_threads_give_what_they_give_alone():
    together = threading.Barrier(4)

    def train(seed):
        settings = {"recipe": "plain", "dropout": 0.2, "epochs": 5, "threads": 1}
        return densefit.train(*blobs(), device="cuda", seed=seed, **settings)

    def train_at_once(seed):
        together.wait(60)
        return [train(seed) for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        for seed, models in enumerate(list(pool.map(train_at_once, range(4)))):
            alone = train(seed)
            assert all(same_weights(model, alone) for model in models)


def test_a_gpu_that_is_really_full_says_so_and_then_works_again(torch):
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1e8) / total)
    try:
        with pytest.raises(densefit.DensefitError, match="the device is out of memory"):
            densefit.train(*blobs(), device="cuda", recipe="plain", hidden=(4000, 4000), epochs=1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (
        densefit.train(*blobs(), device="cuda", epochs=20, folds=1).evaluate(*blobs()).accuracy
        > 0.9
    )
