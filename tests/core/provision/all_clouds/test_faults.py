"""Refusals, lost replies, broken listings and failed teardowns leak no machine and lose no record."""

import threading

import pytest

from skytui.model.errors import BadCredentials, NoCapacity, Offline, ProviderError, SkytuiError
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Resources
from skytui.model.task import Task
from tests.fakes.cloud import Fault
from tests.support.clouds import banners, becomes, launch_log
from tests.support.waiting import until


def test_launches_that_are_refused_leave_nothing(sampled_cloud):
    bed, box = sampled_cloud, sampled_cloud.box
    bed.faults = {Fault.EXPIRED}
    with pytest.raises(BadCredentials) as expired:
        box.launch("expired", bed.cloud)
    assert expired.value.fix
    bed.faults = set()
    with bed.offline(), pytest.raises(Offline) as offline:
        box.launch("offline", bed.cloud)
    assert offline.value.fix
    for name, fault, error in (("full", Fault.SOLD_OUT, NoCapacity), ("odd", Fault.UNKNOWN_ERROR, ProviderError)):
        bed.faults = {fault}
        with pytest.raises(error):
            box.launch(name, bed.cloud)
        log = launch_log(box, name)
        assert all(f"✗ {bed.cloud}/{region}" in log for region in bed.regions), log
    assert not box.client.clusters()
    assert not bed.machines()
    until(lambda: not bed.leftovers())


def test_an_unanswered_create_is_used_and_bad_listings_and_teardowns_forget_nothing(sampled_cloud):
    bed, box = sampled_cloud, sampled_cloud.box
    bed.faults = {Fault.CREATE_UNANSWERED}
    box.launch("a", bed.cloud)
    assert not bed.faults
    machines = bed.machines()
    assert len(machines) == 1

    for fault in (Fault.LISTING_404, Fault.LISTING_HTML, Fault.LISTING_PARTIAL, Fault.EXPIRED):
        bed.faults = {fault}
        assert becomes(box, "a", "UNREACHABLE").reason, fault
        assert bool(banners(box)) == (fault is Fault.EXPIRED)
        bed.faults = set()
        becomes(box, "a", "UP")
    with bed.offline():
        becomes(box, "a", "UNREACHABLE")
        assert until(lambda: banners(box))
    becomes(box, "a", "UP")
    assert not banners(box)

    switch_back = bed.switch_account()
    becomes(box, "a", "UNREACHABLE", "account")
    with pytest.raises(BadCredentials):
        box.finish(box.client.down("a"))
    bed.faults = {Fault.TEARDOWN_FAILS}
    switch_back()
    with pytest.raises(SkytuiError):
        box.finish(box.client.down("a"))
    assert box.cluster("a").status == "TERMINATING"
    assert bed.machines().keys() == machines.keys()
    bed.faults = set()
    becomes(box, "a", "TERMINATED")
    assert not bed.machines()
    assert not bed.leftovers()


def test_down_during_a_launch_and_after_a_deletion_elsewhere(sampled_cloud):
    bed, box = sampled_cloud, sampled_cloud.box
    asked, go_on = threading.Event(), threading.Event()

    def hold_the_create(moment, name):
        if (moment, name) == ("before", bed.create_call):
            asked.set()
            go_on.wait(60)

    bed.on_call = hold_the_create
    box.client.launch(LaunchRequest(task=Task(resources=(Resources(cloud=bed.cloud),)), cluster="early"))
    assert asked.wait(60)
    down = box.client.down("early")
    go_on.set()
    box.finish(down)
    until(lambda: not bed.machines() and not bed.leftovers())

    box.launch("gone", bed.cloud)
    box.client.stop_engine()
    bed.delete_outside(*bed.machines())
    box.run("down", "-y", "gone", expect=None)  # The new engine may have noticed first.
    becomes(box, "gone", "TERMINATED")
    assert not bed.leftovers()
