import pytest

from skytui.model.errors import NothingFits
from skytui.model.resources import Accelerator, Resources
from tests.support.nvidia_smi import install_nvidia_smi
from tests.support.processes import gate
from tests.support.waiting import until

SHOW = 'echo "[$CUDA_VISIBLE_DEVICES] $SKYPILOT_NUM_GPUS_PER_NODE"'


def gpus(count, name="h100"):
    return Resources(accelerator=Accelerator(name=name, count=count))


@pytest.fixture
def two_gpus(sandbox):
    install_nvidia_smi(sandbox.bin, [{"utilization.gpu": 80}, {"utilization.gpu": 40}])
    return sandbox


def test_jobs_get_whole_gpus_fractions_or_none(two_gpus):
    box, run = two_gpus, f"{SHOW}; {gate(two_gpus.project / 'go')}"
    box.launch("c")
    for wanted in (gpus(0.5), gpus(1), gpus(0.5), None, gpus(2)):
        box.exec("c", run, wanted)
    assert [box.wait_for_output("c", "\n", job) for job in (1, 2, 3, 4)] == ["[0] 1\n", "[1] 1\n", "[0] 1\n", "[] 0\n"]
    until(lambda: box.client.job("c", 5).reason == "waiting for GPUs")
    (box.project / "go").touch()
    assert box.output("c", 5) == b"[0,1] 2\n"
    with pytest.raises(NothingFits, match=r"it has H100:2, not H1000:1 \(did you mean H100\?\)"):
        box.exec("c", "true", gpus(1, "H1000"))


def test_local_clusters_keep_off_each_others_gpus(two_gpus):
    box, run = two_gpus, f"{SHOW}; {gate(two_gpus.project / 'go')}"
    for name, expected in (("a", "[0] 1\n"), ("b", "[1] 1\n")):
        box.launch(name, resources=gpus(1), run=run)
        assert box.wait_for_output(name, "\n") == expected
    box.launch("c", resources=gpus(1), run=SHOW)
    until(lambda: box.client.job("c").reason == "waiting for GPUs")
    box.finish(box.client.cancel("b"))
    assert box.output("c") == b"[1] 1\n"


def test_samples_reach_the_engine_and_are_still_there_for_the_next(two_gpus):
    box = two_gpus
    box.launch("c")
    until(lambda: (load := box.cluster("c").load) and 60 in load.gpu)
    (before,) = box.client.metrics("c")
    assert before[-1].memory_used > 0
    box.client.stop_engine()
    until(lambda: box.client.metrics("c")[0][: len(before)] == before)


def test_a_hung_nvidia_smi_holds_up_no_cpu_job_and_its_gpus_are_used_once_it_answers(sandbox):
    install_nvidia_smi(sandbox.bin, hang=True)
    try:
        sandbox.launch("c", run="echo ran")
        assert (sandbox.output("c"), sandbox.cluster("c").nodes[0].shape.gpus) == (b"ran\n", ())
    finally:
        install_nvidia_smi(sandbox.bin)
    until(lambda: sandbox.cluster("c").nodes[0].shape.gpus)
    sandbox.exec("c", SHOW, gpus(1))
    assert sandbox.output("c") == b"[0] 1\n"


def test_local_keeps_to_the_callers_visible_gpus(sandbox):
    def run(visible, *arguments, expect=0):
        return sandbox.run(*arguments, SHOW, env={"CUDA_VISIBLE_DEVICES": visible}, expect=expect)

    install_nvidia_smi(sandbox.bin, [{}] * 3)
    launch = ("launch", "-y", "-c", "c", "--infra", "local", "--gpus")
    assert "GPU 0 not in its CUDA_VISIBLE_DEVICES" in run("1,2", *launch, "H100:3", expect=1).stderr
    assert run("1,GPU-20", *launch, "H100:2").stdout == "[1,2] 2\n"
    assert run("0,2", "exec", "c", "--gpus", "H100:1").stdout == "[2] 1\n"
