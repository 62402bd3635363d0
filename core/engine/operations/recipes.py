"""What each kind of operation does, and in which steps."""

import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from core.engine.operations import copying, jobs, launch, outputs, teardown
from core.engine.operations.run import Run
from core.engine.operations.steps import timers
from core.store.spool import is_disk_full
from skytui.model.errors import DiskFull, EngineError, Failure, SkytuiError
from skytui.model.operation import Kind

log = logging.getLogger(__name__)


class Recipe(NamedTuple):
    work: Callable[[Run], Awaitable[None]]
    steps: tuple[str, ...]
    in_order: bool = True


RECIPES: dict[Kind, Recipe] = {
    "launch": Recipe(launch.launch, ("plan", "create", "ssh", "agent", "check", "timers", "sync", "submit")),
    "exec": Recipe(launch.execute, ("plan", "sync", "submit")),
    "start": Recipe(launch.start, ("create", "ssh", "agent", "check", "timers")),
    "stop": Recipe(teardown.stop, ("collect", "stop")),
    "down": Recipe(teardown.down, ("collect", "terminate")),
    "autostop": Recipe(timers.set_autostop, ("timers",)),
    "cancel": Recipe(jobs.cancel, ("cancel",), in_order=False),
    "cp": Recipe(copying.copy, ("copy",), in_order=False),
    "download": Recipe(outputs.download, ("download",), in_order=False),
}


async def attempt(run: Run, kind: Kind) -> Failure | None:
    try:
        await RECIPES[kind].work(run)
    except SkytuiError as error:
        return error.to_failure()
    except Exception as error:
        if is_disk_full(error):
            return DiskFull.at(run.engine.home.root).to_failure()
        log.error("Operation %s failed:\n%s", run.operation.id, run.hide(traceback.format_exc()))
        return EngineError.unexpected(error, str(run.engine.home.engine_log)).to_failure()
    return None
