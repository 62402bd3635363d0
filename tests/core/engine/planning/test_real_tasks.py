"""Plans other people's task files on the real price lists, as if every cloud were enabled. `-s` prints the tally.

There is no Kubernetes cluster and no SSH pool, so a file that needs one is among the rest.
"""

import contextlib
import json
import re
from collections import Counter

from core.engine.context import EngineContext
from core.engine.planning import planner
from core.provision.object_stores.locations import KINDS
from core.store.records import Store
from skytui.home import Home
from skytui.model.errors import BadInput
from skytui.model.requests import Caller, LaunchRequest
from tests.skytui.task.test_real_files import load_filled

AT_LEAST = 78


async def test_most_real_tasks_can_be_planned_and_the_rest_say_why(shared_data, tmp_path, monkeypatch):
    async def enabled(*_, **__):
        return "account"

    folder, home = shared_data / "tasks", Home()
    rows = [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]
    files = [row["file"] for row in rows if "Storage" not in str(row["error"])]
    variables = {"SKYTUI_CATALOG_URL": str(shared_data / "catalog")}
    caller = Caller(user="me", home=str(tmp_path), cwd=str(tmp_path), variables=variables)
    refused = {}
    home.create()
    home.config.write_text(json.dumps({"buckets": {"send_credentials": list(KINDS)}}))  # So that no store is asked.
    with contextlib.closing(Store(home.database)) as store:
        engine = EngineContext(home, store)
        monkeypatch.setattr(engine.accounts, "check", enabled)
        for file in files:
            for task in load_filled(folder / file).tasks:
                refused |= await _refusal(engine, file, LaunchRequest(task=task), caller)
    print(f"\n{len(files) - len(refused)} of {len(files)} files can be planned. The rest:")
    for reasons, count in Counter(refused.values()).most_common():
        print(f"{count:3} {reasons}  ({next(file for file in refused if refused[file] == reasons)})")
    assert all(refused.values())
    assert len(files) - len(refused) >= AT_LEAST


async def _refusal(engine, file, request, caller):
    try:
        plan = await planner.preview(engine, request, caller)
    except BadInput as error:  # Such as a volume that has yet to be made.
        return {file: error.message}
    telling = [each for each in plan.ruled_out if each.infra != "local" and "not set up" not in each.reason]
    # Without regions, paths and advice, so that files with one cause are counted together.
    reasons = dict.fromkeys(
        f"{each.infra.partition('/')[0]}: {re.split(r';| (?:at|in) [/~]', each.reason)[0]}" for each in telling
    )
    return {} if plan.offers else {file: " | ".join(reasons)}
