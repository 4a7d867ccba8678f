"""A second block, added as any would be: by its reference class, its kernels and its ONNX rule."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
from helpers import blobs, quick
from scipy import sparse

import densefit
from densefit.engines.engine import Batches, Engine, StepRule
from densefit.engines.fused.engine import FusedEngine
from densefit.engines.fused.operations import Operations, emits
from densefit.engines.fused.scheduling import chunk_range
from densefit.engines.fused.workspace import input_gradients_of, inputs_of, update_parameters
from densefit.model.export import BLOCK_RULES
from densefit.net import (
    ACTIVATIONS,
    AdamW,
    Architecture,
    Block,
    CrossEntropy,
    Dense,
    Network,
    Shape,
    check_gradients,
)
from densefit.net.embeddings import Mixed
from densefit.net.storage import STORED_KINDS, StoredBlock, restore_blocks, store_block
from densefit.support.archive import Archive
from densefit.support.thread_pool import open_thread_pool

# 1. The reference class.


@dataclass(frozen=True)
class Scale(Block):
    """y = multiplier * g * x, with a learnt gain g for each dense input."""

    multiplier: float = 1.0

    def shape(self, inputs):
        return Shape(outputs=inputs, gains=inputs)

    def forward(self, inputs, owned, mode):
        if isinstance(inputs, Mixed):
            outputs, backward = self.forward(inputs.dense, owned, mode)
            return Mixed(outputs, inputs.sparse), backward
        factors = self.multiplier * owned.gains.value

        def backward(gradient):
            owned.gains.gradient[...] = self.multiplier * (gradient * inputs).sum(axis=0)
            return gradient * factors

        return inputs * factors, backward

    def fold(self, trained, following):
        after, *rest = following
        if type(after.block) is not Dense or after.block.sources is not None:
            return [trained, *following]
        return [after._replace(weights=after.weights * (self.multiplier * trained.gains)), *rest]


STORED_KINDS[Scale] = "scale"


# 2. The kernels.


@emits(Scale)
def emit_scale(block, _context):
    return Operations([scale_forward], [scale_backward], {"multiplier": float(block.multiplier)})


def scale_forward(layer, space, _run, _step, chunk):
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    for unit in range(start, stop):
        inputs, outputs = inputs_of(space, layer)[unit], space.outputs[layer.first_unit + unit]
        factor = layer.multiplier * space.parameters[layer.gains + unit]
        for i in range(space.batch_size):
            outputs[i] = factor * inputs[i]


def scale_backward(layer, space, run, step, chunk):
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    for unit in range(start, stop):
        inputs, total = inputs_of(space, layer)[unit], np.float32(0)
        gradients = space.output_gradients[layer.first_unit + unit]
        for i in range(space.batch_size):
            total += gradients[i] * inputs[i]
        space.gradient[layer.gains + unit] = layer.multiplier * total
        if layer.index > 0:
            factor = layer.multiplier * space.parameters[layer.gains + unit]
            result = input_gradients_of(space, layer)[unit]
            for i in range(space.batch_size):
                result[i] = factor * gradients[i]
    update_parameters(space, layer.gains + start, layer.gains + stop, run.coefficients[step])


# 3. The ONNX rule.


def export_scale(trained, inputs, _sparse):
    return inputs * (trained.block.multiplier * trained.gains[:, None])


BLOCK_RULES[Scale] = export_scale

TANH = ACTIVATIONS["tanh"]
TILES = np.array([[0, 1, 2], [1, 2, 3]])
HIDDEN = {
    "before a dense block": [Scale(2.0), Dense(9, TANH, batch_norm=True)],
    "between two": [Dense(9, TANH, batch_norm=True), Scale(0.5), Dense(7, TANH)],
    "before tiles, where it cannot fold": [Scale(), Scale(1.5), Dense(8, TANH, sources=TILES)],
}
WITH_EMBEDDINGS = [Scale(2.0), Dense(9, TANH, batch_norm=True, embeddings=30)]


def random_network(hidden):
    network = Network.create(Architecture(4, [*hidden, Dense(3)]))
    network.parameters += np.random.default_rng(0).normal(0, 0.2, network.parameters.size)
    return network


@pytest.mark.parametrize("place", HIDDEN)
def test_its_gradient_matches_central_differences(place):
    assert max(check_gradients(random_network(HIDDEN[place]), *blobs(9))) < 1e-7


@pytest.mark.parametrize(("threads", "order"), [(1, "C"), (3, "F")])
@pytest.mark.parametrize("hidden", [*HIDDEN.values(), WITH_EMBEDDINGS])
def test_its_kernels_match_the_reference(monkeypatch, hidden, threads, order):
    monkeypatch.setattr("densefit.engines.fused.engine._WORK_PER_THREAD", 1)
    network, random = random_network(hidden), np.random.default_rng(1)
    inputs = np.asarray(random.standard_normal((3 * 21, 4), np.float32), order=order)
    if hidden is WITH_EMBEDDINGS:
        inputs = Mixed(inputs, sparse.random_array((63, 30), density=0.05, format="csr", rng=0))
    batches = Batches(inputs, random.integers(3, size=63), random.uniform(0.5, 1.5, 63))
    rule = StepRule(CrossEntropy(), AdamW(0.8, 0.9, 1e-3, 0.1), 0.01, 21)
    rates = np.array([0.01, 0.02, 0.005])
    with open_thread_pool(threads) as pool:
        engine = FusedEngine(network.astype(np.float32).state, rule, pool)
        records = engine.train(batches, rates, 4, 0)
        expected = Engine(network.state, rule, pool).train(batches, rates, 4, 0)
    np.testing.assert_allclose(records, expected, rtol=1e-3)
    np.testing.assert_allclose(engine.network.parameters, network.parameters, atol=1e-5)


@pytest.mark.parametrize(("place", "blocks_left"), list(zip(HIDDEN, [2, 3, 4])))
def test_folding_keeps_the_scores(place, blocks_left):
    network, (inputs, labels) = random_network(HIDDEN[place]), blobs(20)
    network.backpropagate(inputs, labels)  # This moves the running statistics.
    expected, folded = network.scores(inputs), network.folded()
    assert len(folded.architecture.blocks) == blocks_left
    np.testing.assert_allclose(folded.scores(inputs), expected)
    np.testing.assert_array_equal(network.scores(inputs), expected)


@pytest.mark.parametrize("place", HIDDEN)
def test_it_trains_as_on_the_reference_and_exports(place):
    inputs, labels = blobs()
    model, reference = (
        quick(inputs, labels, blocks=HIDDEN[place], backend=backend)
        for backend in ("fused", "numpy")
    )
    expected = model.predict_proba(inputs)
    np.testing.assert_allclose(expected, reference.predict_proba(inputs), atol=1e-3)
    model.export("model.onnx")
    _, found = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": inputs})
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_stored_block_keeps_its_arrays_and_its_activation(monkeypatch):
    @dataclass(frozen=True, eq=False)
    class Variant(Dense):
        label: str = ""

    monkeypatch.setitem(STORED_KINDS, Variant, "variant")
    archive = Archive("blocks", list[StoredBlock], {})
    blocks = [Scale(0.5), Variant(8, TANH, True, sources=TILES, label="x"), Dense(3, TANH)]
    archive.write("blocks", [store_block(block) for block in blocks])
    assert repr(restore_blocks(archive.read("blocks"), (), "blocks")) == repr(blocks)


def test_a_release_without_it_refuses_its_stored_form(monkeypatch):
    stored = [store_block(Scale())]
    monkeypatch.delitem(STORED_KINDS, Scale)
    with pytest.raises(densefit.DensefitError, match=r"'scale' block.*upgrade densefit"):
        restore_blocks(stored, (), "model")


def test_a_model_with_it_loads_without_code():
    inputs, labels = blobs()
    model = quick(inputs, labels, blocks=HIDDEN["between two"])
    model.save("model")
    loaded = densefit.load("model")
    assert loaded.network.architecture.blocks[1] == Scale(0.5)
    np.testing.assert_array_equal(loaded.predict_proba(inputs), model.predict_proba(inputs))
