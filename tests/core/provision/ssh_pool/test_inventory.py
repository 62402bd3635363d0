"""What `check` and the Infra screen learn of a pool's hosts."""

import re

from skytui.model.infra import GpuStock
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Accelerator, Resources
from skytui.model.task import Task
from tests.support.hosts import address
from tests.support.nvidia_smi import install_nvidia_smi


def is_busy(lab, gpu):
    task = Task(resources=(Resources(cloud="ssh", accelerator=gpu),))
    [pool] = lab.client.plan(LaunchRequest(task=task)).ruled_out
    return pool.busy


def test_gpus_leases_and_outages_are_followed(lab, hosts):
    hosts.pool(lab, 1, 2, boot=False)
    hosts.boot(1)
    hosts.root(1, "chown ubuntu /usr/local/bin")  # The fake command keeps its state there.
    install_nvidia_smi(hosts.path(1, "/usr/local/bin"), [{}, {}], python="/usr/bin/python3")
    lab.configure(provision={"watch_interval": 0.2})

    said = lab.run("check", "ssh").stdout
    assert said.startswith("✓ ssh/lab: enabled; 1/2 nodes ready; free GPUs: H100 2/2\n")
    assert re.search(rf"^    {address(2)}: not ready; \S", said, re.MULTILINE)

    with lab.client.infra(["ssh"], live=True) as stream:
        listings = (infra.hosts for infra in stream if infra.hosts)
        hosts.boot(2)
        next(listed for listed in listings if all(host.ready for host in listed))
        lab.launch("LoRA", "ssh", num_nodes=2)
        first, _ = next(listed for listed in listings if all(host.note for host in listed))
        assert first.note == "leased to cluster LoRA of First.Last"
        assert first.gpus == (GpuStock(name="H100", total=2, free=0),)
        assert is_busy(lab, Accelerator(name="H100"))
        assert not is_busy(lab, Accelerator(name="L4"))
        lab.run("down", "-y", "LoRA")
        next(listed for listed in listings if listed[0].gpus[0].free == 2)
