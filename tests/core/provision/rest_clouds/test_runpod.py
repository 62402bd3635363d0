import asyncio
import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace

from core.provision.contract import MachineState, RegistryLogin
from core.provision.runpod import registries, self_ending, startup
from core.provision.runpod.hardware import PodType
from core.provision.runpod.replies import Hardware, Rates
from skytui.model.errors import BadCredentials, BadRequest, NoCapacity, NoQuota, ProviderError, Scope, Transient
from skytui.model.resources import EVERYONE, Accelerator, Amount, Autostop, Resources
from tests.fakes.cloud import Fault
from tests.fakes.runpod.account import refusal
from tests.support.clouds import becomes
from tests.support.waiting import until

RTX = Accelerator(name="RTX4090", count=2)


@pytest.fixture
def cloud():
    return "runpod"


def test_the_price_lists_gpus_are_found_under_runpods_ids():
    ids = {
        "L4": "NVIDIA L4",
        "L40S": "NVIDIA L40S",
        "RTX3090Ti": "NVIDIA GeForce RTX 3090 Ti",
        "RTX3090": "NVIDIA GeForce RTX 3090",
        "RTX6000-Ada": "NVIDIA RTX 6000 Ada Generation",
        "RTXA6000": "NVIDIA RTX A6000",
        "RTXPRO4500": "NVIDIA RTX PRO 4500 Blackwell",
        "H100-NVL": "NVIDIA H100 NVL",
        "H100-SXM": "NVIDIA H100 80GB HBM3",
        "H100": "NVIDIA H100 PCIe",
        "MI300X": "AMD Instinct MI300X OAM",
    }
    catalog = [Hardware(id=each, price=Rates()) for each in ids.values()]
    assert {name: PodType.named(f"1x_{name}_SECURE").among(catalog).id for name in ids} == ids
    assert PodType.named("1x_L40_SECURE").among(catalog) is None


async def test_offers_have_live_prices_and_data_centres(dry):
    dry.bed.prices["NVIDIA GeForce RTX 4090"] = 0.5
    dry.bed.stock["NVIDIA GeForce RTX 4090"] = {"CA-MTL-1": "NONE", "EUR-IS-1": "LOW", "US-CA-2": "HIGH"}
    assert await dry.places(accelerator=RTX, max_hourly_cost=2) == [("runpod/US/US-CA-2", 1), ("runpod/IS/EUR-IS-1", 1)]
    assert await dry.places(accelerator=RTX, region="is") == [("runpod/IS/EUR-IS-1", 1)]
    assert "in stock in US-CA-2" in await dry.objections(accelerator=RTX, region="CA")
    assert "$1.10/h" in await dry.objections(accelerator=RTX, disk_size=730, max_hourly_cost=1)
    assert "no longer has spot" in await dry.objections(use_spot=True)
    assert "one pod to a cluster" in await dry.objections(nodes=2)
    assert "at most 80 GB" in await dry.objections(disk_size=100)


async def test_a_gpu_pod_is_asked_for_as_the_task_says_even_from_a_list_without_data_centres(dry):
    bed = dry.bed
    bed.write_prices(
        "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region\n2x_RTX4090_SECURE,RTX4090,2,32,124,1.38,RO\n"
    )
    bed.write_key("")
    least = {"cpus": Amount(value=9, at_least=True), "memory": Amount(value=100, at_least=True)}
    order = await dry.order(accelerator=RTX, disk_size=500, ports=("80-81",), **least)
    order = replace(order, allow_from=(EVERYONE,))
    bed.write_key(bed.key)
    bed.faults = {Fault.SOLD_OUT}
    with pytest.raises(NoCapacity):
        await dry.create(order)
    (sent,) = bed.sent("create_pod")
    floors = {"minVcpuCountPerGpu": 5, "minRamPerGpu": 50, "minCudaVersion": "13.0"}
    assert sent["gpu"] == {"id": "NVIDIA GeForce RTX 4090", "count": 2, **floors}
    assert sent["env"]["RUNPOD_POD_USER"] == "0"
    assert (sent["dataCenterIds"], sent["disk"], sent["ports"]) == (["EU-RO-1"], 500, ["22/tcp", "80/tcp", "81/tcp"])
    assert bed.key not in str(sent)


async def test_an_image_whose_name_gives_its_cuda_asks_for_such_a_host(dry):
    dry.bed.faults = {Fault.SOLD_OUT}
    for image, least in (
        ("nvidia/cuda:12.8.1-devel-ubuntu24.04", "12.8"),
        ("pytorch/pytorch:2.9.0-cuda13.0-cudnn9-runtime", "13.0"),
        ("runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404", "12.8"),
        ("runpod/base:1.0.2-cuda1281-ubuntu2404", "12.8"),
        ("team/barracuda12.1:cu1", "13.0"),
    ):
        with pytest.raises(NoCapacity):
            await dry.create(await dry.order(accelerator=RTX, image_id=image))
        assert dry.bed.sent("create_pod")[-1]["gpu"].get("minCudaVersion") == least


async def test_only_data_centres_whose_drivers_run_todays_torch_are_offered(dry):
    dry.bed.cuda = {"CA-MTL-1": "12.8"}
    assert [place for place, _ in await dry.places(accelerator=RTX)] == ["runpod/RO/EU-RO-1"]
    assert "runpod.min_cuda_version" in await dry.objections(accelerator=RTX, region="CA")
    assert await dry.places(accelerator=RTX, region="CA", image_id="app:cu128")
    assert await dry.places(region="CA"), "a CPU pod needs no driver"
    dry.bed.box.configure(runpod={"min_cuda_version": 0})
    assert await dry.places(accelerator=RTX, region="CA")


async def test_a_host_whose_driver_is_too_old_for_the_image_is_given_up_at_once(dry):
    dry.bed.images["new"] = {"cuda": "13.2"}
    with pytest.raises(ProviderError, match=r"needs CUDA 13\.2,") as refused:
        await dry.create(await dry.order(accelerator=RTX, image_id="new"))
    assert refused.value.scope is Scope.OFFER


async def test_a_pull_that_fails_is_given_up_and_one_that_moves_gets_longer(dry, monkeypatch):
    monkeypatch.setattr(startup, "_INTERVAL", 0)
    failure, lines = "failed to pull image: failed to register layer: ID 78971 cannot be mapped", []
    dry.bed.images["big"] = {"pull": lines}
    dry.bed.box.configure(provision={"provider_timeout": 0.3})
    order = await dry.order(image_id="big")

    lines[:] = [failure, "create container big", failure, "create container big"]
    with pytest.raises(ProviderError, match="cannot be mapped") as refused:
        await dry.create(order)
    assert (type(refused.value), refused.value.scope) == (ProviderError, Scope.OFFER)

    lines[:] = [failure]
    with monkeypatch.context() as patch, pytest.raises(ProviderError, match="cannot be mapped"):
        patch.setattr(startup, "_RETRIED_WITHIN", 0)
        await dry.create(order)

    lines[:] = [failure, "c7de18f1cb15 Waiting"]
    with pytest.raises(Transient, match=r"after 0\.3 s"):
        await dry.create(order)

    monkeypatch.setattr(dry, "waiting", lambda *_: lines.append(f"c7de18f1cb15 Downloading {len(lines)}MB"))
    lines[:] = ["create container big"]
    with pytest.raises(Transient, match=r"after 0\.6 s"):
        await dry.create(order)


async def unpulled_pod(dry, **options):
    order = await dry.order(accelerator=RTX, image_id="absent")
    with pytest.raises(BadRequest, match="cannot pull"):
        await dry.create(order, **options)
    return order, dry.bed.account.pods[dry.recorded[0].provider_id]


async def test_a_pod_has_the_size_that_runpod_gave_it_and_costs_nothing_once_stopped(dry):
    _, pod = await unpulled_pod(dry)
    shape = (await dry.provider().list(dry.recorded))[0].machine.shape
    assert (shape.cpus, shape.memory_gb, len(shape.gpus)) == (12, 100, 2)
    assert (await dry.provider().list_resources()).resources[0].hourly > 1
    pod.stop()
    assert (await dry.provider().list_resources()).resources[0].hourly == 0


async def test_a_registry_login_that_has_just_gone_is_not_waited_for(dry, monkeypatch):
    order, _ = await unpulled_pod(dry, registry=RegistryLogin("docker.io", "me", "pw"))
    account, delete = dry.bed.account, dry.bed.account.delete_registry
    monkeypatch.setattr(account, "delete_registry", lambda request, id: delete(request, id) and delete(request, id))
    dry.bed.delete_outside(dry.recorded[0].provider_id)
    assert await registries.remove_if_unused(dry.provider().api, order.name)


@pytest.mark.parametrize("allowed", ["podTerminate", "act_on_pod", "podStop", "nothing"])
async def test_a_pod_ends_its_bill_in_any_way_that_its_key_allows(dry, allowed):
    _, pod = await unpulled_pod(dry)
    dry.bed.pod_key_works_with = {allowed}
    endpoint = dry.bed.serve(dry.bed.serve_pods) + "/v2"
    command = [sys.executable, "-I", "-c", self_ending._PROGRAM, endpoint, "self", "/nonexistent", "end"]
    variables = {"RUNPOD_POD_ID": pod.id, "RUNPOD_API_KEY": pod.key}
    done = await asyncio.to_thread(subprocess.run, command, env=variables, capture_output=True, text=True)
    left = [each.status for each in dry.bed.account.pods.values()]
    assert left == {"podTerminate": [], "nothing": ["PROVISIONING"]}.get(allowed, ["EXITED"])
    assert ("does not let" in done.stderr) == bool(done.returncode) == (allowed == "nothing")


async def test_a_key_that_cannot_launch_fails_its_check_unless_it_has_pods_to_end(dry):
    bed, denied = dry.bed, refusal(403, "access denied")
    for call, scope in (("list_cpus", "catalog"), ("list_registries", "registries"), ("list_pods", "pods")):
        bed.refusals = {call: [denied] * 2}
        with pytest.raises(BadCredentials, match=f"may not read .*{scope}"):
            await dry.provider().check(None)
    bed.refusals = {}
    await unpulled_pod(dry)
    bed.refusals = {"list_cpus": [denied]}
    assert await dry.provider().check(None)


async def test_refusals_are_told_apart(dry):
    order = await dry.order()
    for status, kind, scope in (
        (400, NoCapacity, Scope.OFFER),
        (422, BadRequest, Scope.OFFER),
        (402, NoQuota, Scope.PROVIDER),
        (403, BadCredentials, Scope.OFFER),
        (500, Transient, Scope.OFFER),
    ):
        dry.bed.refusals["create_pod"] = [refusal(status, f"a rule about {dry.bed.key}")]
        with pytest.raises(kind, match=r"a rule about \*\*\*") as refused:
            await dry.create(order)
        assert (refused.value.scope, len(dry.recorded)) == (scope, status == 500)


async def test_images_that_cannot_run_say_why_and_all_pages_are_listed(direct):
    bed = direct.bed
    bed.images |= {
        "bare": {"build": "rm /usr/bin/ssh-keygen; rm -f /usr/bin/apt-get"},
        "locked": {"login": ("me", "pw")},
    }
    machines = []
    for image, cause in (("bare", "the image lacks ssh-keygen"), ("locked", "pull access denied")):
        order = await direct.order(image_id=image)
        with pytest.raises(BadRequest, match=cause) as refused:
            await direct.create(order, registry=RegistryLogin("docker.io", "me", "wrong"))
        assert refused.value.scope is Scope.PROVIDER
        machines += direct.recorded
        bed.logs_end.clear()
    bed.page_size = 1
    bed.stop_outside(machines[1].provider_id)
    assert [each.state for each in await direct.provider().list(machines)] == [
        MachineState.RUNNING,
        MachineState.STOPPED,
    ]
    await direct.provider().terminate(order, (), direct)
    assert len(bed.account.pods) == len(bed.account.registries) == 1


def test_the_default_image_gets_conda_and_one_python_as_a_vm_does(sky):
    sky.open("runpod")
    sky.box.launch("a", "runpod", run="type -t conda; dirname $(type -P python python3 pip) | uniq")
    assert sky.box.output("a") == b"function\n/root/sky-user-env/bin\n"


@pytest.mark.parametrize("api", ["delete_pod", "podStop"])
def test_a_private_image_serves_a_mapped_port_and_ends_itself_with_the_engine_off(sky, api):
    bed, box = sky.open("runpod"), sky.box
    bed.images["registry.example/team/app:1"] = {"login": ("me", "hunter2"), "env": {"FROM_IMAGE": "a b"}}
    bed.pod_key_works_with = {api}
    box.launch(
        "a",
        "runpod",
        Resources(image_id="docker:team/app:1", ports=("8080",)),
        Autostop(idle_minutes=0, down=True),
        allow_from=(EVERYONE,),
        envs={"SKYPILOT_DOCKER_SERVER": "registry.example", "SKYPILOT_DOCKER_USERNAME": "me"},
        secrets={"SKYPILOT_DOCKER_PASSWORD": "hunter2"},
        run='echo "[$FROM_IMAGE|$RUNPOD_API_KEY|$SKYTUI_START$(type -t conda)]"\n'
        """python3 -c 'import socket; s = socket.create_server(("", 8080)); print("up"); s.accept()[0].send(b"hi")'""",
    )
    assert box.wait_for_output("a", "up\n") == "[a b||]\nup\n"
    host, port = box.cluster("a").endpoints["8080"].split(":")
    assert port != "8080"
    box.client.stop_engine()
    with socket.create_connection((host, int(port))) as server:
        assert server.recv(2) == b"hi"
    until(lambda: not any(machine.is_on for machine in bed.machines().values()))
    becomes(box, "a", "TERMINATED")
    assert not bed.leftovers()
    assert b"hunter2" not in box.home.database.read_bytes()
