import msgspec

from core.engine.operations.retrying import may_retry
from core.engine.operations.run import Run
from core.engine.state.records import Arguments
from skytui.model.errors import NoCapacity
from skytui.model.operation import Operation


def test_only_time_in_which_it_could_try_uses_up_its_patience():
    arguments = msgspec.convert({"caller": {"user": "u", "home": "/", "cwd": "/"}, "retry_timeout": 600}, Arguments)
    operation = Operation(id="o", kind="launch", cluster_id="c", cluster="c", owner="u", steps=(), created_at=1000)
    run = Run(None, None, operation, arguments, None)
    run.began -= 500
    assert may_retry(run, NoCapacity("None left."))
    run.began -= 100
    assert not may_retry(run, NoCapacity("None left."))
