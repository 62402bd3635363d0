"""A machine outlasts its timer while its cache has the only copy of a write."""

from skytui.model.resources import Autostop
from skytui.model.task import Bucket
from tests.support.outputs import halted, launch
from tests.support.waiting import until

UNTIL_TOLD = "until [ -e /tmp/go ]; do sleep 0.1; done"


def test_a_write_that_has_not_reached_its_bucket_outlasts_an_autodown_and_a_down(sky, store):
    box, hosts, name = sky.box, sky.hosts, store.bucket()
    hosts.pool(box, 1)
    box.configure(buckets={"flush_timeout": 1})
    mount = {"buckets": {"~/b": Bucket(source=f"s3://{name}")}}
    launch(box, "c", "ssh/lab", f"{UNTIL_TOLD}; echo -n only >~/b/m", (), down=True, task=mount)
    box.client.stop_engine()
    store.refuses_uploads = True
    hosts.root(1, "touch /tmp/go")
    until(lambda: halted(hosts.path(1, "/home/ubuntu")))
    until(lambda: "stopped instead, as" in box.cluster("c").reason)
    assert f"1 file did not reach s3://{name}" in box.run("status").stderr
    assert "was not torn down" in box.run("down", "-y", "c", expect=1).stderr
    store.refuses_uploads = False
    box.run("down", "-y", "c")
    assert store.contents(name) == {"m": "only"}


def test_a_down_uploads_what_a_machine_had_left_when_it_stopped_itself_unseen(sky, store):
    box, aws, name = sky.box, sky.open("aws"), store.bucket()
    store.keys.add(aws.key)
    box.configure(buckets={"flush_timeout": 1}, provision={"settle_time": 30})
    box.launch("c", "aws", buckets={"~/b": Bucket(source=f"s3://{name}")}, run=f"{UNTIL_TOLD}; echo -n only >~/b/m")
    box.finish(box.client.set_autostop("c", Autostop(idle_minutes=0)))
    (vm,) = aws.machines().values()
    box.client.stop_engine()
    store.refuses_uploads = True
    vm.root("touch /tmp/go")
    until(lambda: not vm.is_on)
    until(lambda: box.cluster("c").status == "STOPPED")
    store.refuses_uploads = False
    box.run("down", "-y", "c")
    assert (store.contents(name), aws.machines()) == ({"m": "only"}, {})
