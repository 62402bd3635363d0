import asyncio
import contextlib

from core.engine.context import EngineContext
from core.engine.managed.submissions import Submissions
from core.store.records import Store
from skytui.home import Home
from skytui.model.managed import ManagedRequest
from skytui.model.requests import Caller
from skytui.model.task import Task


async def test_secrets_outlast_a_collection_while_a_submission_is_being_added_and_go_once_it_is_unused(tmp_path):
    home, task = Home(tmp_path), Task(run="true", secrets={"TOKEN": "t"})
    caller = Caller(user="ada", home=str(tmp_path), cwd=str(tmp_path), config_overrides=("config-secret-1",))

    async def collect():
        submissions.collect()
        await asyncio.sleep(0)

    with contextlib.closing(Store(home.database)) as store:
        submissions = Submissions(EngineContext(home, store), lambda: ())
        async with submissions.adding(ManagedRequest(tasks=(task,)), caller, {}, {}) as submission:
            await collect()
            assert submissions.as_given(submission, 0) == task
            assert store.mentions("config-secret-1")
        await collect()
        assert not any(home.lasting_secrets.iterdir())
        assert not store.mentions("config-secret-1")
