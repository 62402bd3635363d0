"""What is too large to run is refused when it is read, and what is just under the limit runs."""

import pytest

from core.agent.lifecycle.autostop import idle_reason
from skytui.model.errors import InvalidFile
from skytui.task.load import MAX_TASKS, load_command, load_text
from skytui.task.overrides import Overrides
from skytui.task.variables import MAX_TOTAL_BYTES, MAX_VARIABLE_BYTES


@pytest.mark.parametrize("block", ["envs", "secrets"])
def test_a_value_that_no_program_could_be_started_with_is_refused(block):
    with pytest.raises(InvalidFile, match=r"task:2:3: BIG takes 200,003 bytes.*file_mounts") as refusal:
        load_text(f"{block}:\n  BIG: {'é' * 100_000}\nrun: 'true'", "task")
    assert "éé" not in str(refusal.value)


def test_flags_and_the_total_count_too():
    with pytest.raises(InvalidFile, match="--secret: BIG takes"):
        load_command("true", Overrides(secret=(f"BIG={'x' * 200_000}",)))
    with pytest.raises(InvalidFile, match="bytes in all"):
        load_command("true", Overrides(env=tuple(f"V{number}={'x' * 100_000}" for number in range(10))))


def test_the_largest_variables_and_a_long_script_run(sandbox):
    count = MAX_TOTAL_BYTES // MAX_VARIABLE_BYTES
    envs = "".join(f"  V{number}: {'x' * (MAX_VARIABLE_BYTES - 2)}\n" for number in range(count))
    padding = f"  # {'y' * 100}\n" * 30_000
    script = f"|\n{padding}  printenv V{count - 1} | wc -c\n"
    task = sandbox.write("big.yaml", f"envs:\n{envs}setup: {script}run: {script}")
    assert sandbox.run("launch", "-y", "--infra", "local", task).stdout.split() == [str(MAX_VARIABLE_BYTES - 1)] * 2


def test_a_pipeline_has_a_stated_limit():
    assert len(load_text("---\nrun: x\n" * MAX_TASKS, "task").tasks) == MAX_TASKS
    with pytest.raises(InvalidFile, match=f"at most {MAX_TASKS} tasks"):
        load_text("---\nrun: x\n" * 5000, "task")


def test_the_limit_on_the_price_reaches_every_task_of_a_pipeline():
    loaded = load_text("---\nrun: x\n" * 2, "task", Overrides(max_hourly_cost="2.5"))
    assert ([task.resources[0].max_hourly_cost for task in loaded.tasks], loaded.notes) == ([2.5, 2.5], ())


def test_the_flag_for_a_recovery_strategy_keeps_the_files_restarts():
    text = "resources: {job_recovery: {max_restarts_on_errors: 3}}"
    recovery = load_text(text, "task", Overrides(job_recovery="FAILOVER")).tasks[0].resources[0].job_recovery
    assert (recovery.strategy, recovery.max_restarts_on_errors) == ("FAILOVER", 3)


def test_a_timer_of_seconds_is_reported_in_seconds():
    assert idle_reason(5 / 60, down=False) == "autostop after 5s idle"
    assert idle_reason(30, down=True) == "autodown after 30 idle minutes"
