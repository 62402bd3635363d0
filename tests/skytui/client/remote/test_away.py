"""Work goes on at a remote engine while its client is cut off."""

import subprocess

from skytui.model.managed import ManagedRequest
from skytui.model.resources import Resources
from tests.support.managed import running, task_on
from tests.support.remote import HOME
from tests.support.waiting import until

TRAIN = """
cat data.txt; seq 20000
echo "on $(hostname)"
until [ -e ~/go ]; do sleep 0.05; done
mkdir result; hostname >result/model; seq 20001 40000
"""


def numbers(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1))


def test_a_managed_job_is_preempted_and_finishes_while_its_client_is_cut_off(sky, box):
    aws = sky.open("aws")
    box.give_account(aws)
    ada = box.laptop("ada")
    ada.write("src/data.txt", "as submitted\n")
    task = task_on("aws", Resources(use_spot=True), workdir="src", run=TRAIN)
    (job_id,) = ada.client.managed.launch(ManagedRequest(tasks=(task,), outputs=("result",), output_dir="out")).ids
    ada.write("src/data.txt", "edited since\n")
    first = running(ada, job_id)
    ((taken, first_vm),) = aws.machines().items()
    assert ada.client.managed.request(job_id).tasks[0].workdir == str(ada.project / "src")
    assert first.output_folder == str(ada.project / f"out/{job_id}")

    seen, said = ada.root / "stdout", ada.root / "stderr"
    with seen.open("wb") as stdout, said.open("wb") as stderr:
        follower = ada.spawn("jobs", "logs", job_id, "--tail", 0, stdout=stdout, stderr=stderr)
    try:
        until(lambda: "on host-" in seen.read_text())
        box.cut_laptops()
        aws.preempt(taken)
        (second_vm,) = until(lambda: [vm for key, vm in aws.machines().items() if key != taken and vm and vm.is_on])
        until(lambda: sky.hosts.root(second_vm.number, "touch /home/ubuntu/go && echo done", check=False))
        until(lambda: "The link to box dropped" in said.read_text())
        until(lambda: list(box.path(f"{HOME}/outbox").rglob("model")) and not aws.machines())
        assert "Cannot reach box" in ada.run("status", expect=1).stderr
        assert not (ada.project / "out").exists()

        box.heal_laptops()
        assert follower.wait(60) == 0, said.read_text()
    except subprocess.TimeoutExpired:
        raise AssertionError(said.read_text()) from None
    finally:
        follower.kill()
    names = [f"host-{vm.number}\n" for vm in (first_vm, second_vm)]
    start = "as submitted\n" + numbers(1, 20000)
    assert seen.read_text() == f"{start}on {names[0]}{start}on {names[1]}{numbers(20001, 40000)}"
    assert "The link to box is back" in said.read_text()
    (job,) = ada.json("jobs", "queue")
    assert (job["status"], job["recoveries"]) == ("SUCCEEDED", 1)
    assert (ada.project / f"out/{job_id}/result/model").read_text() == names[1]
    assert not list(box.path(f"{HOME}/outbox").iterdir())
    assert not ada.home.database.exists()
