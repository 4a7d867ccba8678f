"""Every engine against the NumPy reference in float64."""

import itertools

import numpy as np
import pytest
from helpers import DEVICE
from scipy import sparse

from densefit.engines.choice import engine_type
from densefit.engines.engine import Batches, Engine, StepRule
from densefit.features.augmentation import Augmentation, resample
from densefit.features.images.compact import CompactImage
from densefit.features.standard import Standardised
from densefit.net import ACTIVATIONS, SGD, AdamW, Architecture, CrossEntropy, Muon, Network
from densefit.net.blocks import Dense
from densefit.net.embeddings import Mixed
from densefit.net.losses import (
    AbsoluteError,
    BinaryCrossEntropy,
    Head,
    Heads,
    Poisson,
    Quantile,
    SquaredError,
)
from densefit.net.tiles import grid_positions, wire_tiles
from densefit.support.arrays import to_numpy
from densefit.support.thread_pool import open_thread_pool

# A large epsilon keeps Adam from magnifying rounding errors in gradients near zero.
OPTIMISERS = [SGD(), SGD(0.9, 0.1), AdamW(0.8, 0.9, 1e-3, 0.1), Muon(0.8, 0.9, 1e-3, 0.1)]


@pytest.fixture
def make_engine(backend, monkeypatch):
    monkeypatch.setattr("densefit.engines.fused.engine._WORK_PER_THREAD", 1)
    device = DEVICE if backend == "torch" else "cpu"

    def make(network, pool, loss=None, optimiser=OPTIMISERS[0], batch_size=2):
        rule = StepRule(loss or CrossEntropy(), optimiser, 0.01, batch_size, device)
        return engine_type(backend, device)(network.astype(np.float32).state, rule, pool)

    return make


def random_batches(random, rows, sizes, order="C"):
    inputs = np.asarray(random.standard_normal((rows, sizes[0]), np.float32), order=order)
    return Batches(
        inputs,
        random.integers(sizes[-1], size=rows),
        random.uniform(0.5, 1.5, rows).astype(np.float32),
    )


def random_architecture(random, activation, batch_norm):
    """Odd sizes, tiles, and layers both small and large enough for BLAS."""
    hidden = [int(units) for units in random.choice([4, 12, 36, 180], random.integers(4))]
    tiled = random.integers(len(hidden) + 1)
    width = int(random.choice([13, 16]))
    sources = wire_tiles(
        grid_positions(11, width), hidden[:tiled], [2] * tiled, random.integers(3, 40, tiled)
    )
    return Architecture.dense(
        (11 * width, *hidden, int(random.integers(2, 8))), activation, batch_norm, (), sources
    )


@pytest.mark.parametrize(
    ("seed", "case"),
    list(
        enumerate(itertools.product(ACTIVATIONS, ["softmax", "sigmoid"], [False, True], OPTIMISERS))
    ),
)
def test_steps_match_the_reference(make_engine, seed, case):
    activation, output, batch_norm, optimiser = case
    random, rates = np.random.default_rng(seed), np.array([0.01, 0.02, 0.005])
    network = Network.create(random_architecture(random, activation, batch_norm), seed=seed)
    batch_size = int(random.choice([7, 24, 69]))
    batches = random_batches(random, 3 * batch_size, network.architecture.sizes, "CF"[seed % 2])
    with open_thread_pool(int(random.integers(1, 4))) as pool:
        engine = make_engine(network, pool, CrossEntropy(output, 0.1), optimiser, batch_size)
        reference = Engine(network.state, engine.rule, pool)
        records = engine.train(Batches(*map(engine.put, batches)), rates, 4, 0)
        expected = reference.train(batches, rates, 4, 0)
    np.testing.assert_allclose(to_numpy(records), expected, rtol=1e-3, atol=1e-6)
    for name in ("parameters", "statistics"):
        np.testing.assert_allclose(
            to_numpy(getattr(engine.network, name)), getattr(network, name), atol=1e-4
        )


@pytest.mark.parametrize("embeddings", [0, 50])
@pytest.mark.parametrize("optimiser", OPTIMISERS[1:3])
@pytest.mark.parametrize(
    "loss", [SquaredError(), AbsoluteError(), Poisson(), BinaryCrossEntropy(0.1)]
)
def test_other_losses_and_embeddings_match_the_reference(make_engine, loss, optimiser, embeddings):
    random, rates = np.random.default_rng(0), np.array([0.01, 0.02, 0.005])
    network = Network.create((5, 21, 4), batch_norm=True, embeddings=embeddings)
    dense, _, weights = random_batches(random, 3 * 7, (5, 2))
    targets, heads = (
        random.random((21, 2), np.float32),
        Heads((Head(loss, 2), Head(Quantile(0.9, 0.3), 2))),
    )
    sparse_inputs = sparse.random_array(
        (21, 50), density=0.1, format="csr", dtype=np.float32, rng=0
    )
    with open_thread_pool(2) as pool:
        engine = make_engine(network, pool, heads, optimiser, 7)
        records = [
            each.train(
                Batches(
                    Mixed(each.put(dense), sparse_inputs) if embeddings else each.put(dense),
                    each.put(targets),
                    each.put(weights),
                ),
                rates,
                4,
                0,
            )
            for each in (engine, Engine(network.state, engine.rule, pool))
        ]
    np.testing.assert_allclose(*map(to_numpy, records), rtol=1e-3)
    np.testing.assert_allclose(to_numpy(engine.network.parameters), network.parameters, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_steps_in_bfloat16_stay_near_the_reference(seed):
    """Where the processor lacks the instruction, this tests its emulation."""
    random = np.random.default_rng(seed)
    architecture = random_architecture(random, "tanh", batch_norm=bool(seed % 2))
    network, batches = Network.create(architecture), random_batches(random, 69, architecture.sizes)
    rule = StepRule(CrossEntropy(), SGD(), 0, 69, precision="bfloat16")
    with open_thread_pool(2) as pool:
        engine = engine_type("fused", "cpu")(network.astype(np.float32).state, rule, pool)
        engine.train(batches, np.zeros(1), 0, 0)
    network.backpropagate(batches.inputs, batches.targets, weights=batches.weights)
    error = np.linalg.norm(engine.network.gradient - network.gradient)
    assert 1e-4 < error / np.linalg.norm(network.gradient) < 0.02


def tiled_network(random):
    """Tiles of 16, 32 and 9 units. The second layer's sums are too deep for a single pass."""
    sizes = 144, 16 * 25, 32 * 9, 9 * 4, 20, 5
    sources = wire_tiles(grid_positions(12, 12), sizes[1:4], (5, 3, 2), (27, 301, 96))
    seed = int(random.integers(100))
    return Network.create(sizes, activation="silu", batch_norm=True, sources=sources, seed=seed)


@pytest.mark.parametrize("batch_size", [7, 69, 192])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.05)])
def test_muon_s_step_on_a_chain_of_tiles_matches_the_reference(precision, tolerance, batch_size):
    random = np.random.default_rng(batch_size)
    network = tiled_network(random)
    batches = random_batches(random, batch_size, network.architecture.sizes)
    rule = StepRule(CrossEntropy(), OPTIMISERS[3], 0, batch_size, precision=precision)
    before = network.parameters.copy()
    with open_thread_pool(2) as pool:
        engine = engine_type("fused", "cpu")(network.astype(np.float32).state, rule, pool)
        engine.train(batches, np.array([0.01]), 0, 0)
        Engine(network.state, rule, pool).train(batches, np.array([0.01]), 0, 0)
    for place in network.architecture.placements[:-1]:  # The last layer takes AdamW's step.
        error = (engine.network.parameters - network.parameters)[place.weights]
        step = (network.parameters - before)[place.weights]
        assert np.linalg.norm(error) < tolerance * np.linalg.norm(step)


@pytest.mark.parametrize("units", [1, 17, 48, 70, 128])
def test_muon_s_step_on_a_whole_layer_matches_the_reference(make_engine, units):
    sizes, rates = (9, 60, units, 3), np.array([0.01, 0.02])
    network = Network.create(sizes, activation="tanh")
    batches = random_batches(np.random.default_rng(0), 2 * 90, sizes)
    optimiser = Muon(0.8, 0.9, 1e-3, 0.1, most_units=128)
    with open_thread_pool(2) as pool:
        engine = make_engine(network, pool, optimiser=optimiser, batch_size=90)
        engine.train(Batches(*map(engine.put, batches)), rates, 0, 0)
        Engine(network.state, engine.rule, pool).train(batches, rates, 0, 0)
    np.testing.assert_allclose(to_numpy(engine.network.parameters), network.parameters, atol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_validation_rows_are_multiplied_in_float32(precision):
    random = np.random.default_rng(0)
    network = tiled_network(random)
    batches = random_batches(random, 2 * 21, network.architecture.sizes)
    rule = StepRule(CrossEntropy(), SGD(), 0, 21, precision=precision)
    with open_thread_pool(2) as pool:
        engine = engine_type("fused", "cpu")(network.astype(np.float32).state, rule, pool)
        engine.train(batches, np.full(2, 0.01), 0, 0)
        outputs = engine.forward_pass(network.state, batches.inputs, 2)
    np.testing.assert_allclose(outputs, network.scores(batches.inputs), atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 14, 1), (32, 32, 3), (20, 7, 4)])
@pytest.mark.parametrize(
    "augmentation",
    [Augmentation(), Augmentation(shift=3, mirror=True), Augmentation(2, 20, 0.2, True, 1.5)],
)
@pytest.mark.parametrize("kind", ["compact", "standardised"])
def test_batches_that_the_kernels_fill_match_the_features(kind, augmentation, shape, monkeypatch):
    monkeypatch.setattr("densefit.engines.fused.engine._WORK_PER_THREAD", 1)
    random, size = np.random.default_rng(0), 37
    images, chosen = random.integers(256, size=(90, *shape), dtype=np.uint8), random.permutation(74)
    features = CompactImage.fit(images, 13, 0.3) if kind == "compact" else Standardised.fit(images)
    flips = chosen.reshape(2, size) % 2 == 0
    moves = augmentation.draw(flips, augmentation.field_bank(*shape[:2], random), random)
    moves = moves if augmentation and kind == "compact" else None
    state = Network.create((features.width, 2), dtype=np.float32).state
    with open_thread_pool(2) as pool:
        engine = engine_type("fused", "cpu")(state, StepRule(CrossEntropy(), SGD(), 0, size), pool)
        inputs = engine.deferred_inputs(features, images, chosen, moves)
        engine.train(Batches(inputs, np.zeros(74), np.ones(74)), np.zeros(2), 0, 0)
    expected = features.dense(resample(images[chosen], moves) if moves else images[chosen])
    last_batch = engine.space.batch[: features.width, :size].T
    np.testing.assert_allclose(last_batch, expected[size:], atol=5e-4)


@pytest.mark.parametrize(("hidden", "threads"), [((), 1), ((21,), 2), ((9, 600), 3), ((5,), 40)])
def test_a_narrow_first_block_matches_the_reference(hidden, threads, monkeypatch):
    monkeypatch.setattr("densefit.engines.fused.engine._WORK_PER_THREAD", 1)
    random, sizes = np.random.default_rng(0), (301, *hidden, 3)
    network, rates = Network.create(sizes, batch_norm=threads == 2), np.array([0.01, 0.02])
    batches, rule = (
        random_batches(random, 90, sizes),
        StepRule(CrossEntropy(), OPTIMISERS[2], 0.01, 45),
    )
    with open_thread_pool(threads) as pool:
        engine = engine_type("fused", "cpu")(network.astype(np.float32).state, rule, pool)
        records = [
            e.train(batches, rates, 0, 0) for e in (engine, Engine(network.state, rule, pool))
        ]
    np.testing.assert_allclose(*records, rtol=1e-3)
    np.testing.assert_allclose(engine.network.parameters, network.parameters, atol=1e-4)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_threads_divide_tiles_whatever_the_order_of_their_sources(is_sorted, monkeypatch):
    """The last step's gradient is left in place, too, since a callback may look at it."""
    monkeypatch.setattr("densefit.engines.fused.engine._WORK_PER_THREAD", 1)
    random = np.random.default_rng(0)
    sources = wire_tiles(grid_positions(9, 9), (72, 36), (3, 2), (11, 20))
    if not is_sorted:
        sources = [random.permuted(tiles, axis=1) for tiles in sources]
    network = Network.create((81, 72, 36, 3), sources=sources)
    batches = random_batches(random, 3 * 20, (81, 3))
    rule = StepRule(CrossEntropy(), OPTIMISERS[1], 0.01, 20)
    with open_thread_pool(3) as pool:
        engine = engine_type("fused", "cpu")(network.astype(np.float32).state, rule, pool)
        reference = Engine(network.state, rule, pool)
        engine.train(batches, np.full(3, 0.01), 0, 0)
        reference.train(batches, np.full(3, 0.01), 0, 0)
    np.testing.assert_allclose(engine.network.parameters, network.parameters, atol=1e-5)
    np.testing.assert_allclose(engine.network.gradient, reference.network.gradient, atol=1e-5)


@pytest.mark.parametrize("threads", [1, 3])
def test_tiles_may_have_embeddings_follow_a_dense_block_and_come_last(make_engine, threads):
    random, tanh = np.random.default_rng(0), ACTIVATIONS["tanh"]

    def tiled(inputs, units, activation, **settings):
        sources = np.array([random.permutation(inputs)[:7] for _ in range(3)])
        return Dense(units, activation, sources=sources, **settings)

    blocks = [
        tiled(30, 18, tanh, embeddings=50),
        tiled(18, 12, tanh, batch_norm=True),
        Dense(70, tanh),
        tiled(70, 15, tanh),
        tiled(15, 6, None),
    ]
    network, rates = Network.create(Architecture(30, blocks)), np.array([0.01, 0.02])
    dense, labels, weights = random_batches(random, 2 * 19, (30, 6))
    looked_up = sparse.random_array((38, 50), density=0.1, format="csr", dtype=np.float32, rng=0)
    with open_thread_pool(threads) as pool:
        engine = make_engine(network, pool, optimiser=OPTIMISERS[1], batch_size=19)
        for each in (engine, Engine(network.state, engine.rule, pool)):
            inputs = Mixed(each.put(dense), looked_up)
            each.train(Batches(inputs, each.put(labels), each.put(weights)), rates, 0, 0)
    np.testing.assert_allclose(to_numpy(engine.network.parameters), network.parameters, atol=1e-5)


def test_the_kernels_refuse_an_optimiser_that_they_do_not_know():
    class Lion(SGD):
        pass

    with (
        open_thread_pool(1) as pool,
        pytest.raises(ValueError, match="no kernel for the optimiser Lion"),
    ):
        engine_type("fused", "cpu")(
            Network.create((2, 2)).state, StepRule(CrossEntropy(), Lion(), 0, 2), pool
        )


def test_the_kernels_dropout_matches_the_reference_given_its_masks():
    network = Network.create((6, 300, 200, 3), activation="sigmoid", dropout=(0.2, 0.5))
    batches, rule = (
        random_batches(np.random.default_rng(0), 40, (6, 3)),
        StepRule(CrossEntropy(), SGD(), 0, 40),
    )
    with open_thread_pool(2) as pool:
        engine = engine_type("fused", "cpu")(network.astype(np.float32).state, rule, pool)
        engine.train(batches, np.zeros(1), 0, 5)
        kept = [
            engine.space.outputs[place.units, :40].T != 0
            for place in network.architecture.placements[:2]
        ]
        gradient = engine.network.gradient.copy()
        engine.train(batches, np.zeros(1), 0, 6)
    assert [1 - mask.mean() for mask in kept] == pytest.approx([0.2, 0.5], abs=0.02)
    assert not np.allclose(gradient, engine.network.gradient)

    class Replay:
        def random(self, _shape):
            return kept.pop(0).astype(float)

    network.backpropagate(batches.inputs, batches.targets, weights=batches.weights, random=Replay())
    np.testing.assert_allclose(gradient, network.gradient, atol=1e-5)


def test_a_chain_of_tiles_drops_the_same_units_on_the_way_back():
    """A seed fixes the masks, so the gradient must predict how the loss changes."""
    random, sizes = np.random.default_rng(0), (81, 72, 36, 3)
    sources = wire_tiles(grid_positions(9, 9), sizes[1:3], (3, 2), (11, 20))
    network = Network.create(sizes, activation="tanh", dropout=(0.5, 0.3), sources=sources)
    batches, rule = random_batches(random, 40, sizes), StepRule(CrossEntropy(), SGD(), 0, 40)
    with open_thread_pool(2) as pool:
        engine = engine_type("fused", "cpu")(network.astype(np.float32).state, rule, pool)
        before = engine.train(batches, np.array([0.002]), 0, 5)[0, 0]
        expected_fall = 0.002 * np.sum(engine.network.gradient**2)
        after = engine.train(batches, np.zeros(1), 0, 5)[0, 0]
        with_other_masks = engine.train(batches, np.zeros(1), 0, 6)[0, 0]
    assert before - after == pytest.approx(expected_fall, rel=0.01)
    assert with_other_masks != after


def test_dropout_follows_the_seed(make_engine):
    network = Network.create((6, 50, 3), dropout=(0.5,))
    batch = random_batches(np.random.default_rng(0), 2, (6, 3))
    with open_thread_pool(1) as pool:
        engine = make_engine(network, pool)
        twice = Batches(*(engine.put(np.concatenate([part, part])) for part in batch))
        first, again, other = (
            to_numpy(engine.train(twice, np.zeros(2), 0, seed))[:, 0] for seed in (1, 1, 9)
        )
    assert first.tolist() == again.tolist()
    assert len({*first, *other}) == 4


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_reaches_the_loss(make_engine, activation):
    network = Network.create((3, 5, 2), activation=activation)
    network.parameters[0] = np.nan
    with open_thread_pool(1) as pool:
        engine = make_engine(network, pool)
        batch = Batches(*map(engine.put, random_batches(np.random.default_rng(0), 2, (3, 2))))
        assert np.isnan(to_numpy(engine.train(batch, np.zeros(1), 0, 0))[0, 0])


def keys_kernel(distances, a=-0.75):
    """The interpolating kernel as Keys (1981) gives it."""
    s = np.abs(distances)
    near = (a + 2) * s**3 - (a + 3) * s**2 + 1
    far = a * s**3 - 5 * a * s**2 + 8 * a * s - 4 * a
    return np.select([s < 1, s < 2], [near, far])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "augmentation", [Augmentation(shift=3, mirror=True), Augmentation(2, 20, 0.2, True, 1.5)]
)
def test_resampling_is_cubic_convolution(make_engine, augmentation, channels):
    random = np.random.default_rng(0)
    images = random.integers(256, size=(6, 9, 14, channels), dtype=np.uint8)
    flips = np.arange(6).reshape(3, 2) % 2 == 0
    moves = augmentation.draw(flips, augmentation.field_bank(9, 14, random), random)
    with open_thread_pool(1) as pool:
        engine = make_engine(Network.create((2, 2)), pool)
        moved = to_numpy(
            engine.resample(engine.put(images), moves._replace(fields=engine.put(moves.fields)))
        )
    grid = np.concatenate([np.indices((9, 14)), np.ones((1, 9, 14))])
    for number, channel in np.ndindex(6, channels):
        places = (
            np.tensordot(moves.matrices[number], grid, 1)
            + moves.fields[moves.field_choices[number]]
        )
        padded = np.pad(images[number, ..., channel], 20, "edge")
        by_row = keys_kernel(places[0, ..., None] - np.arange(-20, 29))
        by_column = keys_kernel(places[1, ..., None] - np.arange(-20, 34))
        expected = np.einsum("yxr,rc,yxc->yx", by_row, padded, by_column)
        if flips.flat[number]:
            expected = expected[:, ::-1]
        np.testing.assert_allclose(moved[number, ..., channel], expected, atol=0.01)
