"""What AWS refuses, loses or reports late."""

import socket

import pytest

from core.provision.aws import machines
from core.provision.aws.session import Session
from core.provision.contract import CleanupPending, MachineState
from skytui.model.errors import (
    BadCredentials,
    BadRequest,
    NoCapacity,
    NoQuota,
    Offline,
    ProviderError,
    Scope,
    Transient,
)
from tests.fakes.cloud import Dropped, Fault


async def test_each_refusal_has_its_class_and_scope_is_asked_once_and_leaves_nothing(user):
    for code, status, kind, scope, fix in [
        ("InsufficientInstanceCapacity", 500, NoCapacity, Scope.OFFER, ""),
        ("InsufficientFreeAddressesInSubnet", 400, NoCapacity, Scope.ZONE, ""),
        ("VcpuLimitExceeded", 400, NoQuota, Scope.FAMILY, "servicequotas"),
        ("UnauthorizedOperation", 403, BadCredentials, Scope.REGION, "ec2:RunInstances"),
        ("AuthFailure", 401, BadCredentials, Scope.PROVIDER, "aws configure"),
        ("InvalidParameterValue", 400, BadRequest, Scope.OFFER, ""),
        ("NeverSeenBefore", 400, ProviderError, Scope.OFFER, ""),
    ]:
        # A 403 is retried with fewer tags.
        user.bed.refuse("RunInstances", code, status, times=2 if status == 403 else 1)
        order = await user.order()
        with pytest.raises(ProviderError, match=code) as refused:
            await user.create(order)
        assert (type(refused.value), refused.value.scope, user.reporter.machines) == (kind, scope, ())
        assert fix in refused.value.fix
        await user.down(order)
    assert len(user.bed.sent("RunInstances")) == 8
    assert not user.bed.leftovers()


async def test_a_region_that_cannot_be_reached_is_skipped_unless_none_can(user, monkeypatch):
    order, real_client, cut = await user.order(), Session.client, {"us-east-1"}

    def client(session, service, region, **options):
        if region in cut:
            return session.boto3.client(service, region, endpoint_url=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        return real_client(session, service, region, **options)

    monkeypatch.setattr(Session, "client", client)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ProviderError, match="Cannot reach us-east-1, though") as one:
            await user.create(order)
        assert (type(one.value), one.value.scope) == (ProviderError, Scope.REGION)
        cut.add("us-west-2")
        with pytest.raises(Offline) as every:
            await user.create(order)
        assert every.value.scope is Scope.PROVIDER


async def test_throttling_stumbles_and_a_group_that_aws_does_not_know_yet_are_waited_out(user):
    user.bed.refuse("RunInstances", "RequestLimitExceeded", 503, times=3)
    user.bed.refuse("RunInstances", "InvalidGroup.NotFound")
    user.bed.refuse("GetParameter", "ThrottlingException")
    user.bed.refuse("AuthorizeSecurityGroupIngress", "InvalidGroup.NotFound")
    user.bed.refuse("DescribeImages", "InternalError", 500)
    order, machines = await user.launch()
    assert len(user.bed.machines()) == 1
    user.bed.refuse("DeleteSecurityGroup", "DependencyViolation")
    await user.down(order, machines)
    assert not user.bed.leftovers()


async def test_a_create_that_is_never_answered_stays_recorded_and_a_replay_finds_it_even_with_another_config(user):
    def lose_the_answer(moment, name):
        if (moment, name) == ("after", "RunInstances"):
            raise Dropped

    user.bed.on_call = lose_the_answer
    order = await user.order(nodes=2)
    with pytest.raises(Transient):
        await user.create(order)
    user.bed.on_call = lambda moment, name: None
    intended = user.reporter.machines
    assert [machine.provider_id for machine in intended] == ["", ""]
    assert {each.machine.provider_id for each in await user.provider.list(intended)} == set(user.bed.machines())
    user.bed.faults = {Fault.EXPIRED}
    with pytest.raises(BadCredentials):
        await user.create(order)
    assert user.reporter.machines == intended
    user.bed.faults = set()
    user.box.configure(aws={"labels": {"added": "since"}})
    assert [machine.provider_id for machine in await user.create(order)] == list(user.bed.machines())


async def test_a_launch_that_dies_after_it_was_accepted_fails_over(user):
    user.bed.dies_while_pending = "Server.InsufficientInstanceCapacity"
    order = await user.order()
    with pytest.raises(NoCapacity):
        await user.create(order)
    await user.down(order, user.reporter.machines)
    assert not user.bed.leftovers()


async def test_spot_is_one_time_and_its_preemption_is_named(user):
    order, machines = await user.launch(use_spot=True, nodes=2)
    assert user.request["InstanceMarketOptions.SpotOptions.SpotInstanceType"] == "one-time"
    assert "poweroff" in await user.provider.ending_script(order, machines, down=True)
    user.bed.preempt(machines[1].provider_id)
    kept, lost = await user.provider.list(machines)
    assert (kept.state, lost.state, lost.reason) == (MachineState.RUNNING, MachineState.GONE, "preempted")
    assert not lost.by_itself
    assert lost.since == pytest.approx(machines[1].created_at, abs=180)


async def test_a_start_waits_for_a_stop_and_does_not_wait_for_what_was_terminated(user):
    order, machines = await user.launch(nodes=2)
    user.bed.lag = 0.3
    user.bed.client().stop_instances(InstanceIds=[machine.provider_id for machine in machines])
    started = await user.provider.start(order, machines, user.reporter)
    assert not {machine.ssh.host for machine in started} & {machine.ssh.host for machine in machines}
    assert [machine.internal_address for machine in started] == [machine.internal_address for machine in machines]
    user.bed.delete_outside(machines[0].provider_id)
    await user.provider.stop(started, "a test")
    assert [each.state for each in await user.provider.list(started)] == [MachineState.GONE, MachineState.STOPPED]
    with pytest.raises(ProviderError, match=f"{machines[0].provider_id} has been terminated"):
        await user.provider.start(order, started, user.reporter)
    await user.down(order, started)
    assert [call["InstanceId.1"] for call in user.bed.sent("TerminateInstances")] == [machines[1].provider_id]


async def test_down_does_not_wait_for_an_instance_that_is_slow_to_shut_down(user, monkeypatch):
    monkeypatch.setattr(machines, "_SHUTDOWN_WAIT", 0)
    user.box.configure(provision={"provider_timeout": 5})
    order, [machine] = await user.launch()
    user.bed.lag = 600
    with pytest.raises(CleanupPending):
        await user.down(order, [machine])
    assert user.bed.server(machine.provider_id).state == "shutting-down"
    user.bed.server(machine.provider_id).finish()
    await user.down(order)  # The engine does this for an unsettled order.
    assert not user.bed.leftovers()
