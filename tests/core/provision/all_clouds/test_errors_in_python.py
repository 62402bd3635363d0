import subprocess
import sys

from tests.fakes.gcp.rules import Refusal

SCRIPT = """
import skytui
try:
    skytui.Client().launch(skytui.Task.from_command("true", infra="gcp"), "a")
except skytui.ProviderError as error:
    print(error)
"""


def test_a_launch_that_a_cloud_denies_raises_provider_error_in_a_program_that_has_loaded_no_provider(sky):
    gcp, box = sky.open("gcp"), sky.box
    gcp.refusals[gcp.create_call] = [Refusal(403, "forbidden", "Required 'compute.instances.create' permission")] * 20
    assert not box.client.clusters()
    done = subprocess.run([*box.prefix, sys.executable, "-c", SCRIPT], env=box.env, capture_output=True, text=True)
    assert "compute.instances.create" in done.stdout, done.stderr
