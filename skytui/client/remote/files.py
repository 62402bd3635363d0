"""The calls that name files on this machine: those travel to the remote engine first, or come back afterwards."""

import os
import posixpath
import re
from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from skytui.client.remote.calls import Calls, RemoteStream
from skytui.client.remote.deliveries import Deliveries, Delivery
from skytui.client.remote.sending import send_tree
from skytui.files import uploads
from skytui.home import Home
from skytui.model.job import Snapshot
from skytui.model.managed import ManagedRequest, Submitted
from skytui.model.operation import Operation
from skytui.model.requests import CopyRequest, LaunchRequest
from skytui.model.task import Task

Request = TypeVar("Request", LaunchRequest, ManagedRequest)


class Files:
    def __init__(self, calls: Calls, home: Home) -> None:
        self._calls = calls
        self._home = home
        self._deliveries = Deliveries(calls, home)

    def send(self, tasks: Sequence[Task], *, mounts: bool = True) -> tuple[tuple[Task, ...], dict[str, Snapshot]]:
        """Return the tasks with absolute paths, and the snapshots of those that the engine now has."""
        anchored = tuple(uploads.anchored(task, self._calls.caller()) for task in tasks)
        for task in anchored:
            uploads.check_exist(task, mounts=mounts)
        sources = {source for task in anchored for source in uploads.sources(task, mounts=mounts)}
        return anchored, {source: send_tree(self._calls, self._home, source) for source in sorted(sources)}

    def submit(self, method: str, request: LaunchRequest, **others: Any) -> RemoteStream[Operation]:
        """Send a launch or an exec."""
        (task,), snapshots = self.send([request.task], mounts=method != "exec")
        request, delivery = self._with_delivery(replace(request, task=task), re.escape(f"{request.cluster}-"))
        stream = self._calls.open(method, Operation, request=request, snapshots=snapshots, **others)
        if delivery:
            stream.on_result = lambda operation: self._deliveries.expect(replace(delivery, operation_id=operation.id))
        return stream

    def launch_managed(self, request: ManagedRequest, **others: Any) -> RemoteStream[Submitted]:
        tasks, snapshots = self.send(request.tasks, mounts=not request.pool)
        request, delivery = self._with_delivery(replace(request, tasks=tasks), r"\d")
        stream = self._calls.open("launch_managed", Submitted, request=request, snapshots=snapshots, **others)
        if delivery:
            stream.on_result = lambda submitted: self._deliveries.expect(replace(delivery, job_ids=submitted.ids))
        return stream

    def copy(self, request: CopyRequest, **others: Any) -> RemoteStream[Operation]:
        if request.upload:
            sent = {each: send_tree(self._calls, self._home, self._local(each), whole=True) for each in request.sources}
            return self._calls.open("copy", Operation, request=request, snapshots=sent, **others)
        target = self._local(request.target)
        into_folder = request.target.endswith("/") or os.path.isdir(target)
        named = tuple(posixpath.basename(each.rstrip("/")) for each in request.sources) if into_folder else ()
        delivery, there = self._deliveries.prepare(target, is_copy=True, named=named)
        request = replace(request, target=there + "/" * into_folder)
        stream = self._calls.open("copy", Operation, request=request, **others)
        stream.on_result = lambda operation: self._deliveries.expect(replace(delivery, operation_id=operation.id))
        return stream

    def _with_delivery(self, request: Request, folder_names: str) -> tuple[Request, Delivery | None]:
        """Send its outputs to the outbox. `folder_names` matches the start of the names that its folders may get."""
        if not request.outputs:
            return request, None
        default = self._home.outputs / re.sub(r"[^\w.@-]", "-", self._calls.link.host)  # Each engine counts from 1.
        target = self._local(request.output_dir or str(default))
        names = os.listdir(target) if os.path.isdir(target) else ()
        taken = tuple(name for name in names if re.match(folder_names, name) and name.isprintable())
        delivery, there = self._deliveries.prepare(target)
        return replace(request, output_dir=there, output_taken=taken), delivery

    def _local(self, path: str) -> str:
        return uploads.local_path(path, self._calls.caller())
