from tests.support.managed import ended, submit, task_on
from tests.support.processes import alive
from tests.support.waiting import until

SCRIPT = """
case $JOB_STATUS in
  STARTING) env; sleep 600 & echo $! >child ;;
  RUNNING) echo before the wait; sleep 600 ;;
  SUCCEEDED) echo first; yes $HF_TOKEN | head -c 200000000; echo last ;;
esac
"""


def test_a_callback_gets_a_minimal_environment_and_is_bounded_with_its_output_kept(sandbox):
    sandbox.env["FROM_THE_SHELL"] = "private"
    sandbox.configure(jobs={"callback_timeout": 4})
    secrets = {"HF_TOKEN": "hf_hush_hush"}
    task = task_on("local", run="sleep 0.5", event_callback=SCRIPT, envs={"MINE": "1"}, secrets=secrets)
    done = ended(sandbox, submit(sandbox, task))
    log = sandbox.client.managed.callback_log(done.id)
    assert "STARTING: exited with code 0" in log and "\nMINE=1\n" in log and "FROM_THE_SHELL" not in log
    assert "(jobs.callback_timeout)\nbefore the wait\n" in log
    assert "\nfirst\n***\n" in log and log.endswith("last\n") and "hush" not in log and len(log) < 100_000
    child = int((sandbox.project / "child").read_text())
    until(lambda: not alive(child))
