import os

import pytest

from tests.fakes import emulated


@pytest.fixture(scope="session")
def image():
    if not os.environ.get("SKYTUI_TEST_VM"):
        pytest.skip("booting a virtual machine under emulation takes minutes; run `make test-vm`")
    return emulated.build_image()


@pytest.fixture
def aws(image, sky):
    aws = sky.open("aws")
    aws.rack = emulated.EmulatingRack(aws, image)
    return aws
