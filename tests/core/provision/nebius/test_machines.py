"""What Nebius is asked for, and that nothing stays behind."""

import asyncio

import pytest
from msgspec.structs import replace
from nebius.api.nebius.capacity import v1 as capacity
from nebius.api.nebius.common import v1 as common
from nebius.api.nebius.vpc import v1 as vpc

from core.provision.contract import MachineState
from skytui.model.errors import BadRequest, NoCapacity, NoQuota, Scope
from skytui.model.resources import Accelerator, Resources
from tests.fakes.nebius import rules
from tests.fakes.nebius.rules import Refusal
from tests.support.waiting import until

EIGHT_H100 = Accelerator(name="H100", count=8)


async def test_fabrics_are_offered_as_zones(user):
    async def fabrics(subject, **wanted):
        quote = await subject.provider.offers(Resources(**{"accelerator": EIGHT_H100} | wanted), 2)
        return [offer.zone for offer in quote.offers], len(quote.warnings), len(quote.ruled_out)

    assert await fabrics(user()) == ([None], 0, 0)
    assert await fabrics(user(), network_tier="best") == (["fabric-2", "fabric-3", "fabric-4", "fabric-6"], 0, 0)
    assert await fabrics(user(), network_tier="best", accelerator=Accelerator(name="H100")) == ([None], 1, 0)
    assert await fabrics(user(), zone="fabric-4") == (["fabric-4"], 0, 0)
    assert await fabrics(user(), zone="eu-north1-a") == ([], 0, 1)
    configured = user(region_configs={"eu-north1": {"fabric": "fabric-3"}})
    assert await fabrics(configured) == (["fabric-3"], 0, 0)
    h200 = Accelerator(name="H200", count=8)
    assert await fabrics(configured, accelerator=h200, network_tier="best") == (["fabric-7"], 0, 0)


@pytest.mark.parametrize(("is_allowed", "numbers"), [(True, [6, 9, 3, 4, 2]), (False, [2, 3, 4, 6])])
async def test_the_advisor_adds_fabrics_and_puts_those_with_capacity_first(nebius, user, is_allowed, numbers):
    pool = capacity.ResourceAdviceStatus.Availability
    for number, free, state in ((2, 1, "FRESH"), (3, 0, "STALE"), (6, 2, "FRESH"), (9, 5, "FRESH")):
        advice = capacity.ResourceAdvice(
            spec=capacity.ResourceAdviceSpec(region="eu-north1", fabric=f"fabric-{number}")
        )
        details = capacity.ComputeInstanceDetails
        advice.spec.compute_instance = details(
            platform="gpu-h100-sxm", preset=details.Preset(name="8gpu-128vcpu-1600gb")
        )
        on_demand = pool(available=free, data_state=pool.DataState[f"DATA_STATE_{state}"])
        advice.status = capacity.ResourceAdviceStatus(on_demand=on_demand)
        nebius.advice.append(advice)
    nebius.refusals["ResourceAdvice.List"] = [] if is_allowed else [Refusal("PERMISSION_DENIED", "Permission denied")]
    quote = await user().provider.offers(Resources(accelerator=EIGHT_H100, network_tier="best"), 2)
    assert [offer.zone for offer in quote.offers] == [f"fabric-{number}" for number in numbers]


def test_a_launch_moves_on_from_a_fabric_that_is_found_full_after_the_create(nebius):
    nebius.compute.full_fabrics = {"fabric-2"}
    nebius.box.launch("a", "nebius", Resources(accelerator=EIGHT_H100, network_tier="best"), num_nodes=2)
    assert nebius.box.cluster("a").offer.infra == "nebius/eu-north1/fabric-3"
    (cluster,) = nebius.store.of("computegpucluster")
    assert cluster.spec.infiniband_fabric == "fabric-3"
    assert [each.spec.gpu_cluster.id for each in nebius.store.of("computeinstance")] == [cluster.metadata.id] * 2
    assert (len(nebius.store.of("computedisk")), len(nebius.store.of("vpcsecuritygroup"))) == (2, 1)
    nebius.box.run("down", "-y", "a")
    assert not nebius.leftovers()


async def test_a_launch_that_gets_only_some_machines_leaves_no_disk(nebius, user):
    subject = user()
    nebius.compute.capacity = 1
    order, reporter = await subject.order("a", nodes=3)
    with pytest.raises(NoCapacity, match="VM schedule timeout"):
        await subject.create(order, reporter)
    nebius.replies.clear()  # Nebius does this when the idempotency keys expire.
    with pytest.raises(NoCapacity):
        await subject.provider.create(order, (), reporter)
    assert len(nebius.machines()) == 3
    nebius.store.of("computedisk")[0].status.managed_by = ""  # Someone has had it outlive its machine.
    await subject.provider.terminate(order, (), reporter)
    assert not nebius.leftovers()

    quota = common.QuotaFailure(violations=[common.QuotaFailure.Violation(quota="compute.gpu.h100", message="over")])
    nebius.refusals[nebius.create_call] = [Refusal("RESOURCE_EXHAUSTED", "Quota exceeded", quota_failure=quota)]
    order, reporter = await subject.order("b")
    with pytest.raises(NoQuota, match=r"compute\.gpu\.h100") as raised:
        await subject.create(order, reporter)
    assert (raised.value.scope, reporter.machines) == (Scope.FAMILY, ())


async def test_a_disk_grows_to_what_its_image_needs(nebius, user):
    subject = user()
    nebius.compute.capacity = 0
    order, reporter = await subject.order("a", nodes=1, accelerator=Accelerator(name="H100"), disk_size=20)
    with pytest.raises(NoCapacity):
        await subject.create(order, reporter)
    (instance,) = nebius.store.of("computeinstance")
    assert instance.spec.boot_disk.managed_disk.spec.size_gibibytes == 40
    assert reporter.machines[0].stopped_price == pytest.approx(40 * 0.071 / 730)
    assert "40 GB, not 20" in reporter.notes[0]
    assert "python3-dev" in instance.spec.cloud_init_user_data


@pytest.mark.parametrize("code", ["FAILED_PRECONDITION", "INVALID_ARGUMENT"])
async def test_a_security_group_that_will_not_go_yet_fails_no_teardown(nebius, user, code):
    subject = user()
    nebius.compute.capacity = 0
    order, reporter = await subject.order("a", nodes=1)
    with pytest.raises(NoCapacity):
        await subject.create(order, reporter)
    nebius.refusals["SecurityGroup.Delete"] = [Refusal(code, "The group still has rules")]
    await subject.provider.terminate(order, reporter.machines, reporter)
    assert not nebius.leftovers()


async def test_terminate_waits_its_turn_behind_a_creation(nebius, user):
    subject = user()
    order, reporter = await subject.order("a", nodes=1)

    def hold_the_creation_until_a_deletion_is_repeated(moment, name):
        nebius.holding = nebius.create_call in nebius.calls and nebius.calls.count(nebius.terminate_call) < 2

    nebius.on_call = hold_the_creation_until_a_deletion_is_repeated
    creating = asyncio.create_task(subject.create(order, reporter))
    await asyncio.to_thread(until, lambda: reporter.machines and reporter.machines[0].provider_id)
    assert (await subject.provider.list(reporter.machines))[0].state is MachineState.UNKNOWN, (
        "not stopped, but unstarted"
    )
    creating.cancel()
    await subject.provider.terminate(order, reporter.machines, reporter)
    assert nebius.calls.count(nebius.terminate_call) == 2
    assert not nebius.leftovers()


async def test_a_spot_machine_gets_its_ceiling_as_a_pricing_policy_unless_nebius_cannot_ask_that_much(nebius, user):
    subject = user()
    order, reporter = await subject.order("a", nodes=1, accelerator=Accelerator(name="H100", count=8), use_spot=True)
    machines = await subject.create(replace(order, max_price=20 + order.offer.extras), reporter)
    (policy,), (instance,) = nebius.store.of("billingpricingpolicy"), nebius.store.of("computeinstance")
    assert policy.spec.pricing.max_price_v1.max_price == "2.500"
    assert instance.spec.spot_pricing_policy.id == policy.metadata.id
    await subject.provider.terminate(order, machines, reporter)
    assert not nebius.leftovers()

    order, reporter = await subject.order("b", nodes=1, accelerator=Accelerator(name="H100"), use_spot=True)
    await subject.create(replace(order, max_price=50), reporter)
    assert nebius.store.of("computeinstance")[0].spec.HasField("follows_spot_price")


async def test_only_a_regular_machine_that_nobody_stopped_has_stopped_by_itself(nebius, user):
    subject = user(use_static_ip_address=True, disk_encrypted=True)
    order, regular, reporter = await subject.launch("a", labels={"team": "x"})
    _, spot, _ = await subject.launch("b", accelerator=Accelerator(name="H100"), use_spot=True, disk_tier="best")
    assert (spot[0].price, spot[0].stopped_price) == pytest.approx((1.25 + 279 * 0.118 / 730, 279 * 0.118 / 730))
    first, second = nebius.store.of("computeinstance")
    assert (first.metadata.labels["team"], first.spec.HasField("preemptible")) == ("x", False)
    disk = second.spec.boot_disk.managed_disk.spec
    assert (disk.size_gibibytes, disk.disk_encryption.type.name) == (279, "DISK_ENCRYPTION_MANAGED")
    assert "cuda" in disk.source_image_family.image_family

    for vm in nebius.machines().values():
        vm.power_off()
    seen = await subject.provider.list([*regular, *spot])
    assert [(each.state, each.by_itself) for each in seen] == [
        (MachineState.STOPPED, True),
        (MachineState.STOPPED, False),
    ]
    assert "preempted" in seen[1].reason
    assert await subject.provider.start(order, regular, reporter) == [*regular], "its address is static"
    nebius.stop_outside(regular[0].provider_id)
    assert not (await subject.provider.list(regular))[0].by_itself


async def test_ports_are_opened_in_its_own_group_and_a_group_of_the_users_is_left_alone(nebius, user):
    def opened():
        ingresses = [rule.spec.ingress for rule in nebius.store.of("vpcsecurityrule") if rule.spec.HasField("ingress")]
        assert [each.source_security_group_id for each in ingresses if not each.destination_ports] == [group]
        return sorted(port for each in ingresses for port in each.destination_ports)

    subject = user()
    order, machines, reporter = await subject.launch("a", ports=("9000-9010",))
    (group,) = (
        each.id for each in nebius.store.get(machines[0].provider_id).spec.network_interfaces[0].security_groups
    )
    assert opened() == [22]
    nine = [f"192.0.2.{number}/32" for number in range(9)]  # One rule takes eight.
    await subject.open_ports(order, machines, {"80": nine, "9000-9011": nine[:1]})
    assert opened() == [22, 80, 80, *range(9000, 9012)]
    assert "at most 256" in (await subject.provider.offers(Resources(ports=("1000-2000",)), 1)).ruled_out[0].reason
    await subject.provider.terminate(order, machines, reporter)

    subject = user(security_group_name=[{"b*": "corp"}], use_internal_ips=True)
    with pytest.raises(BadRequest, match="no security group corp"):
        await subject.launch("b")
    metadata = common.ResourceMetadata(parent_id=nebius.projects["eu-north1"], name="corp")
    nebius.store.add("vpcsecuritygroup", vpc.SecurityGroup(metadata=metadata))
    order, machines, reporter = await subject.launch("b", ports=("80",))
    assert not nebius.store.get(machines[0].provider_id).spec.network_interfaces[0].HasField("public_ip_address")
    assert await subject.run(machines[0], "whoami") == "ubuntu\n"
    await subject.provider.terminate(order, machines, reporter)
    assert nebius.leftovers() == ["vpcsecuritygroup corp"]


@pytest.mark.parametrize(
    "message",
    [
        vpc.CreateSecurityGroupRequest(),
        vpc.RuleIngress(destination_ports=range(1, 10)),
        vpc.SecurityRuleSpec(access=vpc.RuleAccessAction.ALLOW, protocol=vpc.RuleProtocol.TCP),
    ],
)
def test_the_simulator_does_not_simply_agree(message):
    with pytest.raises(rules.ContractViolation):
        rules.validate(message)
