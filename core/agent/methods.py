"""What the engine, or the head node, can ask of a node. Each public method is one request."""

from __future__ import annotations

import contextlib
import os
import pwd
import socket
import threading
import time
from typing import Any, Iterator

from . import (
    autostop,
    bucket_flush,
    buckets,
    budget,
    container_files,
    container_setup,
    container_shell,
    docker,
    expiry,
    fuse,
    gauges,
    gpus,
    hooks,
    install,
    keeping,
    lease,
    links,
    logins,
    mounts,
    outputs,
    scheduler,
    sentinel,
    shutdown,
    space,
    transfer,
)
from .bucket import refuse_to_write_into
from .container import Container
from .folder import NodeFolder, read_json, write_json, write_or_remove
from .follow import Follower
from .journal import Journal

_BRIEF_GPU_WAIT = 2  # GPUs that answer later are learnt of from the metrics.


class Methods:
    def __init__(self, node_id: str, archive: bytes) -> None:
        self._folder = NodeFolder(node_id)
        self._archive = archive
        self._journal = Journal(self._folder)
        self._journal_lock = threading.Lock()
        self._nudge = threading.Event()

    # Of the machine, whether or not it is a node yet.

    def hardware(self, needs_gpus: bool = True) -> dict[str, Any]:
        cpus, memory_gb = gauges.machine_size()
        reading = gpus.read(None if needs_gpus else _BRIEF_GPU_WAIT)
        return {"cpus": cpus, "memory_gb": memory_gb, "gpus": gpus.describe(reading), "gpu_error": reading.error}

    def identity(self) -> dict[str, Any]:
        """The address at which the SSH server was reached is the best guess at how its peers reach it too."""
        client, _, address, port = os.environ.get("SSH_CONNECTION", "127.0.0.1 - 127.0.0.1 22").split()[:4]
        user = pwd.getpwuid(os.getuid()).pw_name
        return {"address": address, "port": int(port), "user": user, "hostname": socket.gethostname(), "client": client}

    def clock(self) -> float:
        return time.time()

    def lease_holder(self) -> dict[str, Any] | None:
        return lease.holder()

    def take_lease(self, details: dict[str, Any]) -> dict[str, Any] | None:
        return lease.take(self._folder, details)

    def docker_objection(self, needs_gpus: bool) -> str | None:
        return docker.objection(needs_gpus)

    def fuse_objection(self, for_container: bool) -> str | None:
        return fuse.objection(for_container)

    # The node's life.

    def inspect(self) -> dict[str, Any]:
        return shutdown.condition(self._folder)

    def configure(self, settings: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
        workdir = install.configure(self._folder, settings, keys)
        return {"workdir": workdir, "usual_workdir": workdir == f"{self._folder.home}/{install.WORKDIR}"}

    def run_agent(self, version: str) -> None:
        install.run_agent(self._folder, version, self._archive)

    def ensure_container(self, stop: threading.Event, wanted: dict[str, Any]) -> Iterator[tuple[Any, bytes]]:
        yield from ((item, b"") for item in container_setup.ensure(self._folder, wanted, stop))
        container_shell.admit(self._folder, wanted["key"])

    def halt(self, reason: str) -> None:
        shutdown.halt(self._folder, reason)

    def remove(self, reason: str, whole_home: bool = False) -> list[str]:
        return shutdown.remove(self._folder, reason, whole_home=whole_home)

    # Timers.

    def arm(self, setting: dict[str, Any] | None) -> bool:
        return autostop.arm(self._folder, setting)

    def arm_budget(self, setting: dict[str, Any] | None) -> bool:
        return budget.arm(self._folder, setting)

    def expire(self, reason: str, down: bool, script: str) -> None:
        expiry.expire(self._folder, reason, down, script)

    def hold(self, name: str, held: bool) -> None:
        with self._journal_lock, self._journal.editing():  # The timer decides under this lock.
            autostop.hold(self._folder, name, held)

    def logged_in(self) -> bool:
        return logins.someone_is_logged_in(self._folder)

    # Hooks.

    def arm_hooks(self, setting: dict[str, Any] | None) -> None:
        write_or_remove(self._folder.hooks, setting)
        sentinel.start(self._folder)

    def run_hooks(self, stop: threading.Event, event: str) -> Iterator[tuple[Any, bytes]]:
        yield from hooks.run_and_report(self._folder, event)

    # Jobs.

    def submit(self, spec: dict[str, Any]) -> None:
        with self._journal_lock:
            scheduler.submit(self._folder, self._journal, spec)
        self._nudge.set()

    def cancel(self, job_ids: list[int] | None, reason: str) -> None:
        with self._journal_lock:
            scheduler.cancel(self._folder, self._journal, job_ids, reason)
        self._nudge.set()

    def follow(
        self, stop: threading.Event, copied: dict[str, dict[str, int]], last_job: int, once: bool
    ) -> Iterator[tuple[Any, bytes]]:
        yield from Follower(self._folder, copied, last_job).follow(stop, self._nudge, once=once)

    def collected(self, last_job: int) -> None:
        write_json(self._folder.collected, last_job)

    # Outputs.

    def job_outcome(self, job_id: int, adopted: list[str] | None) -> dict[str, Any] | None:
        """Return how a job ended, and its nodes by rank. None while it runs, or once this node has halted."""
        with self._journal_lock:
            self._journal.refresh()
        if job_id in self._journal.open or read_json(self._folder.halted, {}).get("done"):
            return None
        keeping.note_download(self._folder)
        job = self._journal.jobs.get(job_id, {})
        if adopted:
            outputs.adopt(self._folder, job_id, adopted)
        nodes = [0] if adopted else [share["node"] for share in job.get("allotment", ())]
        return {"status": job.get("status"), "nodes": nodes}

    def list_outputs(self, job_id: int) -> dict[str, Any] | None:
        return outputs.listing(self._folder, job_id)

    def outputs_intact(self, job_id: int, listed: dict[str, Any]) -> bool:
        return outputs.is_intact(self._folder, job_id, listed)

    def release_outputs(self, job_id: int) -> None:
        outputs.release(self._folder, job_id)

    def arm_keeping(self, setting: dict[str, Any]) -> None:
        keeping.arm(self._folder, setting)

    def holds(self, kinds: list[str], failed: list[int]) -> bool:
        return keeping.on_node(self._folder, kinds, failed)

    def logs_copied(self, job_id: int, sizes: dict[str, int]) -> None:
        space.note_copied(self._folder, job_id, sizes)

    # Buckets.

    def attach_buckets(
        self, stop: threading.Event, wanted: list[dict[str, Any]], source: dict[str, Any]
    ) -> Iterator[tuple[Any, bytes]]:
        return ((item, b"") for item in buckets.attach(self._folder, wanted, source, stop))

    def detach_buckets(self, stop: threading.Event, targets: list[str]) -> Iterator[tuple[Any, bytes]]:
        return ((item, b"") for item in buckets.detach(self._folder, targets))

    def flush_buckets(self, stop: threading.Event, limit: float | None = None) -> Iterator[tuple[Any, bytes]]:
        return ((item, b"") for item in bucket_flush.wait(bucket_flush.writable(self._folder), last=True, limit=limit))

    def mounted_buckets(self, targets: list[str]) -> list[str]:
        return buckets.mounted(self._folder, targets)

    def renew_bucket(self, target: str, files: dict[str, str]) -> None:
        buckets.renew(self._folder, target, files)

    # Files.

    def plan_sync(self, target: str, entries: list[list[Any]]) -> dict[str, Any]:
        mount = mounts.Mount(self._folder, mounts.place(self._folder, target))
        sent = [transfer.Entry(*entry) for entry in entries]
        paths = [entry.path for entry in sent]
        refuse_to_write_into(self._folder, mount.root, paths, "Your ", "Move it, or list it in a .skyignore.")
        return {"root": mount.root, **mount.plan(sent)}

    def sync(self, root: str, pieces: list[list[Any]], compressed: bool, data: bytes = b"") -> None:
        mounts.Mount(self._folder, root).receive(transfer.Batch(pieces, compressed, data))

    def link_mounts(self) -> None:
        links.make(self._folder)

    def locate(self, path: str) -> dict[str, Any]:
        container = Container.of(self._folder)
        if container:
            return container_files.locate(container, path)
        resolved = mounts.resolve(self._folder, path)
        return {"path": resolved, "exists": os.path.exists(resolved), "is_folder": os.path.isdir(resolved)}

    def put(self, root: str, pieces: list[list[Any]], compressed: bool, data: bytes = b"") -> None:
        container, batch = Container.of(self._folder), transfer.Batch(pieces, compressed, data)
        if container:
            container_files.put(container, root, batch)
        else:
            os.makedirs(os.path.dirname(root), exist_ok=True)
            list(transfer.unpack(root, batch))

    def get(self, stop: threading.Event, root: str) -> Iterator[tuple[Any, bytes]]:
        container = Container.of(self._folder)
        on_machine = contextlib.nullcontext(os.path.realpath(root))
        with container_files.readable(container, root) if container else on_machine as root:
            entries = list(transfer.walk(root))
            total = sum(entry.size for entry in entries)
            for batch in transfer.pack(root, entries):
                if stop.is_set():
                    return
                yield {"pieces": batch.pieces, "compressed": batch.compressed, "total": total}, batch.data
