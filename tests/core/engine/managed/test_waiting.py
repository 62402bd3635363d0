"""A managed job that waits for a free host says so, and for how long."""

import re

from tests.support.app_pilot import open_app
from tests.support.managed import ended, job, submit, task_on
from tests.support.waiting import until


async def test_a_job_that_waits_for_a_host_says_who_has_it_and_its_clock_runs_on(lab, hosts):
    hosts.pool(lab, 1)
    lab.launch("hog", "ssh/lab")
    job_id = submit(lab, task_on("ssh/lab", run="true"))
    first = until(lambda: (found := job(lab, job_id)).awaits and found)
    until(lambda: job(lab, job_id).reason != first.reason)  # A second try has failed.
    listed = lab.run("jobs", "queue", env={"COLUMNS": "400"}).stdout
    assert int(re.search(r"waiting (\d+)s for a free machine: ssh/lab: .* leased to cluster hog", listed)[1]) >= 2
    with lab.spawn("jobs", "logs", job_id, text=True) as following:
        assert any(re.search("waiting for a free machine, .* of .*cluster hog", line) for line in following.stderr)
        following.kill()

    async with open_app(lab.client) as user:
        await user.until(lambda: re.search(r"◐ waiting \d+[sm]", user.text))
        await user.press("2")
        await user.sees("Waiting for a free machine: ssh/lab")
    lab.finish(lab.client.down("hog"))
    done = ended(lab, job_id)
    assert (done.status, done.awaits, done.reason) == ("SUCCEEDED", "", "")
