"""launch, status, stop, start, autostop, down and cost-report."""

import contextlib
import json
import re
import time

import pytest

from core.engine.state.records import Placement
from core.store.records import Store
from skytui.model.cluster import Cluster, Period
from skytui.model.resources import Autostop
from skytui.model.states import ClusterStatus
from tests.support.waiting import until


def states(box, *names):
    return {cluster["name"]: cluster["status"] for cluster in box.json("status", *names)}


def test_a_clusters_life(sandbox):
    sandbox.write("task.yaml", "resources: {infra: local, ports: 8080-8081}\nsetup: echo set up\nrun: echo ran\n")
    assert "-y" in sandbox.run("launch", "-c", "dev", "task.yaml", expect=2).stderr
    sandbox.run("launch", "-c", "dev", "task.yaml", input="n\n", expect=1)
    assert states(sandbox) == {}

    launched = sandbox.run("launch", "-c", "dev", "task.yaml", input="y\n")
    assert launched.stdout == "set up\nran\n"
    assert re.search(r"✓ ssh \d", launched.stderr)
    [cluster] = sandbox.json("status")
    assert cluster.keys() >= {"name", "status", "reason", "infra", "num_nodes", "cost_per_hour"}
    assert (cluster["autostop"], cluster["to_down"]) == (-1, False)
    assert re.search(r"^dev +UP +local ", sandbox.run("status", "-v", "-u", "-r").stdout, re.MULTILINE)
    address = sandbox.run("status", "--ip", "dev").stdout.strip()
    assert sandbox.run("status", "--endpoint", 8081, "dev").stdout == f"{address}:8081\n"
    sandbox.run("status", "--endpoint", 9, "dev", expect=1)
    assert sandbox.run("logs", "dev", "--provision").stdout

    assert sandbox.run("launch", "-c", "dev", "--no-setup", "task.yaml").stdout == "ran\n"  # It asks nothing.

    sandbox.run("autostop", "dev", "-i", "2h", "--down", "--wait-for", "jobs", "-y")
    assert sandbox.cluster("dev").autostop == Autostop(idle_minutes=120, down=True, wait_for="jobs")
    assert '"autostop":120,"to_down":true' in "".join(sandbox.run("status", "-o", "json").stdout.split())
    sandbox.run("autostop", "--cancel", "-y")
    assert sandbox.cluster("dev").autostop is None

    sandbox.run("exec", "dev", "-d", "sleep 600")
    sandbox.run("stop", "dev", "--graceful", "-y")
    assert states(sandbox) == {"dev": "STOPPED"}
    sandbox.run("logs", "dev", "--status", expect=103)
    sandbox.run("exec", "dev", "true", expect=1)
    sandbox.run("start", "dev", "-i", 30, "-y")
    assert (states(sandbox), sandbox.cluster("dev").autostop.idle_minutes) == ({"dev": "UP"}, 30)
    assert "already UP" in sandbox.run("start", "dev").stderr

    sandbox.run("down", "dev", input="\n", expect=1)
    sandbox.run("down", "dev", "-y")
    assert states(sandbox) == {}
    assert "not found" in sandbox.run("down", "dev").stderr
    assert sandbox.run("logs", "dev", 1).stdout == "set up\nran\n"
    [cost] = sandbox.json("cost-report", "--days", 1)
    assert (cost["name"], cost["status"], cost["total_cost"]) == ("dev", "TERMINATED", 0)
    assert cost["duration"] > 0


def test_names_and_globs(sandbox):
    for name in ("seed_1", "seed_2", "LoRA"):
        sandbox.run("launch", "-y", "-c", name, "--infra", "local", "--async", "echo $SKYPILOT_NUM_NODES")
    until(lambda: [job["status"] for job in sandbox.json("queue")] == ["SUCCEEDED"] * 3)
    assert states(sandbox, "seed_*", "seed_1").keys() == {"seed_1", "seed_2"}
    assert [job["cluster"] for job in sandbox.json("queue", "seed_?")] == ["seed_1", "seed_2"]
    assert "There are 3 clusters" in sandbox.run("down", "-y", expect=2).stderr
    assert "Did you mean 'LoRA'?" in sandbox.run("stop", "seed_*", "lora", "-y", expect=2).stderr
    assert states(sandbox) == {"seed_1": "STOPPED", "seed_2": "STOPPED", "LoRA": "UP"}
    sandbox.run("down", "-a", "-y")
    assert states(sandbox) == {}


def test_dryrun(sandbox):
    [offer] = sandbox.json("launch", "--dryrun", "--infra", "local", "true")["offers"]
    assert " ".join(offer) == "cloud region zone instance_type price spot total_price cpus memory accelerators"
    assert (offer["cloud"], offer["price"]) == ("local", 0)

    too_big = ("--infra", "local", "--cpus", "9999+", "true")
    refused = sandbox.run("launch", "--dryrun", "-o", "json", *too_big, expect=1)
    assert json.loads(refused.stdout) == {"offers": []}
    assert re.search(r"local: .*9999", refused.stderr)
    sandbox.run("launch", "-y", *too_big, expect=1)
    assert sandbox.client.clusters(ended=True) == []


def test_down_alone_tears_down_after_the_job_and_each_rank_has_a_log(sandbox):
    script = "sleep 1; echo rank $SKYPILOT_NODE_RANK"
    done = sandbox.run("launch", "-y", "-c", "once", "--infra", "local", "--num-nodes", 2, "--down", script)
    assert "rank 0" in done.stdout
    until(lambda: not sandbox.client.clusters())
    assert sandbox.run("logs", "once", "--rank", 1).stdout == "rank 1\n"


def test_cost_report_counts_only_the_days_asked_for(sandbox):
    now, hour, day = time.time(), 3600, 86400
    stays = {"old": (now - 40 * day, now - 39 * day), "recent": (now - 2 * day - hour, now - 2 * day + 3 * hour)}
    with contextlib.closing(Store(sandbox.home.database)) as store:
        for name, (start, end) in stays.items():
            times = {"created_at": start, "status_at": end, "periods": (Period(start=start, end=end, hourly=2.5),)}
            cluster = Cluster(id=name, name=name, owner="me", status=ClusterStatus.TERMINATED, **times)
            store.save_cluster(cluster, Placement(caller=sandbox.caller))

    def costs(*flags):
        return [(each["name"], each["total_cost"]) for each in sandbox.json("cost-report", *flags)]

    assert costs() == [("recent", 10)]
    assert costs("--days", 0) == [("old", 60), ("recent", 10)]
    assert costs("--days", 2) == [("recent", pytest.approx(7.5, abs=0.1))]
    assert "Total for the last 30 days: $10.00" in sandbox.run("cost-report").stdout


def test_following_says_when_the_node_stops_answering(hosts, lab, in_terminal):
    hosts.pool(lab, 1)
    with in_terminal(lab, "launch", "-y", "-c", "far", "--infra", "ssh/lab", "echo al''ive; sleep 600") as terminal:
        terminal.wait_for("alive")
        hosts.power_off(1)
        terminal.wait_for("far is UNREACHABLE: node 0")
        terminal.send("\x03")
        assert terminal.finish() == 130
    hosts.boot(1)


@pytest.mark.parametrize("command", [["launch"], ["jobs", "launch"]], ids=" ".join)
def test_a_missing_workdir_is_refused_before_the_offers_and_the_question(sandbox, command):
    result = sandbox.run(*command, "--infra", "local", "--workdir", "nowhere", "true", expect=2)
    assert result.stdout == "" and "nowhere is not a folder" in result.stderr


def test_a_command_without_a_workdir_says_that_it_uploads_nothing_and_a_forgotten_flag_starts_nothing(sandbox):
    sandbox.write("main.py", "print(1)")
    sandbox.write("task.yaml", "run: echo hi")
    sandbox.run("launch", "-y", "-c", "dev", "--infra", "local", "--workdir", ".", "true")
    sandbox.write("main.py", "print(2)")
    for command in (["exec", "dev"], ["launch", "-y", "-c", "dev"]):
        done = sandbox.run(*command, "python3 main.py")
        assert done.stdout == "1\n" and "main.py is not uploaded" in done.stderr
    for words in (["other", "task.yaml"], ["test", "task.yaml"], ["dev", "nvidia-smi"]):
        assert f"-c {words[0]}" in sandbox.run("launch", "-y", "--infra", "local", *words, expect=2).stderr
    for words in (["other task.yaml"], ["--workdir", ".", "cat", "task.yaml"], ["other", "main.py"]):
        sandbox.run("launch", "--dryrun", "--infra", "local", *words)
    assert [cluster.name for cluster in sandbox.client.clusters(ended=True)] == ["dev"]


def test_a_script_that_would_be_left_behind_is_pointed_out(sandbox):
    sandbox.write("left.py", "")
    plan = ["launch", "--dryrun", "--infra", "local", "python left.py --epochs 3"]
    assert "left.py is not uploaded" in sandbox.run(*plan).stderr
    assert "not uploaded" not in sandbox.run(*plan, "--workdir", ".").stderr
