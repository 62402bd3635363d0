import asyncio

import pytest

from core.engine.rpc.server import Server


class First:
    def jobs(self, caller):
        return []


class Second(First):
    pass


def test_two_handlers_cannot_have_a_call_of_the_same_name():
    with pytest.raises(TypeError, match=r"First\.jobs"):
        Server([First(), Second()], asyncio.Event().wait, foreground=False)
