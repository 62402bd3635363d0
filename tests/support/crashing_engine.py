"""An engine that kills itself just before or after it asks an agent for one thing."""

import os
import signal
from functools import partial

from core.remote.channel import Channel


def start(sandbox, moment):
    """`moment` is like "after submit"."""
    assert sandbox.fork_engine(partial(_doom, *moment.split()))


def _doom(when, fatal_method):
    real_call = Channel.call

    def die_if(moment, method):
        if (moment, method) == (when, fatal_method):
            os.kill(os.getpid(), signal.SIGKILL)

    async def call(self, node, method, /, **arguments):
        die_if("before", method.__name__)
        result = await real_call(self, node, method, **arguments)
        die_if("after", method.__name__)
        return result

    Channel.call = call
