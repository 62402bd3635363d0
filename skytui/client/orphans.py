"""Removes orphans in parallel."""

import queue
import threading
from collections.abc import Iterator, Sequence

from skytui.client.calls import Client
from skytui.model.infra import CloudResource


def remove_orphans(
    client: Client, resources: Sequence[CloudResource]
) -> Iterator[tuple[CloudResource, Exception | None]]:
    """Yield each resource with its error, if any. Machines go first, since they hold their disks and addresses."""
    outcomes: queue.SimpleQueue[tuple[CloudResource, Exception | None]] = queue.SimpleQueue()

    def attempt(resource: CloudResource) -> None:
        try:
            client.remove_orphan(resource)
            outcomes.put((resource, None))
        except Exception as error:
            outcomes.put((resource, error))

    for machines in (True, False):
        group = [each for each in resources if (each.kind == "machine") is machines]
        for resource in group:
            threading.Thread(target=attempt, args=(resource,), daemon=True).start()
        for _ in group:
            yield outcomes.get()
