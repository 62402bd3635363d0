import contextlib
import errno
import json
import os
import threading
import time

import msgspec
import pytest

from core.agent.metrics import gauges, gpus, recorder
from skytui.model.cluster import Sample
from tests.support.nvidia_smi import install_nvidia_smi, runs_of
from tests.support.waiting import until

GB = 2**30


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(recorder, "INTERVAL", 0.02)
    install_nvidia_smi(tmp_path)
    return tmp_path / "metrics"


@contextlib.contextmanager
def recording(folder):
    """Yields a function that waits for the next sample that meets a condition."""
    stop, reader = threading.Event(), recorder.Reader(str(folder))
    reader.read_new()
    thread = threading.Thread(target=recorder.record, args=(str(folder), str(folder.parent), stop))
    thread.start()
    try:
        yield lambda wanted: until(lambda: [sample for sample in reader.read_new() if wanted(sample)])[0]
    finally:
        stop.set()
        thread.join()


def store(folder, *samples, torn=""):
    folder.mkdir()
    (folder / "0.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples) + torn)


def test_a_sample_of_this_machine(folder):
    with recording(folder) as sample_where:
        sample = msgspec.convert(sample_where(lambda sample: sample["gpus"] and sample["cpu"] is not None), Sample)
    assert 0 <= sample.cpu <= 100
    assert 0 < sample.memory_used < sample.memory_total
    assert 0 < sample.disk_used <= sample.disk_total
    assert sample.gpus[0].name == "H100"


def test_files_are_bounded_and_a_reader_gets_each_sample_once(folder, monkeypatch):
    monkeypatch.setattr(recorder, "SAMPLES_PER_FILE", 3)
    reader, now, seen = recorder.Reader(str(folder)), time.time(), []
    for index in range(60):
        recorder._Writer(str(folder)).append({"time": now + index})
        seen += reader.read_new() if index % 7 == 3 else []
    assert seen == [{"time": now + index} for index in range(60)]
    assert reader.read_new() == []
    assert recorder.Reader(str(folder)).read_new() == seen[-3 * recorder.FILES_KEPT :]


def test_the_files_hold_an_hour():
    assert (recorder.FILES_KEPT - 1) * recorder.SAMPLES_PER_FILE * recorder.INTERVAL >= recorder.KEPT_SECONDS


def test_old_and_torn_samples_are_left_out(folder):
    now = time.time()
    store(folder, {"time": now - 4000}, {"time": now - 60}, torn='{"time": 1')
    recorder._Writer(str(folder)).append({"time": now})
    assert recorder.Reader(str(folder)).read_new() == [{"time": now - 60}, {"time": now}]


@pytest.mark.parametrize(("unseen", "carried_over"), [(10, True), (1000, False)])
def test_idle_time_survives_a_restart_but_not_a_long_stop(folder, unseen, carried_over):
    now = time.time()
    store(folder, {"time": now - unseen, "gpus": [{"index": 0}], "gpus_idle_since": now - 9000})
    with recording(folder) as sample_where:
        since = sample_where(lambda sample: sample["gpus"])["gpus_idle_since"]
    assert since == now - 9000 if carried_over else since >= now


@pytest.mark.parametrize("utilisation", [80, "[N/A]"])
def test_one_gpu_that_may_be_working_ends_idle_time(folder, utilisation):
    with recording(folder) as sample_where:
        first = sample_where(lambda sample: sample["gpus_idle_since"])
        install_nvidia_smi(folder.parent, [{}, {"utilization.gpu": utilisation}])
        assert sample_where(lambda sample: len(sample["gpus"]) == 2)["gpus_idle_since"] is None
        install_nvidia_smi(folder.parent)
        assert sample_where(lambda sample: sample["gpus_idle_since"])["gpus_idle_since"] > first["gpus_idle_since"]


def test_an_unkillable_nvidia_smi_blocks_nothing_and_does_not_pile_up(folder, monkeypatch):
    monkeypatch.setattr(gpus, "LIMIT", 1)
    monkeypatch.setattr(os, "killpg", lambda *_: None)
    smi = install_nvidia_smi(folder.parent, hang=True)
    with recording(folder) as sample_where:
        try:
            hung = sample_where(lambda sample: sample["gpu_error"] == gpus.HUNG)
            assert sample_where(lambda sample: sample["time"] > hung["time"] + 1.5)["memory_used"]
            assert len(runs_of(smi)) == 1
        finally:
            install_nvidia_smi(folder.parent)
        assert sample_where(lambda sample: sample["gpus"])["gpu_error"] == ""


def test_samples_go_on_while_the_disk_is_full(folder, monkeypatch):
    def open_on_full_disk(path, mode):
        if mode == "ab":
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(path, mode)

    with recording(folder) as sample_where:
        sample_where(bool)
        monkeypatch.setattr(recorder, "open", open_on_full_disk, raising=False)
        full_at = time.time()
        sample_where(lambda sample: sample["time"] > full_at + 0.1)
        size = (folder / "0.jsonl").stat().st_size
        monkeypatch.delattr(recorder, "open")
        until(lambda: (folder / "0.jsonl").stat().st_size > size)


def pretend(tmp_path, monkeypatch, files):
    monkeypatch.setattr(gauges, "PROC", str(tmp_path / "proc"))
    monkeypatch.setattr(gauges, "CGROUPS", str(tmp_path / "cgroup"))
    monkeypatch.setattr(gauges, "_cpu_count", lambda: 8)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")


HOST = {"proc/meminfo": f"MemTotal:   {64 * 2**20} kB\nMemAvailable:  {48 * 2**20} kB"}
VERSION_2 = {
    "proc/self/cgroup": "0::/pod/box",
    "cgroup/pod/box/cpu.max": "max 100000",
    "cgroup/pod/box/memory.max": "max",
    "cgroup/pod/cpu.max": "250000 100000",
    "cgroup/pod/memory.max": str(4 * GB),
    "cgroup/pod/memory.current": str(3 * GB),
    "cgroup/pod/memory.stat": f"anon 5\ninactive_file {GB}\nactive_file {GB}",
}
VERSION_1 = {
    "proc/self/cgroup": "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x",
    "cgroup/cpu/cpu.cfs_quota_us": "250000",
    "cgroup/cpu/cpu.cfs_period_us": "100000",
    "cgroup/memory/memory.limit_in_bytes": str(4 * GB),
    "cgroup/memory/memory.usage_in_bytes": str(3 * GB),
    "cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GB}",
}


@pytest.mark.parametrize(
    ("files", "size", "used"), [({}, (8, 64), 16), (VERSION_2, (2.5, 4), 1), (VERSION_1, (2.5, 4), 1)]
)
def test_a_container_is_as_big_as_its_limits(tmp_path, monkeypatch, files, size, used):
    pretend(tmp_path, monkeypatch, HOST | files)
    assert gauges.machine_size() == size
    assert gauges.memory() == (used * GB, size[1] * GB)


def test_a_pod_without_limits_shows_its_own_use(tmp_path, monkeypatch):
    own = {"cgroup/memory.current": str(GB), "cgroup/memory.stat": "", "cgroup/cpu.stat": "usage_usec 5"}
    pretend(tmp_path, monkeypatch, HOST | own | {"proc/self/cgroup": "0::/", "proc/stat": "cpu  0 0 0 0 0 0 0 0"})
    monkeypatch.setattr(gauges, "_CONTAINER_MARK", str(tmp_path))
    gauge = gauges.CpuGauge()
    (tmp_path / "proc/stat").write_text("cpu  900 0 0 0 0 0 0 0")
    assert (gauges.memory()[0], gauge.percent()) == (GB, 0)


def test_cpu_use_is_since_the_last_reading(tmp_path, monkeypatch):
    pretend(tmp_path, monkeypatch, {"proc/stat": "cpu  900 0 100 500 0 0 0 0 0 0"})
    gauge = gauges.CpuGauge()
    (tmp_path / "proc/stat").write_text("cpu  920 0 105 570 5 0 0 0 7 0\ncpu0 1 2 3 4")
    assert gauge.percent() == 25


def test_macos_has_no_proc(tmp_path, monkeypatch):
    report = (
        "Mach Virtual Memory Statistics: (page size of 16384 bytes)\nPages active:     70.\nPages wired down:   20.\n"
        "Pages purgeable:    10.\nAnonymous pages:    100.\nPages occupied by compressor:   5."
    )
    programs = {"vm_stat": f"#!/bin/sh\necho '{report}'", "ps": "#!/bin/sh\necho '150.0\n  0.0\n 50.0'"}
    pretend(tmp_path, monkeypatch, programs)
    for name in programs:
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    used, total = gauges.memory()
    assert used == 115 * 16384 < total
    assert gauges.CpuGauge().percent() == 25
