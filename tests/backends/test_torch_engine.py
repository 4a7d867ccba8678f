import numpy as np
import pytest
from helpers import DEVICE, people, same_weights, stripes

import densefit
from densefit.backends.engine import StepRule
from densefit.data.sources import load_dataset
from densefit.net import AdamW, CrossEntropy
from densefit.recipes import resolve, resolve_machine
from densefit.settings.config import make_config
from densefit.support.team import assemble_team
from densefit.training import assembly
from densefit.training.feeder import Feeder
from densefit.training.problem import prepare


@pytest.mark.parametrize(
    ("data", "settings"),
    [(stripes(), {"rotation": 5, "elastic": 1}), ((people(),), {"bins": 4, "dropout": 0})],
)
def test_batches_and_steps_stay_on_the_device_and_never_read_from_it(torch, data, settings):
    """Meta tensors have no values, so reading one, or mixing it with the CPU's, fails."""
    from densefit.backends.torch_engine import TorchEngine

    problem = prepare(load_dataset(*data), config := make_config(**settings)).weighted("equal")
    config = resolve(resolve_machine(config), problem, None)
    features = assembly.fit_features(config, problem)
    network = assembly.build_network(config, problem, features, None)
    with assemble_team(1) as team:
        engine = TorchEngine(
            network.state, StepRule(CrossEntropy(), AdamW(), 0.1, config.batch_size, "meta"), team
        )
        batches = Feeder(problem.train, features, config, engine, None).batches(0, 3)
        records = engine.train(batches, np.full(3, 0.01), 0, 0)
    assert (records.device.type, records.shape) == ("meta", (3, 1 + len(network.weights)))


def test_a_timed_run_can_be_repeated(torch):
    model = densefit.train(*stripes(), backend="torch", device=DEVICE, time=1)
    assert same_weights(model, densefit.train(*stripes(), config=model.config))


@pytest.mark.parametrize("data", [stripes(), (people(),)])
def test_a_run_follows_the_cpu_and_gives_a_model_without_tensors(torch, data):
    settings = {"steps": 12, "dropout": 0, "optimiser": "sgd", "learning_rate": 0.01}
    on_cpu = densefit.train(*data, backend="numpy", **settings)
    densefit.train(*data, backend="torch", device=DEVICE, **settings).save("model.safetensors")
    np.testing.assert_allclose(
        densefit.load("model.safetensors").predict_proba(data[0]),
        on_cpu.predict_proba(data[0]),
        atol=0.01,
    )
