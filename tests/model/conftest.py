"""Models that several tests share, and so must not change."""

import pytest
from helpers import blobs, people, quick, stripes


@pytest.fixture(scope="session")
def blob_model():
    return quick(*blobs())


@pytest.fixture(scope="session")
def image_model():
    return quick(*stripes())


@pytest.fixture(scope="session")
def people_model():
    return quick(people(), target="size")
