"""Downloads and outputs wait in the remote engine's outbox until they are fetched.

Where each belongs is recorded on this machine, so that the other one never chooses where files are written.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from secrets import token_hex

import msgspec
from msgspec import Struct

from skytui.client.remote.calls import Calls
from skytui.client.remote.receiving import Receiver
from skytui.client.resuming import repeating, resuming
from skytui.files.replacing import replace_file
from skytui.home import Home
from skytui.model.errors import BadInput
from skytui.model.remote import Piece


class Delivery(Struct, frozen=True, kw_only=True):
    token: str
    target: str  # Absolute, on this machine.
    named: tuple[str, ...] = ()  # The sources that a `cp` puts into it.
    operation_id: str = ""  # The `cp` that fills it,
    job_ids: tuple[int, ...] = ()  # or the managed jobs, each with a folder in it.


class Deliveries:
    def __init__(self, calls: Calls, home: Home) -> None:
        self._calls = calls
        self._home = home
        self._records = home.root / "deliveries" / calls.link.key

    def prepare(self, target: str) -> tuple[Delivery, str]:
        """With the path that stands for the target on the remote machine."""
        self._calls.link.connect().close()
        delivery = Delivery(token=token_hex(16), target=target)
        return delivery, f"{self._calls.link.engine_home}/outbox/{delivery.token}{target}"

    def expect(self, delivery: Delivery) -> None:
        self._home.create()
        self._records.mkdir(parents=True, exist_ok=True)
        replace_file(self._record(delivery), msgspec.json.encode(delivery))

    def expected(self) -> Iterator[Delivery]:
        for path in sorted(self._records.glob("*.json")):
            with contextlib.suppress(FileNotFoundError):
                yield msgspec.json.decode(path.read_bytes(), type=Delivery)

    def fetch(self, wanted: Callable[[Delivery], bool] = lambda delivery: True) -> list[str]:
        """All that is ready. Returns the targets that something arrived in."""
        return [each.target for each in self.expected() if wanted(each) and self._fetch_once(each)]

    def _fetch_once(self, delivery: Delivery) -> bool:
        """The app and a command may both come for it."""
        try:
            record = self._record(delivery).open("r+b")
        except FileNotFoundError:
            return False
        with record:
            fcntl.flock(record, fcntl.LOCK_EX)
            return self._fetch(delivery)

    def _fetch(self, delivery: Delivery) -> bool:
        calls, work = self._calls, {"operation_id": delivery.operation_id, "job_ids": delivery.job_ids}
        unfinished = repeating(lambda: calls.call("unfinished", list[str], **work))
        if delivery.operation_id and unfinished:
            return False
        place = {"token": delivery.token, "target": delivery.target, "leave": unfinished}
        try:
            with Receiver(delivery.target, delivery.named) as receiver:
                for pieces in resuming(
                    lambda: calls.open("read_outbox", list[Piece], skip=receiver.whole, offset=receiver.offset, **place)
                ):
                    for piece in pieces:
                        receiver.write(piece)
        except OSError as error:
            raise BadInput(
                f"Cannot write {os.fsdecode(error.filename or delivery.target)}: {error.strerror}.",
                fix=f"The files wait on {calls.link.host}: mend that, and run `skytui engine fetch`.",
            ) from error
        repeating(lambda: calls.call("empty_outbox", type(None), **place))
        if not unfinished:
            self._record(delivery).unlink(missing_ok=True)
        return receiver.whole > 0

    def _record(self, delivery: Delivery) -> Path:
        return self._records / f"{delivery.token}.json"
