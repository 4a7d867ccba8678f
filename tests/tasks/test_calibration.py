import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit

from densefit.tasks.classifier import fit_temperature


@pytest.mark.parametrize("overconfidence", [0.01, 0.2, 1, 3, 100])
def test_the_temperature_is_the_one_that_scipy_finds(overconfidence):
    random = np.random.default_rng(0)
    odds = random.normal(0, 2, 500)
    margins = overconfidence * np.where(random.random(500) < expit(odds), odds, -odds)
    best = minimize_scalar(
        lambda temperature: np.logaddexp(0, -margins / temperature).sum(), bounds=(1 / 20, 20)
    )
    found = fit_temperature(lambda inverse: -margins @ expit(-inverse * margins))
    assert found == pytest.approx(best.x, rel=1e-3)
