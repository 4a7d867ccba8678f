from dataclasses import replace

import numpy as np
import pytest
from helpers import DEVICE, people, same_weights, stripes

import densefit
from densefit.data.sources import load_dataset
from densefit.features.fitting import FeatureFitter
from densefit.model.settings.config import make_config
from densefit.support.thread_pool import open_thread_pool
from densefit.training import assembly
from densefit.training.clock import Clock
from densefit.training.driver import Job
from densefit.training.hooks import CustomComponents
from densefit.training.loop import Loop
from densefit.training.recipes import make_plan
from densefit.training.splits.prepare import prepare


@pytest.mark.parametrize(
    ("data", "settings"),
    [(stripes(), {"rotation": 5, "elastic": 1}), ((people(),), {"bins": 4})],
)
def test_batches_and_steps_stay_on_the_device_and_never_read_from_it(
    torch, data, settings, monkeypatch
):
    """Meta tensors have no values, so reading one, or mixing it with the CPU's, fails."""
    monkeypatch.setattr("densefit.engines.torch_engine.check_device", lambda _: None)
    config = make_config(backend="torch", dropout=0, **settings)  # They have no generator either.
    dataset = prepare(load_dataset(*data), config)
    spec = replace(make_plan(config, dataset).first, device="meta")
    fitter = FeatureFitter(dataset.schema, dataset.task, dataset.first_train)
    features = assembly.fit_features(spec, dataset.schema, fitter)
    network = assembly.build_network(spec, dataset, features, CustomComponents())
    split = dataset.folds[0].weighted(dataset.task, "equal")
    with open_thread_pool(1) as pool:
        loop = Loop(
            Job(spec, dataset.task, split, features, network, CustomComponents(), pool, Clock())
        )
        records = loop.engine.train(loop.feeder.batches(0, 3), np.full(3, 0.01), 0, 0)
    assert (records.device.type, records.shape) == ("meta", (3, 1 + len(network.weights)))


def test_a_timed_run_can_be_repeated(torch):
    model = densefit.train(*stripes(), backend="torch", device=DEVICE, time=1)
    assert same_weights(model, densefit.train(*stripes(), config=model.config))


@pytest.mark.parametrize("data", [stripes(), (people(),)])
def test_a_run_follows_the_cpu_and_gives_a_model_without_tensors(torch, data):
    settings = {"steps": 12, "folds": 1, "dropout": 0, "optimiser": "sgd", "learning_rate": 0.01}
    on_cpu = densefit.train(*data, backend="numpy", **settings)
    densefit.train(*data, backend="torch", device=DEVICE, **settings).save("model.safetensors")
    np.testing.assert_allclose(
        densefit.load("model.safetensors").predict_proba(data[0]),
        on_cpu.predict_proba(data[0]),
        atol=0.01,
    )


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("OutOfMemoryError", "CUDA out of memory. Tried to allocate 2.00 GiB"),
        ("AcceleratorError", "CUDA error: out of memory"),
        (None, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        (None, "MPS backend out of memory (MPS allocated: 8.9 GB, max allowed: 9.07 GB)"),
        (None, "Invalid buffer size: 20.25 GB"),
        (None, "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4 bytes"),
    ],
)
def test_a_device_that_runs_out_of_memory_says_so(torch, monkeypatch, kind, message):
    def fail(*_):
        raise (getattr(torch, kind) if kind else RuntimeError)(message)

    monkeypatch.setattr("densefit.engines.torch_engine.TorchEngine.put", fail)
    with pytest.raises(densefit.DensefitError, match="the device is out of memory"):
        densefit.train(people(), backend="torch", epochs=1, folds=1)
    kind, message = None, "an error of another kind"
    with pytest.raises(RuntimeError, match=message):
        densefit.train(people(), backend="torch", epochs=1, folds=1)
