import pytest

from tests.fakes.cloud import CLOUDS


@pytest.fixture(params=CLOUDS)
def each_cloud(request, sky):
    return sky.open(request.param)


@pytest.fixture
def aws(sky):
    """For what the engine does in the same way on every cloud."""
    return sky.open("aws")
