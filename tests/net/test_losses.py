import numpy as np
import pytest
from scipy import sparse

from densefit.net import (
    AbsoluteError,
    BinaryCrossEntropy,
    Network,
    Poisson,
    Quantile,
    SquaredError,
    check_gradients,
)
from densefit.net.embeddings import Mixed
from densefit.net.losses import Head, Heads

RANDOM = np.random.default_rng(0)
SCORES, COUNTS = RANDOM.normal(size=(9, 2)), RANDOM.poisson(2, (9, 2)) * 1.0


@pytest.mark.parametrize(
    ("loss", "name", "factor", "targets"),
    [
        (SquaredError(), "mse_loss", 0.5, COUNTS),
        (AbsoluteError(), "l1_loss", 1, COUNTS),
        (Poisson(), "poisson_nll_loss", 1, COUNTS),
        (BinaryCrossEntropy(), "binary_cross_entropy_with_logits", 1, COUNTS % 2),
    ],
)
def test_gradients_match_pytorch(torch, loss, name, factor, targets):
    scores = torch.tensor(SCORES, requires_grad=True)
    (
        getattr(torch.nn.functional, name)(scores, torch.tensor(targets), reduction="sum") * factor
    ).backward()
    np.testing.assert_allclose(loss.terms(SCORES, targets)[1], scores.grad, atol=0.01)


@pytest.mark.parametrize(
    "loss", [SquaredError(), AbsoluteError(), Poisson(), BinaryCrossEntropy(0.1)]
)
def test_terms_match_their_gradients_beside_a_quantile(loss):
    heads = Heads((Head(loss, 2), Head(Quantile(0.9, 0.3), 2)))
    assert (
        max(
            check_gradients(Network.create((2, 5, 4), activation="tanh"), SCORES, COUNTS % 2, heads)
        )
        < 1e-6
    )


def test_a_quantile_s_loss_is_least_at_that_quantile():
    values, guesses = np.arange(1000.0)[:, None], np.arange(0, 1000, 10)
    assert (
        guesses[np.argmin([Quantile(0.9)(0 * values + guess, values)[0] for guess in guesses])]
        == 900
    )


def test_a_sum_of_embeddings_is_a_dense_product():
    wide = sparse.random_array((9, 30), density=0.1, format="csr", rng=0)
    embedded, dense = Network.create((2, 5, 2), embeddings=30), Network.create((32, 5, 2))
    for index in range(2):
        dense.weights[index].value[:] = embedded.weight_matrix(index)
    both = np.hstack([SCORES, wide.toarray()])
    loss = embedded.backpropagate(Mixed(SCORES, wide), COUNTS, SquaredError())
    assert loss == pytest.approx(dense.backpropagate(both, COUNTS, SquaredError()))
    np.testing.assert_allclose(embedded.owned[0].table.gradient.T, dense.weights[0].gradient[:, 2:])
