import time

from core.engine.operations.retrying import may_retry
from core.engine.operations.run import Run
from core.engine.state.records import Arguments
from skytui.model.errors import NoCapacity
from skytui.model.operation import Operation
from skytui.model.requests import Caller


def test_only_time_in_which_it_could_try_counts_towards_the_retry_timeout(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    arguments = Arguments(caller=Caller(user="u", home="/", cwd="/"), retry_timeout=600)
    operation = Operation(id="o", kind="launch", cluster_id="c", cluster="c", owner="u", steps=(), created_at=1000)
    run = Run(None, None, operation, arguments, None)
    monkeypatch.setattr(time, "monotonic", lambda: 599)  # By the wall clock, it began decades ago.
    assert may_retry(run, NoCapacity("None left."))
    monkeypatch.setattr(time, "monotonic", lambda: 600)
    assert not may_retry(run, NoCapacity("None left."))
