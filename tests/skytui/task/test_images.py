import pytest

from skytui.model.resources import Resources
from skytui.task.images import Images, image_regions, images_in


@pytest.mark.parametrize(
    ("written", "images", "regions"),
    [
        (None, Images(), None),
        ("ami-1", Images("ami-1"), None),
        ("docker:ubuntu:24.04", Images(None, "ubuntu:24.04"), None),
        ({"docker": "docker:ubuntu"}, Images(None, "ubuntu"), None),
        ({"east": "ami-1", "west": "ami-2", "docker": "ubuntu"}, Images("ami-1", "ubuntu"), {"east", "west"}),
        ({"east": "docker:near", "docker": "far"}, Images(None, "near"), {"east"}),
        ({"west": "ami-2"}, Images(), {"west"}),
    ],
)
def test_an_image_id_is_split_for_a_region(written, images, regions):
    assert images_in(Resources(image_id=written), "east") == images
    assert image_regions(Resources(image_id=written)) == regions


def test_the_prefix_is_implied_where_there_are_only_containers():
    assert images_in(Resources(image_id="ubuntu:24.04"), None, only_containers=True) == Images(None, "ubuntu:24.04")


def test_only_a_skypilot_image_has_a_tag():
    assert [Images(each).tag for each in ("skypilot:gpu-ubuntu-2204", "ami-1", None)] == ["gpu-ubuntu-2204", None, None]
