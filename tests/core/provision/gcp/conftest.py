import asyncio

import pytest

from tests.support.providers import Subject


@pytest.fixture
def gcp(sky):
    return sky.open("gcp")


@pytest.fixture
async def user(gcp):
    """Return a function that takes the `gcp` section of the config, and makes a user."""
    made = []

    def make(**settings):
        gcp.box.configure(gcp=settings)
        made.append(Subject("gcp", gcp.box))
        return made[-1]

    yield make
    for subject in made:
        subject.context.links.drop_all()
    await asyncio.sleep(0)
