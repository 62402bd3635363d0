"""The price that was confirmed holds, whatever happens to stock, price lists and the engine afterwards."""

import subprocess

import pytest

from skytui.model.managed import PoolRequest
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Amount, Resources
from tests.fakes.aws.images import PRICE_LIST
from tests.support.clouds import becomes
from tests.support.managed import running, submit, task_on
from tests.support.waiting import until

SMALL, LARGE = "m6i.large", "m6i.2xlarge"  # They cost $0.10 and $0.40, and $0.04 more with a disk and an address.
ASKED = ("--infra", "aws/us-east-1", "--cpus", "2+")
OVER_CEILING = "$0.44 an hour is above this launch's ceiling of $0.28"


def task(**fields):
    return task_on("aws/us-east-1", Resources(cpus=Amount(value=2, at_least=True)), **fields)


def list_prices(box, *, without=None):
    rows = [row for row in PRICE_LIST.splitlines(keepends=True) if row.partition(",")[0] != without]
    (box.catalog / "aws/vms.csv").write_text("".join(rows))


def types_asked_for(aws):
    return {request["InstanceType"] for request in aws.sent("RunInstances")}


def wait_for_refusal(box, cluster):
    """Return once the launch has been refused for its price again."""
    log = box.home.operation_log(cluster.launch_id)

    def refusals():
        return log.read_text().count(OVER_CEILING) if log.exists() else 0

    before = refusals()
    until(lambda: refusals() > before)


def test_failover_stops_at_the_ceiling_unless_the_user_raises_it(aws):
    box, aws.sold_out_types = aws.box, {SMALL}
    (first, *_) = box.json("launch", "--dryrun", *ASKED)["offers"]
    assert (first["price"], first["total_price"]) == (0.1, pytest.approx(0.1416, abs=1e-4))
    said = box.run("launch", "-c", "a", *ASKED, input="y\n", expect=1).stderr
    assert "Launch a, at $0.14 an hour (on failover, up to $0.28)?" in said
    assert "No offer under the price ceiling is left" in said
    assert "--max-hourly-cost" in said
    assert types_asked_for(aws) == {SMALL}
    box.run("launch", "-y", "-c", "a", *ASKED, "--max-hourly-cost", "0.5")
    assert box.cluster("a").offer.instance_type == LARGE
    box.run("stop", "-y", "a")
    assert "at $0.44 an hour?" in box.run("start", "a", input="n\n", expect=1).stderr


@pytest.mark.parametrize("command", ["launch -r -d", "jobs launch -d", "jobs pool apply -p p"])
def test_a_plan_that_changes_while_the_question_is_open_rents_nothing_dearer(aws, command):
    box = aws.box
    with box.spawn(*command.split(), *ASKED, box.write("task.yaml", "setup: 'true'"), stdin=subprocess.PIPE) as asking:
        said = b""
        while not said.endswith(b"[Y/n] "):
            said += asking.stderr.read1() or pytest.fail(said.decode())
        assert b"up to $0.28" in said.splitlines()[-1]
        list_prices(box, without=SMALL)
        asking.stdin.write(b"y\n")
        asking.stdin.flush()
        (cluster,) = until(box.client.clusters)
        wait_for_refusal(box, cluster)
        asking.kill()
    assert not types_asked_for(aws)


def test_a_launch_that_nobody_confirmed_keeps_its_first_ceiling_over_retries_and_engines(aws):
    box, aws.sold_out_types = aws.box, {SMALL}
    box.client.launch(LaunchRequest(task=task(), cluster="a", retry_until_up=True))
    until(lambda: types_asked_for(aws))
    box.kill_engine()
    list_prices(box, without=SMALL)
    wait_for_refusal(box, box.cluster("a"))
    aws.sold_out_types = set()
    list_prices(box)
    becomes(box, "a", "UP")
    assert types_asked_for(aws) == {SMALL}


def test_recoveries_and_new_workers_keep_the_ceiling_of_their_submission(aws):
    box = aws.box
    running(box, submit(box, task(run="sleep 600")))
    box.client.managed.apply_pool(PoolRequest(name="p", task=task(), workers=0))
    list_prices(box, without=SMALL)
    aws.preempt(*aws.machines())
    box.client.managed.apply_pool(PoolRequest(name="p", workers=1))
    for name in ("p-1", "job-1-2"):
        until(lambda name=name: name in [each.name for each in box.client.clusters()])
        wait_for_refusal(box, box.cluster(name))
    assert types_asked_for(aws) == {SMALL}
