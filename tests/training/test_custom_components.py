"""A teacher's own layer, activation or loss."""

from functools import cache

import numpy as np
import pytest
from helpers import blobs, press_ctrl_c, quick, same_weights, stripes

import densefit
from densefit import DensefitError
from densefit.net import (
    Architecture,
    Block,
    CrossEntropy,
    Curve,
    Dense,
    Loss,
    Network,
    Shape,
    check_gradients,
)
from densefit.net.activations import Relu


class Leaky(Relu):
    """It is a Relu by inheritance, and must not be run as one."""

    def value(self, x):
        return np.where(x > 0, x, x / 4)

    def slope(self, x):
        return np.where(x > 0, 1, 0.25).astype(x.dtype)


class Residual(Block):
    def shape(self, inputs):
        return Shape(outputs=inputs, weights=(inputs, inputs))

    def forward(self, inputs, owned, mode):
        bent = np.tanh(inputs @ owned.weights.value.T)

        def backward(error):
            inner = error * (1 - bent**2)
            owned.weights.gradient[...] = inner.T @ inputs
            return error + inner @ owned.weights.value

        return inputs + bent, backward


class Brier(Loss):
    def terms(self, scores, targets):
        errors = scores - np.eye(scores.shape[1], dtype=scores.dtype)[targets]
        return errors**2, 2 * errors


PARTS = {
    "activation": {"activation": Leaky()},
    "block": {"blocks": [Dense(8, Relu()), Residual()]},
    "loss": {"loss": Brier()},
}


@cache
def trained_with(name):
    return quick(*blobs(), **PARTS[name])


@pytest.fixture(scope="module")
def built_in():
    return quick(*blobs(), epochs=40, backend="numpy")


def test_the_gradient_check_takes_them():
    network = Network.create(Architecture(4, [Dense(5, Leaky()), Residual(), Dense(3)]))
    assert max(check_gradients(network, *blobs(9), Brier())) < 1e-7


@pytest.mark.parametrize("name", PARTS)
def test_they_train_on_the_reference_and_the_fused_engine_refuses_them(name, built_in):
    model = quick(*blobs(), epochs=40, out="run", **PARTS[name])
    assert model.config.backend == "numpy"
    assert model.evaluate(*blobs(seed=1)).accuracy > 0.95
    assert not same_weights(model, built_in)
    with pytest.raises(DensefitError, match=f"no kernel for the {name}"):
        quick(*blobs(), backend="fused", **PARTS[name])
    with pytest.raises(DensefitError, match="pass it again"):
        densefit.train(*blobs(), config="run/config.toml")


@pytest.mark.parametrize("name", PARTS)
def test_they_resume_when_given_again(name):
    with pytest.raises(KeyboardInterrupt):
        quick(*blobs(), out="run", report=False, callbacks=press_ctrl_c(1), **PARTS[name])
    with pytest.raises(DensefitError, match="resume with the same"):
        densefit.train(*blobs(), resume="run")
    assert same_weights(densefit.train(*blobs(), resume="run", **PARTS[name]), trained_with(name))


@pytest.mark.parametrize(("name", "own"), [("activation", Leaky()), ("block", Residual())])
def test_files_name_them_but_never_pass_them_off_as_something_else(name, own):
    model = trained_with(name)
    model.save("model")
    with pytest.raises(DensefitError, match="your own"):
        densefit.load("model")
    np.testing.assert_array_equal(
        densefit.load("model", own=[own]).predict_proba(blobs()[0]), model.predict_proba(blobs()[0])
    )
    with pytest.raises(DensefitError, match=f"no ONNX rule for the {name}"):
        model.export("model.onnx")


def test_own_tiles_do_not_start_as_edge_detectors():
    settings = {"blocks": [Dense(20, Relu(), sources=np.arange(32).reshape(2, 16))], "epochs": 1}
    model = quick(*stripes(), initialiser="edges", **settings)
    assert same_weights(model, quick(*stripes(), initialiser="he", **settings))


def test_an_own_loss_of_a_number():
    class Quartic(Loss):
        def terms(self, scores, targets):
            return (scores - targets) ** 4 / 4, (scores - targets) ** 3

    inputs, _ = blobs()
    assert quick(inputs, inputs.sum(axis=1), loss=Quartic(), epochs=60).metrics["train"]["r2"] > 0.8


def test_a_bare_function_is_refused_with_the_class_to_write():
    with pytest.raises(DensefitError, match=Curve.__name__):
        quick(*blobs(), activation=np.tanh)


def test_callbacks_see_the_gradient_of_the_last_step(backend):
    inputs, labels = blobs(60)
    seen, settings = [], {"recipe": "plain", "features": "raw", "l2": 0.1, "backend": backend}
    quick(inputs, labels, epochs=2, callbacks=[lambda _, network: seen.append(network)], **settings)
    before = Network.create((4, 16, 3))
    before.parameters[:] = np.asarray(seen[0].parameters)
    before.backpropagate(inputs, labels, CrossEntropy(), l2=0.1)
    np.testing.assert_allclose(np.asarray(seen[1].gradient), before.gradient, atol=1e-5)
