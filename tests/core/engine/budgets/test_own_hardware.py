"""Budgets on `local` clusters, through the commands."""

from msgspec.structs import replace

from skytui.model.managed import PoolRequest
from skytui.model.resources import Budget
from tests.support.budgets import let_pass
from tests.support.clouds import becomes
from tests.support.managed import ended, submit, task_on
from tests.support.processes import of_node
from tests.support.waiting import until


def test_nodes_end_their_cluster_with_the_engine_off_and_only_a_new_budget_starts_it(sandbox):
    box = sandbox
    flags = ("--infra", "local", "--num-nodes", "2", "--max-cost", "5", "--max-duration", "1h")
    said = box.run("launch", "-ydc", "c", *flags, "sleep 600").stderr
    assert "Budget: $5.00 or 1h. Stopped after 1h, by the nodes." in said
    assert "--max-cost has no effect on local, which has no price" in said
    assert "$5.00, 59m left" in box.run("status").stdout

    first = box.cluster("c").budget
    box.launch("c")
    assert box.cluster("c").budget == first

    done = box.run("exec", "c", "--max-duration", "1s", "sleep 600", expect=103)
    assert "its budget of 1.0s is used up" in done.stderr
    assert (box.client.job("c", 1).status, box.cluster("c").budget) == ("RUNNING", first)

    nodes = box.cluster("c").nodes
    let_pass(box, "c", 3600)
    until(lambda: not any(map(of_node, nodes)))
    assert becomes(box, "c", "STOPPED", "its budget of 1h is used up").cause == "timer"
    job = box.client.job("c", 1)
    assert (job.status, job.reason) == ("CANCELLED", "its budget of 1h is used up")
    assert box.json("status")[0]["budget"]["duration_left"] == 0

    assert "lift it with --no-budget" in box.run("start", "-y", "c", expect=1).stderr
    assert "is used up" in box.run("launch", "-yc", "c", "true", expect=None).stderr
    assert box.cluster("c").status == "STOPPED"
    box.run("start", "-y", "c", "--max-duration", "2h")
    assert 7100 < box.json("status")[0]["budget"]["duration_left"] < 7200
    box.run("start", "-y", "c", "--no-budget")
    assert box.json("status")[0]["budget"] is None
    assert not list(box.home.local_nodes.glob("*/.skytui-node/*/budget.json"))


def test_in_a_pool_it_ends_the_job_and_leaves_the_worker(sandbox):
    box, task = sandbox, task_on("local")
    box.client.managed.apply_pool(PoolRequest(name="p", task=task, workers=1))
    done = ended(box, submit(box, replace(task, run="sleep 600"), pool="p", budget=Budget(max_duration=1)))
    assert (done.status, done.reason, len(done.attempts)) == ("CANCELLED", "its budget of 1.0s is used up", 1)
    assert (box.cluster(done.cluster).status, box.cluster(done.cluster).budget) == ("UP", None)
