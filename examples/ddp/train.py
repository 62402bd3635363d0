"""Data-parallel training that survives the loss of a machine. Start it with torchrun, on every node."""

import argparse
import math
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

BATCH, SAVE_EVERY = 256, 100


def batch(step, device):
    """Points of two spirals. They depend only on the step and the rank, so a resumed run sees the same data."""
    random = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    labels = torch.randint(2, (BATCH,), generator=random)
    along = 0.15 + 0.85 * torch.rand(BATCH, generator=random)
    angle = 7 * along + math.pi * labels + 0.6 * torch.randn(BATCH, generator=random)
    points = 3 * along[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
    return points.to(device), labels.to(device)


def save(state, path):
    """Renames it into place, so that a machine lost meanwhile leaves no half of a checkpoint."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".part"), "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def latest_checkpoint(folder):
    """The latest that any node has, or None. A machine that replaces a lost one may have none."""
    saved = [torch.load(path, map_location="cpu") for path in folder.glob("*.pt")]
    shared = [max(saved, key=lambda state: state["step"], default=None)]
    steps = [0] * dist.get_world_size()
    dist.all_gather_object(steps, shared[0]["step"] if shared[0] else 0)
    dist.broadcast_object_list(shared, src=steps.index(max(steps)))
    return shared[0]


def train(steps, folder, device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 2)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    done = 0
    if state := latest_checkpoint(folder):
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    print(f"{f'resuming after step {done}' if done else 'starting'} on {device}, {dist.get_world_size()} processes")
    parallel = DistributedDataParallel(model)
    for step in range(done + 1, steps + 1):
        points, labels = batch(step, device)
        loss = nn.functional.cross_entropy(parallel(points), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % SAVE_EVERY == 0 and os.environ["LOCAL_RANK"] == "0":
            state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
            save(state, folder / f"node-{os.environ['GROUP_RANK']}.pt")
            if dist.get_rank() == 0:
                print(f"step {step}/{steps}, loss {loss.item():.6f}, saved")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--checkpoints", type=Path, required=True, help="A folder for this run alone.")
    options = parser.parse_args()
    on_gpus = torch.cuda.is_available()
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpus else "gloo")
    trained = train(options.steps, options.checkpoints, "cuda" if on_gpus else "cpu")
    if dist.get_rank() == 0:
        torch.save(trained.state_dict(), "model.pt")
        print("wrote model.pt")
    dist.barrier()
    dist.destroy_process_group()
