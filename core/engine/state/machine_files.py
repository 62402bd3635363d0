"""Keeps a file in traces/ for each cluster with machines, so that they can be ended if the database is lost."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from core.agent.base.folder import write_file
from core.engine.state.records import Access, Placement
from core.provision.contract import Machine, Order
from core.store.spool import Spool
from skytui.home import Home


class MachineFile(Struct, frozen=True):
    order: Order
    machines: tuple[Machine, ...]
    access: Access | None
    purged: bool = False  # The user has given the cluster up, and its machines could not be reached then.


class MachineFiles:
    def __init__(self, home: Home, spool: Spool, placements: Iterable[Placement]) -> None:
        self._folder = home.traces
        self._spool = spool
        filed = {path.stem for path in self._folder.glob("*.json")}
        recorded = {file.order.name: file for file in map(_file_of, placements) if file}
        for name in recorded.keys() - filed:
            self._write(recorded[name])
        self.lost: dict[str, MachineFile] = {}  # The database lacks these. The key is the order's name.
        for name in filed - recorded.keys():
            with contextlib.suppress(OSError, msgspec.DecodeError):
                self.lost[name] = msgspec.json.decode(self.path(name).read_bytes(), type=MachineFile)

    @property
    def is_whole(self) -> bool:
        """Return whether the database has lost no cluster. Otherwise a backup may need files that look unused."""
        return all(file.purged for file in self.lost.values())

    @property
    def warning(self) -> str:
        names = ", ".join(sorted(file.order.cluster for file in self.lost.values() if not file.purged))
        return names and f"The database has lost clusters that may still be running ({names}): see `skytui orphans`."

    def path(self, name: str) -> Path:
        return self._folder / f"{name}.json"

    def update(self, before: Placement | None, after: Placement | None) -> None:
        old, new = _file_of(before), _file_of(after)
        if old and not (new and new.order.name == old.order.name) and old.order.name not in self.lost:
            self.forget(old.order.name)
        if new and new != old:
            self._write(new)

    def keep_purged(self, placement: Placement) -> None:
        """Keep the file after its cluster has ended, so that `orphans` finds the machines once they answer."""
        if file := _file_of(placement):
            self.lost[file.order.name] = msgspec.structs.replace(file, purged=True)
            self._write(self.lost[file.order.name])

    def forget(self, name: str) -> None:
        self.lost.pop(name, None)
        self._spool.rewrite(self.path(name), lambda: self.path(name).unlink(missing_ok=True))

    def _write(self, file: MachineFile) -> None:
        def write() -> None:
            self._folder.mkdir(exist_ok=True)
            write_file(os.fspath(self.path(file.order.name)), msgspec.json.encode(file))

        self._spool.rewrite(self.path(file.order.name), write)


def _file_of(placement: Placement | None) -> MachineFile | None:
    if placement and placement.order and placement.machines:
        return MachineFile(placement.order, placement.machines, placement.access)
    return None
