import asyncio

import pytest

from tests.support.providers import Subject


@pytest.fixture
def nebius(sky):
    return sky.open("nebius")


@pytest.fixture
async def user(nebius):
    """Return a function that takes the `nebius` section of the config, and makes a user."""
    made = []

    def make(**settings):
        nebius.box.configure(nebius=settings)
        made.append(Subject("nebius", nebius.box))
        return made[-1]

    yield make
    for subject in made:
        subject.context.links.drop_all()
    await asyncio.sleep(0)
