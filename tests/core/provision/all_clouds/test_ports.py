"""Who can reach a task's ports, by the rules that each simulated cloud ends up with."""

import contextlib
import shlex
import socket
import subprocess
import urllib.request

import pytest
from msgspec.structs import replace
from nebius.api.nebius.common.v1 import ResourceMetadata
from nebius.api.nebius.vpc import v1 as vpc

import skytui
from core.engine.state.records import Placement
from core.store.records import Store
from skytui import port_ranges
from skytui.model.managed import ManagedRequest, PoolRequest
from skytui.model.resources import Resources
from skytui.model.task import Task
from tests.support import managed
from tests.support.clouds import launch_log
from tests.support.remote import run_as_if_remote
from tests.support.waiting import until

HERE, ELSEWHERE, OFFICE, ANYONE = "10.77.0.254/32", "10.77.0.253/32", "198.51.100.0/24", "0.0.0.0/0"
SERVE = "echo served >page; exec python3 -u -m http.server -b 127.0.0.1 8080"


@pytest.fixture(params=["aws", "gcp", "lambda", "nebius"])
def with_firewall(request, sky):
    return sky.open(request.param)


def aws_groups(bed):
    ours = [{"Name": "tag-key", "Values": ["skytui-home"]}]
    return [
        (ec2, group)
        for ec2 in (bed.client(region=region) for region in bed.regions)
        for group in ec2.describe_security_groups(Filters=ours)["SecurityGroups"]
    ]


def gcp_rules(bed):
    return [rule for path, rule in list(bed.compute.resources.items()) if "/firewalls/" in path]


def rules(bed):
    """Return the ports and the sources of each rule."""
    if bed.cloud == "aws":
        found = [rule for _, group in aws_groups(bed) for rule in group["IpPermissions"] if rule["IpRanges"]]
        return [([f"{r['FromPort']}-{r['ToPort']}"], [each["CidrIp"] for each in r["IpRanges"]]) for r in found]
    if bed.cloud == "gcp":
        return [(rule["allowed"][0]["ports"], rule["sourceRanges"] or [ANYONE]) for rule in gcp_rules(bed)]
    if bed.cloud == "lambda":
        found = [rule for ruleset in list(bed.account.rulesets.values()) for rule in ruleset["rules"]]
        return [(["{}-{}".format(*rule["port_range"])], [rule["source_network"]]) for rule in found]
    found = [rule.spec.ingress for rule in bed.store.of("vpcsecurityrule") if rule.spec.HasField("ingress")]
    return [(list(map(str, each.destination_ports)), each.source_cidrs or [ANYONE]) for each in found]


def admitted(bed):
    """Return the networks that reach each port but SSH's, which has to stay open."""
    by_port = {}
    for ports, sources in rules(bed):
        for port in port_ranges.numbers(ports):
            by_port.setdefault(port, set()).update(sources)
    assert by_port.pop(22) == {ANYONE}
    return by_port


def rewrite(box, change):
    """Change the stored records of the only cluster, with the engine stopped."""
    box.client.stop_engine()
    store = Store(box.home.database)
    (records,) = store.live_clusters(Placement)
    with store.transaction():
        store.save_cluster(*change(*records))
    store.close()


def open_as_the_first_release_did(bed):
    """Give a cluster the rule and the records that 0.2.0 made for `ports: 8080`."""
    rewrite(bed.box, lambda cluster, placement: (replace(cluster, ports=("8080",)), placement))
    if bed.cloud == "aws":
        ((ec2, group),) = aws_groups(bed)
        ec2.authorize_security_group_ingress(
            GroupId=group["GroupId"], IpProtocol="tcp", FromPort=8080, ToPort=8080, CidrIp=ANYONE
        )
    elif bed.cloud == "gcp":
        gcp_rules(bed)[0]["allowed"] = [{"IPProtocol": "tcp", "ports": ["22", "8080"]}]
    elif bed.cloud == "lambda":
        (ruleset,) = bed.account.rulesets.values()
        ruleset["rules"].append(ruleset["rules"][0] | {"port_range": [8080, 8080]})
    else:
        (ssh,) = [rule for rule in bed.store.of("vpcsecurityrule") if rule.metadata.name == "ssh"]
        ssh.metadata = ResourceMetadata(ssh.metadata, name="tcp-22")
        ssh.spec.ingress = vpc.RuleIngress(source_cidrs=[ANYONE], destination_ports=[22, 8080])
    assert admitted(bed) == {8080: {ANYONE}}


@contextlib.contextmanager
def moved(hosts, vm):
    """Reach the machine from another address, and lose the connections that came from the first."""

    def ip(verb):
        script = f"address {verb} {ELSEWHERE} dev br0\nroute replace {vm.address} dev br0 src {ELSEWHERE[:-3]}\n"
        lines = script if verb == "add" else script.splitlines()[0]  # The route goes with its address.
        subprocess.run([*hosts.prefix, "/usr/sbin/ip", "-batch", "-"], input=lines, text=True, check=True)

    ip("add")
    try:
        vm.reboot()
        yield
    finally:
        ip("delete")
        vm.reboot()


def fetch(endpoint):
    return urllib.request.urlopen(f"http://{endpoint}/page").read()


def is_closed(endpoint):
    host, _, port = endpoint.partition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) != 0


def test_ports_are_open_to_the_user_alone_wherever_they_move_and_to_others_only_on_request(with_firewall, hosts):
    bed, box = with_firewall, with_firewall.box
    box.launch("a", bed.cloud)
    open_as_the_first_release_did(bed)
    until(lambda: box.cluster("a").reach)
    assert admitted(bed) == {8080: {HERE}}

    asked = ("--ports", "9000-9001", "--allow-from", OFFICE, "--allow-from", "2001:db8::/32")
    said = box.run("launch", "-y", "-c", "a", *asked).stderr
    assert f"ports 9000-9001 open to {OFFICE}, your address; port 8080 open only to your address" in said
    assert "IPv6 blocks of --allow-from have no effect" in said
    box.exec("a", "true", Resources(ports=("9000-9002",)))
    assert admitted(bed) == {8080: {HERE}, 9000: {HERE, OFFICE}, 9001: {HERE, OFFICE}, 9002: {HERE}}
    box.launch("a", bed.cloud, Resources(ports=("9001",)))
    (vm,) = bed.machines().values()
    assert box.run("status", "--endpoint", 8080, "a").stdout == f"{vm.address}:8080\n"
    with moved(hosts, vm):
        until(lambda: ELSEWHERE[:-3] in box.cluster("a").reach)
        assert admitted(bed) == {8080: {ELSEWHERE}, 9000: {ELSEWHERE, OFFICE}, 9001: {ELSEWHERE}, 9002: {ELSEWHERE}}
    box.finish(box.client.down("a"))
    assert not bed.leftovers()


def test_the_question_names_the_audience_and_a_restart_or_a_refusal_leaves_a_working_endpoint(aws, hosts):
    box = aws.box
    during_boot = []
    aws.on_call = lambda moment, name: name == aws.create_call and moment == "after" and during_boot.append(rules(aws))
    launched = box.run("launch", "-c", "a", "--infra", "aws", "--ports", 8080, input="y\n")
    assert "with port 8080 open only to your address?" in launched.stderr
    assert during_boot == [[(["22-22"], [ANYONE])]]
    ((ec2, group),) = aws_groups(aws)
    ec2.authorize_security_group_ingress(
        GroupId=group["GroupId"], IpProtocol="tcp", FromPort=8080, ToPort=8080, CidrIp=OFFICE
    )
    box.run("exec", "a", "--allow-from", ANYONE, "true")
    assert admitted(aws) == {8080: {ANYONE, OFFICE}}, "the user's own rule stays"

    aws.refuse("RevokeSecurityGroupIngress", "UnauthorizedOperation", 403, times=10_000)
    refused = box.run("exec", "a", "--allow-from", "none", "echo exposed", expect=1)
    assert "ec2:RevokeSecurityGroupIngress" in refused.stderr
    assert "exposed" not in refused.stdout
    assert "earlier rules may still hold" in box.run("status").stderr
    aws.stop_refusing()
    until(lambda: not box.cluster("a").ports_problem)
    assert admitted(aws) == {8080: {HERE, OFFICE}}

    box.finish(box.client.stop("a"))
    box.finish(box.client.start("a"))
    (vm,) = aws.machines().values()
    assert box.cluster("a").endpoints == {"8080": f"{vm.address}:8080"}
    aws.refuse("AuthorizeSecurityGroupIngress", "RulesPerSecurityGroupLimitExceeded", times=10_000)
    box.launch("a", "aws", Resources(ports=("8081",)), run=SERVE.replace("8080", "8081"))
    assert "forwarded to you instead" in launch_log(box, "a")
    box.wait_for_output("a", "Serving")
    assert fetch(box.run("status", "--endpoint", 8081, "a").stdout.strip()) == b"served\n"


def test_a_recovered_job_keeps_its_audience_and_the_config_gives_the_default(aws):
    box = aws.box
    box.configure(ports={"allow_from": [OFFICE]})
    task = Task(resources=(Resources(cloud="aws", use_spot=True, ports=("8080",)),), run="sleep 600")
    assert box.client.managed.plan(ManagedRequest(tasks=(task,)))[0].ports == (
        f"port 8080 open to {OFFICE}, your address",
    )
    box.client.managed.launch(ManagedRequest(tasks=(replace(task, allow_from=("192.0.2.7/32",)),)))

    def opened(other_than):
        return next((each.id for each in box.client.clusters() if each.reach and each.id != other_than), None)

    first = until(lambda: opened(None))
    until(lambda: box.client.managed.jobs()[0].status == "RUNNING")
    aws.delete_outside(*aws.machines())
    until(lambda: opened(first))
    until(lambda: len(aws_groups(aws)) == 1)
    assert admitted(aws) == {8080: {HERE, "192.0.2.7/32"}}


def test_what_a_pools_job_has_shared_is_closed_when_it_ends(aws):
    box, other = aws.box, "192.0.2.7/32"
    workers = managed.task_on("aws", Resources(ports=("8080",)), allow_from=(OFFICE,))
    box.client.managed.apply_pool(PoolRequest(name="p", task=workers))
    task = managed.task_on("", Resources(ports=("8080", "9000")), run="sleep 600", allow_from=(other,))
    job_id = managed.submit(box, task, pool="p")
    managed.running(box, job_id)
    assert admitted(aws) == {8080: {HERE, other}, 9000: {HERE, other}}
    box.run("jobs", "cancel", "-y", job_id)
    assert admitted(aws) == {8080: {HERE, OFFICE}, 9000: {HERE}}


def test_a_remote_engines_address_is_not_let_in_for_its_user(aws):
    asked = ("launch", "-y", "-c", "a", "--infra", "aws", "--ports", "8080")
    assert "port 8080 forwarded only to you" in run_as_if_remote(aws.box, *asked).stderr
    assert admitted(aws) == {}
    run_as_if_remote(aws.box, "exec", "a", "--allow-from", OFFICE, "true")
    assert admitted(aws) == {8080: {OFFICE}}
    (vm,) = aws.machines().values()
    assert run_as_if_remote(aws.box, "status", "--endpoint", "8080", "a").stdout == f"{vm.address}:8080\n"


def test_a_pods_public_port_is_never_said_to_be_closed(sky):
    box = sky.open("runpod").box
    box.launch("a", "runpod", Resources(ports=("8080",)), allow_from=(ANYONE,))
    assert "port 8080 open to everyone" in box.run("launch", "--dryrun", "-c", "a", "--ports", 8080).stderr
    assert "only by tearing it down" in box.run("exec", "a", "--allow-from", "none", "true", expect=1).stderr
    assert not box.cluster("a").ports_problem

    def as_the_first_release_stored_it(cluster, placement):
        return replace(cluster, shared=()), replace(
            placement, ports=None, order=replace(placement.order, allow_from=())
        )

    rewrite(box, as_the_first_release_stored_it)
    until(lambda: "opened its ports to everyone" in box.run("status").stderr)


@pytest.mark.parametrize("cloud", ["runpod", "aws"])
def test_without_a_firewall_or_through_a_proxy_the_endpoint_is_forwarded_while_the_cluster_is_up(sky, cloud):
    bed, box = sky.open(cloud), sky.box
    relay = f"{shlex.join(sky.hosts.ssh(1)[:-1])} -W %h:%p {sky.hosts.ssh(1)[-1]}"
    if cloud == "aws":
        sky.hosts.boot(1)
        box.configure(aws={"ssh_proxy_command": relay})
    asked = ("launch", "-y", "-d", "-c", "a", "--infra", cloud, "--ports", "8080,10000-20000")
    if cloud == "runpod":
        assert "cannot limit who reaches a port" in box.run(*asked, "--allow-from", OFFICE, expect=1).stderr
    assert "ports 8080, 10000-20000 forwarded only to you" in box.run(*asked, SERVE).stderr
    if cloud == "runpod":
        assert bed.sent("create_pod")[0]["ports"] == ["22/tcp"]
        assert "only when a cluster is made" in box.run(*asked, "--allow-from", ANYONE, expect=1).stderr
    else:
        assert admitted(bed) == {}
    box.wait_for_output("a", "Serving")
    endpoint = box.run("status", "--endpoint", 8080, "a").stdout.strip()
    assert endpoint.startswith("127.0.0.1:")
    assert fetch(endpoint) == b"served\n"
    assert box.json("status")[0]["endpoints"]["8080"] == endpoint
    assert skytui.Client(home=box.home.root).status(all_users=True)[0].endpoints["8080"] == endpoint
    last = box.run("status", "--endpoint", 20000, "a").stdout.strip()
    assert not is_closed(last)
    box.client.stop_engine()
    box.fork_engine()
    assert fetch(endpoint) == b"served\n"
    box.finish(box.client.down("a"))
    until(lambda: is_closed(endpoint) and is_closed(last))
