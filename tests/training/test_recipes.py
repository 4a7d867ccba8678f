import itertools
import runpy
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import ROOT, blobs, people, quick, real_data, same_weights, stripes

import densefit
from densefit.data.sources import load_dataset
from densefit.engines.engine import Engine
from densefit.model.settings.config import Config
from densefit.model.settings.specs import Spec
from densefit.runs import train as runs_train
from densefit.training.recipes import make_plan
from densefit.training.recipes.image_networks import input_work, network_work, with_layers_for
from densefit.training.recipes.symmetry import SymmetryProbe
from densefit.training.splits.prepare import prepare


def problem_of(*data):
    return prepare(load_dataset(*data), Config())


def symmetries_of(*data):
    dataset = problem_of(*data)
    probe = SymmetryProbe(dataset.first_train, dataset.task)
    warps = probe.survives_warps(if_unsure=dataset.schema.framing is not None)
    return probe.survives_mirrors(), probe.survives_shifts(), warps


@pytest.mark.parametrize("rows", [300, 5000])
@pytest.mark.parametrize(("name", "mirror"), [("cifar-10-batches-bin", True), ("mnist", False)])
def test_mirroring_suits_photographs_and_warping_suits_digits(name, mirror, rows):
    examples = load_dataset(real_data(name)).train
    found = symmetries_of(examples.inputs[:rows], examples.labels[:rows])
    assert found == (mirror, True, not mirror)


@pytest.mark.parametrize("name", ["digits", "suite/images/usps.npz"])
def test_very_small_digits_are_shifted_and_warped(name):
    assert symmetries_of(name if name == "digits" else real_data(name)) == (False, True, True)


def test_no_shifts_when_the_label_is_the_position():
    images, labels = stripes(200, side=16)[0] // 4, np.arange(200) // 2 % 2
    images[np.arange(200), :, 7 + labels] = 255
    assert symmetries_of(images, labels)[:2] == (False, False)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_fine_texture_in_a_large_image_is_still_learnt(seed):
    images, labels = stripes(side=96)
    labels[7] = 0
    model = densefit.train(images, labels, epochs=8, seed=seed)
    assert model.evaluate(*stripes(side=96, seed=1)).accuracy > 0.95


def test_no_warps_when_the_label_is_the_angle_of_a_stroke():
    random = np.random.default_rng(0)
    labels = np.arange(600) % 6
    angles = np.radians(8 * (labels + random.random(600)))[:, None, None]
    ys, xs = np.mgrid[:20, :20] - 9.5
    is_inked = (abs(ys * np.cos(angles) - xs * np.sin(angles)) < 1.5) & (np.hypot(ys, xs) < 8)
    dataset = problem_of(is_inked * random.integers(150, 256, (600, 20, 20), np.uint8), labels)
    assert dataset.schema.framing
    spec = make_plan(Config(epochs=50), dataset).first
    assert spec.shift > 0
    assert (spec.rotation, spec.scale, spec.elastic) == (0, 0, 0)


@pytest.mark.parametrize("shape", [(2, 2, 1), (5, 40, 3), (17, 17, 2), (96, 64, 3), (12, 12, 6)])
@pytest.mark.parametrize("spatial_prior", [True, False])
def test_any_image_shape(shape, spatial_prior):
    labels = np.arange(60) % 2
    images = (
        np.random.default_rng(0).integers(150, size=(60, *shape))
        + 100 * labels[:, None, None, None]
    )
    model = densefit.train(images, labels, epochs=20, spatial_prior=spatial_prior)
    assert model.metrics["train"]["accuracy"] > 0.9
    assert spatial_prior or model.network.architecture.blocks[0].sources is None


@pytest.mark.parametrize("hidden", [(500, 500), (97,), (256, 64, 32), ()])
def test_the_user_s_layers_are_kept(hidden):
    assert quick(*stripes(), hidden=hidden, epochs=1).network.architecture.sizes[1:-1] == hidden


def test_a_tiled_network_that_cannot_fit_is_refused_before_it_is_wired():
    with pytest.raises(densefit.DensefitError, match="GB of memory"):
        quick(*stripes(), hidden=(10**12, 10**12, 10))


def test_the_plain_recipe_chooses_nothing():
    model = quick(*stripes(), recipe="plain")
    config = model.config
    assert (config.features, config.activation, config.optimiser, config.schedule) == (
        "standard",
        "relu",
        "adamw",
        "constant",
    )
    assert not any(
        [config.batch_norm, config.shift, config.mirror, config.spatial_prior, config.weight_decay]
    )
    assert model.metrics["validation"] is None


def test_dropout_grows_with_the_passes_and_from_layer_to_layer():
    dataset = problem_of(*stripes(200, side=32))
    short, long, longest = (
        make_plan(Config(epochs=epochs), dataset).config.dropout for epochs in (10, 60, 1000)
    )
    assert short == long[0] == 0 < long[1] < long[-1] < longest[-1] == 0.3


def test_more_work_buys_a_larger_network():
    dataset = problem_of(*stripes(2000, side=32))
    config = Config(time=1, mirror=True, shift=1)
    sizes = [sum(make_plan(config, dataset, work).config.hidden) for work in (1e11, 3e12, 1e14)]
    assert sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        (stripes(), {"time": 0.5}),
        ((people(),), {"time": 0.5}),
        (stripes(), {"epochs": 3}),
        (blobs(), {"optimiser": "lbfgs", "time": 0.1}),
    ],
)
def test_the_resolved_config_repeats_the_run(data, settings):
    first = densefit.train(*data, out="run", report=False, **settings)
    again = densefit.train(*data, config="run/config.toml")
    assert same_weights(first, again)
    assert first.predictor.task.temperature == again.predictor.task.temperature


@pytest.mark.parametrize("slowdown", [0.5, 1, 2])
def test_a_timed_run_ends_on_time_when_the_machine_s_speed_changes(monkeypatch, slowdown):
    """On a simulated clock, where only rows cost time."""
    now, cost = [0.0], itertools.chain([1e-4] * 30, itertools.repeat(1e-4 * slowdown))

    def spend(rows, _random):
        now[0] += len(rows) * next(cost)
        return rows

    monkeypatch.setattr("densefit.training.clock.perf_counter", lambda: now[0])
    model = densefit.train(*blobs(), time=10, hidden=(8,), augment=spend)
    assert model.seconds == pytest.approx(10, rel=0.03)
    assert model.history[-1].learning_rate < 0.01 * model.config.learning_rate


@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
def test_a_timed_table_ends_on_time_where_every_step_has_a_fixed_cost(monkeypatch, backend):
    """On a simulated clock, where a step takes as long as Python's launches on a GPU, or longer."""
    now, step = [0.0], Engine._step

    def slow_step(*arguments):
        now[0] += 0.02
        return step(*arguments)

    monkeypatch.setattr(Engine, "_step", slow_step)
    monkeypatch.setattr("densefit.training.clock.perf_counter", lambda: now[0])
    monkeypatch.setattr("densefit.engines.engine.time", Mock(perf_counter=lambda: now[0]))
    model = densefit.train(people(1500), time=10, folds=2, backend=backend)
    assert model.seconds == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(("row_seconds", "steps"), [(1e-5, 200), (1e-3, 100)])
def test_a_run_that_starts_too_late_still_trains_briefly(monkeypatch, row_seconds, steps):
    """It takes 200 steps, or else as many as fit in half of the budget."""
    now, prepare = [0.0], runs_train.prepare

    def slow_prepare(*arguments):
        now[0] += 11
        return prepare(*arguments)

    def spend(rows, _random):
        now[0] += len(rows) * row_seconds
        return rows

    monkeypatch.setattr(runs_train, "prepare", slow_prepare)
    monkeypatch.setattr("densefit.training.clock.perf_counter", lambda: now[0])
    model = densefit.train(*blobs(), time=10, hidden=(8,), batch_size=50, augment=spend)
    assert 0.9 * steps <= sum(model.config.stages) <= steps


def test_more_work_never_buys_a_network_so_large_that_it_loses_many_epochs():
    shape, config = (32, 32, 3), Config(features="compact", spatial_prior=True)
    works = np.geomspace(2e12, 1e13, 200)
    specs = [with_layers_for(work, Spec.of(config), config, shape, 10) for work in works]
    epochs = works / [input_work(shape) + network_work(spec, shape) for spec in specs]
    assert (epochs[1:] / epochs[:-1]).min() > 2 / 3


@pytest.mark.parametrize(("maker", "is_quicker"), [(",+sse4a", True), ("", False)])
def test_bfloat16_counts_as_quicker_only_on_amd_s_processors(monkeypatch, maker, is_quicker):
    monkeypatch.setattr("numba.core.config.CPU_FEATURES", "+avx512f,+avx512bf16" + maker)
    monkeypatch.delenv("DENSEFIT_TEST_LANES", raising=False)
    found = runpy.run_path(ROOT / "src/densefit/engines/fused/processor.py")
    assert (found["HAS_BFLOAT16"], found["IS_BFLOAT16_QUICKER"]) == (True, is_quicker)


@pytest.mark.parametrize("has_it", [False, True])
def test_bfloat16_is_chosen_for_wide_automatic_networks_where_it_is_quicker(has_it, monkeypatch):
    monkeypatch.setattr("densefit.engines.fused.engine.IS_BFLOAT16_QUICKER", has_it)
    images, labels = stripes()
    model = densefit.train(images, labels, epochs=6, out="run", report=False)
    assert model.config.precision == ("bfloat16" if has_it else "float32")
    assert model.evaluate(*stripes(seed=1)).accuracy > 0.95
    monkeypatch.setattr("densefit.engines.fused.engine.IS_BFLOAT16_QUICKER", not has_it)
    again = densefit.train(images, labels, config="run/config.toml")
    assert np.array_equal(again.network.parameters, model.network.parameters)
    for settings in ({"recipe": "plain", "hidden": 512}, {"backend": "numpy"}):
        assert densefit.train(images, labels, epochs=1, **settings).config.precision == "float32"
    assert densefit.train(*blobs(), hidden=64, epochs=1, folds=1).config.precision == "float32"
    with pytest.raises(densefit.DensefitError, match="needs the fused backend"):
        densefit.train(images, labels, backend="numpy", precision="bfloat16")


@pytest.mark.parametrize(
    ("name", "rows", "least"), [("cifar-10-batches-bin", 10_000, 0.60), ("mnist", 5000, 0.968)]
)
def test_the_image_recipe_keeps_its_accuracy_on_real_images(name, rows, least):
    """The length is in epochs, so the result does not depend on the machine's speed."""
    raw = load_dataset(real_data(name))
    model = densefit.train(raw.train.inputs[:rows], raw.train.labels[:rows], epochs=3, threads=2)
    accuracy = model.evaluate(raw.test.inputs[:2000], raw.test.labels[:2000]).accuracy
    assert accuracy > least
