import asyncio
import inspect
from typing import get_args

import pytest

from core.engine import engine
from core.engine.rpc.server import Server
from skytui.client.remote.calls import FileRequest
from skytui.client.remote.engine import NEED_NO_FILES
from skytui.model.task import Task


class First:
    def jobs(self, caller):
        return []


class Second(First):
    pass


def test_two_handlers_cannot_have_a_call_of_the_same_name():
    with pytest.raises(TypeError, match=r"First\.jobs"):
        Server([First(), Second()], asyncio.Event().wait, foreground=False)


def test_each_call_that_names_files_takes_a_remote_clients_uploads():
    """Otherwise the engine would read the laptop's paths on its own machine."""
    handlers = [each for each in vars(engine).values() if inspect.isclass(each) and each.__module__.startswith("core.")]
    naming_files = {
        name: parameters
        for handler in handlers
        if handler.__name__.endswith(("Calls", "Queries", "Streams"))
        for name, method in vars(handler).items()
        if not name.startswith("_") and (parameters := inspect.signature(method).parameters)
        if any(each.annotation in (Task, *get_args(FileRequest)) for each in parameters.values())
    }
    without = {name for name, parameters in naming_files.items() if not {"request", "snapshots"} <= parameters.keys()}
    assert without == {*NEED_NO_FILES, "upload_size"}  # A remote client measures its files by itself.
    assert "launch" in naming_files
