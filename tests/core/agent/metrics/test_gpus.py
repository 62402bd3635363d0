import os
import subprocess
import sys

import pytest

from core.agent.metrics import gauges, gpus
from tests.support.nvidia_smi import DEFAULTS, install_nvidia_smi, runs_of
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def only_the_fake(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpus, "_OTHER_FOLDERS", (str(tmp_path),))


def discover():
    return gpus.describe(gpus.read())


def exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA H100 PCIe", "H100"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB"),
        ("NVIDIA A100 80GB PCIe", "A100-80GB"),
        ("A100-PCIE-40GB", "A100"),
        ("NVIDIA A10G", "A10G"),
        ("NVIDIA L40S", "L40S"),
        ("NVIDIA T4G", "T4g"),
        ("Tesla V100-SXM2-16GB", "V100"),
        ("Tesla V100-SXM2-32GB", "V100-32GB"),
        ("NVIDIA GeForce RTX 4090", "RTX4090"),
        ("NVIDIA GeForce RTX 3080 Ti", "RTX3080-Ti"),
        ("NVIDIA RTX A6000", "RTXA6000"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX6000-Ada"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTXPRO6000"),
        ("Quadro RTX 6000", "RTX6000"),
        ("NVIDIA TITAN RTX", "TITAN-RTX"),
    ],
)
def test_names(model, name):
    assert gpus.price_list_name(model) == name


def test_a_machine_without_nvidia_smi_has_no_gpus_and_no_error():
    assert gpus.read() == ([], "")


def test_figures(tmp_path):
    install_nvidia_smi(tmp_path, [{"utilization.gpu": 94, "memory.used": 2048}, "Tesla T4"])
    assert gpus.read().gpus[0] == {
        "index": 0,
        "name": "H100",
        "utilisation": 94,
        "memory_used": 2**31,
        "memory_total": 81559 * 2**20,
        "temperature": 31,
        "power": 71.42,
        "power_limit": 700,
        "mig": False,
    }
    assert discover()[1] == {"index": 1, "name": "T4", "memory_gb": 79.6}


def test_figures_that_a_gpu_does_not_give(tmp_path):
    denied = "[Insufficient Permissions]"
    mig = {"utilization.gpu": "[N/A]", "memory.used": denied, "memory.total": denied, "mig.mode.current": "Enabled"}
    old = {"power.draw": "[Not Supported]", "temperature.gpu": "[Unknown Error]", "mig.mode.current": "[N/A]"}
    install_nvidia_smi(tmp_path, [mig, old, {"line": "WARNING: infoROM is corrupted at gpu 0000:00:04.0"}])
    (first, second), error = gpus.read()
    assert (first["utilisation"], first["memory_total"], first["temperature"], first["mig"]) == (None, None, 31, True)
    assert (second["power"], second["temperature"], second["mig"], error) == (None, None, False, "")
    install_nvidia_smi(tmp_path, [{"memory.total": denied}])
    assert discover()[0]["memory_gb"] is None


def test_a_card_in_mig_mode_is_not_given_out_and_a_gb10_has_the_systems_memory(tmp_path):
    spark = {"name": "NVIDIA GB10", "memory.used": "[N/A]", "memory.total": "[N/A]"}
    install_nvidia_smi(tmp_path, [{"mig.mode.current": "Enabled"}, spark])
    assert discover() == [{"index": 1, "name": "GB10", "memory_gb": gauges.machine_size()[1]}]


def test_a_driver_from_before_mig(tmp_path):
    install_nvidia_smi(tmp_path, ["Tesla K80"], unknown_fields=["mig.mode.current"])
    assert [gpu["name"] for gpu in discover()] == ["K80"]


@pytest.mark.parametrize(
    ("lost", "error"),
    [
        (dict.fromkeys(DEFAULTS, "[GPU is lost]"), "GPU 1 is lost"),
        ({"line": "Unable to determine the device handle for GPU1: 0000:BA:00.0: Unknown Error"}, "device handle"),
    ],
)
def test_a_lost_gpu_is_reported_and_not_offered(tmp_path, lost, error):
    install_nvidia_smi(tmp_path, [{}, lost, {}], exit_code=15)
    assert [gpu["index"] for gpu in discover()] == [0, 2]
    assert error in gpus.read().error


def test_a_broken_driver_says_why(tmp_path):
    message = "Failed to initialize NVML: Driver/library version mismatch"
    install_nvidia_smi(tmp_path, [{"line": message}], exit_code=18)
    assert gpus.read() == ([], message)


def test_a_hung_run_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "LIMIT", 2)
    smi = install_nvidia_smi(tmp_path, hang=True)
    assert gpus.read() == ([], gpus.HUNG)
    until(lambda: not any(map(exists, runs_of(smi))))
    install_nvidia_smi(tmp_path)
    assert until(discover)


def test_an_unkillable_run_is_the_only_one_even_across_processes(tmp_path):
    smi = install_nvidia_smi(tmp_path, hang=True)
    code = "import os; from core.agent.metrics import gpus; gpus.LIMIT = 1; os.killpg = lambda *_: 0"
    code += "; print(gpus.read().gpus)"
    try:
        for _ in range(3):
            assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
        assert len(until(lambda: runs_of(smi))) == 1
    finally:
        install_nvidia_smi(tmp_path)
    assert until(discover)
