import gc
import importlib.util
import logging
import os
import signal

# Before SciPy loads. Without it, scikit-learn skips one of its estimator checks.
os.environ["SCIPY_ARRAY_API"] = "1"
# The test processes share the cores, so an idle OpenMP or BLAS thread should sleep and not spin.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_THREAD_TIMEOUT="4")

import matplotlib
import pytest
from helpers import people, quick, skip_without

from densefit.support.notices import log

matplotlib.use("agg")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules that the tests import stay to the end, so the garbage collector may skip them.

    Otherwise it takes over a quarter of the time of importing, and visits them again and again.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test works in its own folder, and the command's logging does not outlive it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DENSEFIT_CACHE", str(tmp_path / "cache"))
    yield
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def people_model():
    """What `quick(people())` gives, for the tests that leave it as it is."""
    return quick(people())


@pytest.fixture(scope="session")
def height_model():
    """A model that needs only the column "height", so that it can read almost any table."""
    return quick(people()[["height", "size"]], epochs=1)


@pytest.fixture
def torch():
    if not importlib.util.find_spec("torch"):
        skip_without("PyTorch")
    return importlib.import_module("torch")


@pytest.fixture(params=["fused", "numpy", "torch"])
def backend(request):
    if request.param == "torch":
        request.getfixturevalue("torch")
    return request.param
