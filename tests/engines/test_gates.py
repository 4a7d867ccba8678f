"""The gated block, against finite differences, dense bins, and the reference engine."""

import numpy as np
import pytest

from densefit.engines.engine import Batches, Engine, SparseRows, StepRule
from densefit.engines.fused.bins import CompiledBins
from densefit.engines.fused.engine import FusedEngine
from densefit.features.encoded import Encoded
from densefit.features.tables.bins import BinFeatures
from densefit.net import Architecture, Dense, Gated, Network
from densefit.net.activations import ACTIVATIONS
from densefit.net.embeddings import Mixed
from densefit.net.losses import CrossEntropy, Head, Heads, Quantile, Tweedie
from densefit.net.monotone import monotone_bounds
from densefit.net.muon import Muon
from densefit.net.optimisers import AdamW
from densefit.support.thread_pool import open_thread_pool

TANH, ROWS = ACTIVATIONS["tanh"], 63
EDGES = [np.array([-1.0, 0.2, 0.5, 2]), np.linspace(-2, 2, 9)]


def network_and_inputs(factor_decay, categories=0, outputs=3):
    from scipy import sparse

    random = np.random.default_rng(0)
    cells = random.standard_normal((ROWS, 4), np.float32)
    knots = BinFeatures.of([0, 2], EDGES)(Encoded(np.where(cells > 1.5, np.nan, cells)))
    words = sparse.random_array((ROWS, categories), density=0.2, rng=0, dtype=np.float32)
    gated = Gated(21, TANH, 0.0, categories, (4, 9), 0.1, factor_decay)
    network = Network.create(Architecture(4, [gated, Dense(19, TANH), Dense(outputs)]))
    network.parameters += random.normal(0, 0.1, network.parameters.size)
    return network, Mixed(cells, sparse.hstack([words, knots], format="csr"))


@pytest.mark.parametrize("factor_decay", [0.0, 1.5])
def test_its_gradient_matches_central_differences(factor_decay):
    network, inputs = network_and_inputs(factor_decay, categories=5)
    cost, start = network.objective(inputs, np.arange(ROWS) % 3), network.parameters.copy()
    gradient = cost(start)[1]
    differences = [
        cost(start + step)[0] - cost(start - step)[0] for step in 1e-5 * np.eye(len(start))
    ]
    np.testing.assert_allclose(gradient, np.array(differences) / 2e-5, atol=1e-7)


def test_bins_interpolate_between_their_knots():
    values = np.random.default_rng(0).normal(0, 2, (200, 3))
    heights = np.random.default_rng(1).normal(size=13)
    found = BinFeatures.of([0, 2], EDGES)(Encoded(values)) @ heights
    expected = np.interp(values[:, 0], EDGES[0], heights[:4])
    np.testing.assert_allclose(
        found, expected + np.interp(values[:, 2], EDGES[1], heights[4:]), atol=1e-5
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kernel_finds_the_same_bins(dtype):
    """The cells include every edge, values beyond the ends, and missing ones."""
    random = np.random.default_rng(0)
    edges = [np.sort(random.normal(size=count)) for count in (2, 3, 4, 17, 100)]
    special = [np.nan, np.inf, -np.inf, *np.concatenate(edges)]
    cells = np.tile(np.append(special, random.normal(0, 2, 200))[:, None], 6).astype(dtype)
    bins = BinFeatures.of([5, 0, 1, 2, 4], edges)
    compiled = CompiledBins.of([5, 0, 1, 2, 4], edges)
    found = compiled(Encoded(cells)).toarray()
    np.testing.assert_allclose(found, bins(Encoded(cells)).toarray(), atol=1e-6)


def test_folding_leaves_a_dense_block_with_the_same_scores():
    network, inputs = network_and_inputs(1.5, categories=5)
    folded = network.folded()
    assert {type(block) for block in folded.architecture.blocks} == {Dense}
    np.testing.assert_allclose(folded.scores(inputs), network.scores(inputs), atol=1e-6)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("factor_decay", "categories", "optimiser", "is_claims"),
    [
        (0.0, 0, AdamW(0.8, 0.9, 1e-3, 0.1), False),
        (1.5, 5, Muon(0.8, 0.9, 1e-3, 0.1, 32, 0.5), False),
        (1.5, 0, AdamW(0.8, 0.9, 1e-3, 0.1), True),
    ],
)
def test_its_kernels_match_the_reference(
    monkeypatch, threads, factor_decay, categories, optimiser, is_claims
):
    monkeypatch.setattr("densefit.engines.fused.engine._WORK_PER_THREAD", 1)
    network, inputs = network_and_inputs(factor_decay, categories, 2 if is_claims else 3)
    random = np.random.default_rng(1)
    labels, rule = random.integers(3, size=ROWS), StepRule(CrossEntropy(), optimiser, 0.01, 21)
    if is_claims:
        bounds = monotone_bounds(network.architecture, np.array([1, 0, 0, -1]), np.ones(2))
        loss = Heads((Head(Tweedie(1.3), 1), Head(Quantile(0.9), 1)))
        labels, rule = 1.5 * labels[:, None], StepRule(loss, optimiser, 0.01, 21, bounds=bounds)
    batches, rates = (
        Batches(inputs, labels, random.uniform(0.5, 1.5, ROWS)),
        np.array([1, 2, 0.5]) / 100,
    )
    with open_thread_pool(threads) as pool:
        engine = FusedEngine(network.astype(np.float32).state, rule, pool)
        records = engine.train(batches, rates, 4, 0)
        reference = Engine(network.state, rule, pool)
        expected = reference.train(batches, rates, 4, 0)
    np.testing.assert_allclose(records, expected, rtol=1e-3)
    np.testing.assert_allclose(engine.network.parameters, network.parameters, atol=2e-5)
    for part in ("weights", "gains"):
        found = getattr(engine.network.owned[0], part).gradient
        wanted = getattr(reference.network.owned[0], part).gradient
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_forward_pass_predicts_with_the_weights_that_it_is_given(monkeypatch, threads):
    """It uses the running statistics and no dropout, and reads the sparse rows in any order."""
    monkeypatch.setattr("densefit.engines.fused.engine._WORK_PER_THREAD", 1)
    _, inputs = network_and_inputs(1.5, categories=5)
    gated = Gated(37, TANH, 0.3, 5, (4, 9), 0.1, 1.5)
    architecture = Architecture(4, [gated, Dense(19, TANH, batch_norm=True, dropout=0.3), Dense(3)])
    trained = Network.create(architecture)
    random = np.random.default_rng(0)
    trained.parameters += random.normal(0, 0.1, trained.parameters.size)
    trained.statistics += random.random(trained.statistics.shape)
    order = random.permutation(ROWS)
    shuffled = Mixed(inputs.dense[order], SparseRows(inputs.sparse, order))
    untrained = Network.create(architecture, dtype=np.float32)
    with open_thread_pool(threads) as pool:
        engine = FusedEngine(untrained.state, StepRule(CrossEntropy(), AdamW(), 0, 21), pool)
        outputs = engine.forward_pass(trained.state, shuffled, batches=3)
    np.testing.assert_allclose(outputs, trained.scores(inputs)[order], atol=1e-5)
    np.testing.assert_array_equal(engine.network.parameters, untrained.parameters)


def test_the_kernels_drop_the_same_lookups_in_both_passes():
    """Each row has two embeddings of its own. Only the first of them may be dropped."""
    from scipy import sparse

    rows = 400
    network = Network.create((1, 3), embeddings=2 * rows, dtype=np.float32)
    lookups = sparse.hstack([sparse.eye_array(rows)] * 2, format="csr", dtype=np.float32)
    dense = np.ones((rows, 1), np.float32)
    labels = np.arange(rows) % 3
    inputs = Mixed(dense, SparseRows(lookups, np.arange(rows), dropout=0.3, droppable=rows))
    with open_thread_pool(1) as pool:
        engine = FusedEngine(network.state, StepRule(CrossEntropy(), AdamW(), 0, rows), pool)
        engine.train(Batches(inputs, labels, np.ones(rows)), np.zeros(1), 0, 0)
    is_kept = engine.network.owned[0].table.gradient.any(axis=1)
    assert is_kept[:rows].mean() == pytest.approx(0.7, abs=0.06)
    assert is_kept[rows:].all()
    network.backpropagate(Mixed(dense, (lookups * is_kept).tocsr()), labels)
    np.testing.assert_allclose(engine.network.gradient, network.gradient, atol=1e-7)
