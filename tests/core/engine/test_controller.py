import asyncio
from functools import partial

from core.engine.controller import KeyedTasks
from skytui.model.errors import DiskFull


async def test_a_key_has_one_task_at_a_time():
    tasks, ran = KeyedTasks[str]("Work on {}"), []

    async def work(name):
        ran.append(f"{name} began")
        await asyncio.sleep(0)
        ran.append(f"{name} ended")

    tasks.start("key", partial(work, "first"))
    tasks.start("key", partial(work, "duplicate"))
    tasks.enqueue("key", partial(work, "second"))
    await tasks.wait("key")
    assert ran == ["first began", "first ended", "second began", "second ended"]
    assert not tasks


async def test_failed_work_is_retried_and_only_a_bug_is_logged_with_a_traceback(caplog):
    tasks, results = KeyedTasks[str]("Work on {}", longest_pause=0.01), [None, False, KeyError(), DiskFull("Full.")]

    async def work():
        if isinstance(result := results.pop(), Exception):
            raise result
        return result

    tasks.start("key", work)
    await tasks.wait("key")
    assert not results
    assert [(each.message, bool(each.exc_info)) for each in caplog.records] == [
        ("Work on key failed: Full.", False),
        ("Work on key failed", True),
    ]


async def test_closing_cancels_running_and_queued_work():
    tasks, began = KeyedTasks[str]("Work on {}"), asyncio.Queue()

    async def work():
        began.put_nowait(None)
        await asyncio.Event().wait()

    tasks.start("key", work)
    tasks.enqueue("key", work)
    await began.get()
    await tasks.close()
    assert not tasks
    assert began.empty()
