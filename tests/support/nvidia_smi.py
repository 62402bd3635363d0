"""A fake nvidia-smi that answers `--query-gpu` as the real one does. Installing again changes its answers."""

import json
import os
import sys
from pathlib import Path

DEFAULTS = {
    "name": "NVIDIA H100 80GB HBM3",
    "utilization.gpu": 0,
    "memory.used": 1,
    "memory.total": 81559,
    "temperature.gpu": 31,
    "power.draw": "71.42",
    "power.limit": "700.00",
    "mig.mode.current": "Disabled",
    "driver_version": "580.95.05",
}
# What real cards call themselves, and their MiB, by the names of the simulated clouds' price lists.
_CARDS = {
    "T4": ("Tesla T4", 15360),
    "T4g": ("NVIDIA T4G", 15360),
    "P4": ("Tesla P4", 7680),
    "P100": ("Tesla P100-PCIE-16GB", 16384),
    "V100": ("Tesla V100-SXM2-16GB", 16384),
    "A10": ("NVIDIA A10", 23028),
    "A10G": ("NVIDIA A10G", 23028),
    "L4": ("NVIDIA L4", 23034),
    "RTX4090": ("NVIDIA GeForce RTX 4090", 24564),
    "A100": ("NVIDIA A100-SXM4-40GB", 40960),
    "H100": ("NVIDIA H100 80GB HBM3", 81559),
    "H200": ("NVIDIA H200", 143771),
    "B200": ("NVIDIA B200", 183359),
}
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."

SCRIPT = r"""
import json, os, sys, time

with open(sys.argv[0] + ".json") as file:
    state = json.load(file)
with open(sys.argv[0] + ".pids", "a") as file:
    print(os.getpid(), file=file)
while state["hang"] and os.path.exists(sys.argv[0] + ".hang"):
    time.sleep(0.05)
options = dict(argument.split("=", 1) for argument in sys.argv[1:])
assert options["--format"] == "csv,noheader,nounits"
if "--query-compute-apps" in options:
    assert options["--query-compute-apps"] == "gpu_uuid,pid"
    for index, gpu in enumerate(state["gpus"]):
        for pid in gpu.get("pids", ()):
            print("GPU-%d0ab, %d" % (index, pid))
    sys.exit()
fields = options["--query-gpu"].split(",")
for field in fields:
    if field not in state["fields"]:
        print('Field "%s" is not a valid field to query.\n' % field)
        sys.exit(2)
for index, gpu in enumerate(state["gpus"]):
    own = {"index": index, "uuid": "GPU-%d0ab" % index}
    print(gpu if isinstance(gpu, str) else ", ".join(str(dict(gpu, **own)[field]) for field in fields))
sys.exit(state["exit_code"])
"""


def cards(name, count=1):
    """Return the `gpus` of a machine with this accelerator, which are none unless NVIDIA makes it."""
    return [dict(zip(("name", "memory.total"), _CARDS[name], strict=True))] * int(count) if name in _CARDS else []


def install_nvidia_smi(folder, gpus=({},), *, hang=False, exit_code=0, unknown_fields=(), python=sys.executable):
    """Put it in `folder`. Each GPU is a model name, or a dict of nvidia-smi's fields that differ from DEFAULTS.

    `{"line": text}` prints a message in that GPU's place. With `hang`, runs wait until it is installed without.
    A GPU's `pids` are the processes that compute on it.
    """
    path = Path(folder) / "nvidia-smi"
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"name": gpu} if isinstance(gpu, str) else gpu for gpu in gpus]
    state = {
        "gpus": [row.get("line") or DEFAULTS | row for row in rows],
        "fields": [field for field in ("index", "uuid", *DEFAULTS) if field not in unknown_fields],
        "hang": hang,
        "exit_code": exit_code,
    }
    if hang:
        path.with_suffix(".hang").touch()
    path.with_suffix(".draft").write_text(json.dumps(state))
    os.replace(path.with_suffix(".draft"), path.with_suffix(".json"))
    if not hang:
        path.with_suffix(".hang").unlink(missing_ok=True)
    if not path.exists():
        path.write_text(f"#!{python} -S{SCRIPT}")
        path.chmod(0o755)
        path.with_suffix(".pids").touch()
        path.with_suffix(".pids").chmod(0o666)
    return path


def runs_of(path):
    """The process id of each run so far."""
    pids = path.with_suffix(".pids")
    return [int(pid) for pid in pids.read_text().split()] if pids.exists() else []
