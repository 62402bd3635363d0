"""GCP's networks, logins, stops and leftovers, on real hosts."""

import asyncio

import pytest

from core.provision.contract import MachineState
from skytui.model.errors import BadCredentials, BadRequest, Scope, Transient
from skytui.model.resources import EVERYONE, Accelerator
from tests.fakes.cloud import Fault
from tests.fakes.gcp.bed import PROJECT
from tests.fakes.gcp.rules import Refusal
from tests.support.waiting import LIMIT


def rules_of(gcp):
    return {rule["name"]: rule for rule in gcp.compute.of_kind("firewall")}


async def test_a_private_cluster_in_a_shared_vpc_has_its_own_rules_and_leaves_others_alone(gcp, user):
    gcp.access["ada@example.com"].add("host")
    gcp.compute.add("firewall", "projects/host/global/firewalls/theirs")
    for name, purpose in (("proxies", "REGIONAL_MANAGED_PROXY"), ("first", "PRIVATE"), ("second", "PRIVATE")):
        gcp.compute.add_subnet("host", "us-central1", name, "corp", purpose=purpose)
    relay = "bash -c 'exec 3<>/dev/tcp/%h/%p; cat <&3 & exec cat >&3'"
    names = ["proxies", "second", "first"]
    subject = user(vpc_name="host/corp", subnet_names=names, use_internal_ips=True, ssh_proxy_command=relay)
    with pytest.raises(BadRequest, match=r"no subnet .* in europe-west4") as raised:
        await subject.launch("far", region="europe-west4")
    assert raised.value.scope is Scope.REGION

    order, machines, reporter = await subject.launch("a", nodes=2, ports=("8080",))
    (interface,) = gcp.sent(gcp.create_call)[-1]["instanceProperties"]["networkInterfaces"]
    assert interface == {"subnetwork": "projects/host/regions/us-central1/subnetworks/second"}
    assert machines[1].ssh.proxy_command == relay.replace("%h/%p", f"{machines[1].internal_address}/22")
    assert await subject.run(machines[1], "whoami") == "gcpuser\n"
    await subject.open_ports(order, machines, {"8080": ["10.1.0.0/16"], "9000-9010": [EVERYONE]})
    rules = rules_of(gcp)
    assert rules["a-in"]["allowed"] == [{"IPProtocol": "tcp", "ports": ["22"]}]
    assert (rules["a-p0"]["sourceRanges"], rules["a-p1"]["targetTags"]) == (["10.1.0.0/16"], ["a"])
    assert subject.provider.port_policy("us-central1", "a").forwarded
    assert "0.0.0.0/0" not in rules["a-in"]["sourceRanges"]
    assert rules["a-in"]["targetTags"] == rules["a-peers"]["sourceTags"] == rules["a-peers"]["targetTags"] == ["a"]
    assert "sourceRanges" not in rules["a-peers"]

    await user().provider.terminate(order, machines, reporter)  # The config no longer names the VPC.
    assert gcp.leftovers() == ["firewall theirs"]


async def test_os_login_and_an_account_that_may_not_touch_the_firewall(gcp, user):
    gcp.compute.project_metadata = {"enable-oslogin": "TRUE", "enable-oslogin-2fa": "TRUE"}
    subject = user()
    with pytest.raises(BadCredentials, match="second factor"):
        await subject.launch("a")
    del gcp.compute.project_metadata["enable-oslogin-2fa"]
    gcp.refusals["compute.firewalls.insert"] = [Refusal(403, "forbidden", "Required 'compute.firewalls.create'")] * 2
    _, (machine,), reporter = await subject.launch("b")
    assert await subject.run(machine, "whoami") == "ada_example_com\n"
    assert "compute.firewalls.create" in reporter.notes[0]
    (headers,) = (headers for name, _, _, headers in gcp.requests if name.startswith("oslogin"))
    assert headers["X-Goog-User-Project"] == PROJECT
    with pytest.raises(BadRequest, match=r"compute\.firewalls\.create"):
        await subject.launch("c", ports=("80",), allow_from=(EVERYONE,))


async def test_it_tells_a_preemption_from_a_poweroff_and_from_a_stop(gcp, user):
    subject = user()
    order, machines, reporter = await subject.launch("a", accelerator=Accelerator(name="B200", count=8), use_spot=True)

    async def seen():
        (machine_status,) = await subject.provider.list(machines)
        assert machine_status.state is MachineState.STOPPED
        assert machine_status.since
        return machine_status.reason, machine_status.by_itself

    gcp.stop_outside(machines[0].provider_id, "compute.instances.preempted")
    assert await seen() == ("preempted", False)
    asked = len(gcp.sent("compute.zoneOperations.list"))
    assert await seen() == ("preempted", False)
    assert len(gcp.sent("compute.zoneOperations.list")) == asked

    (started,) = await subject.provider.start(order, machines, reporter)
    assert started.ssh.host != machines[0].ssh.host
    gcp.machines()[started.provider_id].power_off()
    assert await seen() == ("powered off from inside", True)
    await subject.provider.start(order, machines, reporter)
    await subject.provider.stop(machines, "a test")  # It has local SSDs.
    assert await seen() == ("stopped outside skytui", False)


async def test_a_replay_makes_no_more_when_gcp_has_forgotten_the_request_id(gcp, user):
    subject = user()
    gcp.faults = {Fault.CREATE_UNANSWERED}
    order, reporter = await subject.order("a", nodes=1)
    with pytest.raises(Transient):
        await subject.create(order, reporter)
    gcp.compute.operations.clear()
    (machine,) = await subject.create(order, reporter)
    assert list(gcp.machines()) == [machine.provider_id]
    first, second = (query["requestId"] for name, query, _, _ in gcp.requests if name == gcp.create_call)
    assert first == second


async def test_terminate_waits_for_a_creation_that_no_listing_shows_yet(gcp, user):
    subject = user()
    gcp.holding, gcp.faults = True, {Fault.CREATE_UNANSWERED}
    order, reporter = await subject.order("a", nodes=1)
    with pytest.raises(Transient):
        await subject.create(order, reporter)
    assert not gcp.machines()
    gcp.on_call = lambda moment, name: name == "compute.zoneOperations.get" and setattr(gcp, "holding", False)
    await asyncio.wait_for(subject.provider.terminate(order, reporter.machines, reporter), LIMIT)
    assert gcp.terminate_call in gcp.calls
    assert not gcp.leftovers()


async def test_what_was_changed_in_the_console_is_still_found_and_priced(gcp, user):
    subject = user()
    order, machines, reporter = await subject.launch("a", nodes=3, accelerator=Accelerator(name="T4"), disk_size=730)
    assert (machines[0].price, machines[0].stopped_price) == (pytest.approx(0.705), pytest.approx(0.1))
    running, stopped, deleted = (gcp.instance(machine.provider_id) for machine in machines)
    gcp.stop_outside(stopped["id"])
    stopped["disks"][0]["autoDelete"] = deleted["disks"][0]["autoDelete"] = False
    gcp.delete_outside(deleted["id"])
    found = [(each.kind, each.name, each.hourly) for each in (await subject.provider.list_resources()).resources]
    prices = [pytest.approx(price) for price in (0.705, 0.1, 0.1)]
    assert found == list(zip(("machine", "machine", "disk"), ("a-0", "a-1", "a-2"), prices, strict=True))

    running["labels"] = {}
    assert await subject.shows(machines[:1], MachineState.RUNNING)
    await subject.provider.terminate(order, machines, reporter)
    assert not gcp.leftovers()
