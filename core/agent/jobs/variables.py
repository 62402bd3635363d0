"""The variables that a script gets once its nodes and GPUs are known."""

from __future__ import annotations

from typing import Any

PLACEMENT_VARIABLES = frozenset(
    f"SKYPILOT_{name}" for name in ("NUM_NODES", "NODE_RANK", "NODE_IPS", "NUM_GPUS_PER_NODE", "INTERNAL_JOB_ID")
)


def phase_variables(
    spec: dict[str, Any], phase: str, rank: int, nodes: list[dict[str, Any]], share: dict[str, Any]
) -> dict[str, str]:
    prefix = "SKYPILOT_SETUP_" if phase == "setup" else "SKYPILOT_"
    variables = {"PYTHONUNBUFFERED": "1"}
    if phase == "run" and nodes[rank]["gpus"]:
        variables["CUDA_VISIBLE_DEVICES"] = ""  # A job that asked for no GPU keeps off those of other jobs.
    variables.update(spec["variables"])
    variables.update(
        {
            "SKYPILOT_NUM_NODES": str(len(nodes)),
            prefix + "NODE_RANK": str(rank),
            prefix + "NODE_IPS": "\n".join(node["address"] for node in nodes),
            prefix + "NUM_GPUS_PER_NODE": str(len(share["gpus"])),
        }
    )
    if phase == "run":
        variables["SKYPILOT_INTERNAL_JOB_ID"] = str(spec["id"])
    if share["gpus"]:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, share["gpus"]))
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # The order in which nvidia-smi numbers them.
    return variables
