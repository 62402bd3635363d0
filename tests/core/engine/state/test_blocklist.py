import pytest

from core.engine.state.blocklist import FailoverState, OfferBlocklist
from core.provision.base.errors import PlacementRefused
from skytui.model.errors import BadRequest, NoCapacity, NoQuota, ProviderError, Scope
from skytui.model.offer import Offer


def offer(place="aws/east/a", instance_type="p5.48xlarge", spot=False):
    cloud, region, zone = place.split("/")
    return Offer(cloud=cloud, region=region, zone=zone, instance_type=instance_type, spot=spot)


OTHERS = {
    "spot": offer(spot=True),
    "size": offer(instance_type="p4d.24xlarge"),
    "family": offer(instance_type="g5.xlarge"),
    "zone": offer("aws/east/b"),
    "region": offer("aws/west/a"),
    "cloud": offer("gcp/east/a"),
}


@pytest.mark.parametrize(
    ("scope", "left"),
    [
        (Scope.OFFER, "spot size family zone region cloud"),
        (Scope.FAMILY, "spot family region cloud"),
        (Scope.ZONE, "zone region cloud"),
        (Scope.REGION, "region cloud"),
        (Scope.PROVIDER, "cloud"),
    ],
)
def test_an_error_rules_out_its_whole_scope(scope, left):
    attempts = FailoverState()
    attempts.add(offer(), NoQuota("", scope=scope), rented=True)
    assert not attempts.allow(offer())
    assert [name for name, other in OTHERS.items() if attempts.allow(other)] == left.split()


@pytest.mark.parametrize(("error", "tries"), [(NoCapacity(""), 40), (ProviderError(""), 6)])
def test_a_fault_that_recurs_is_not_tried_on_every_offer(error, tries):
    attempts = FailoverState()
    for each in (offer(f"aws/r{region}/a", f"m{size}.large") for region in range(4) for size in range(10)):
        if attempts.allow(each):
            attempts.add(each, error, rented=True)
    assert attempts.count == tries


def test_regions_that_are_closed_to_the_user_do_not_rule_out_the_cloud():
    attempts = FailoverState()
    for region in range(20):
        attempts.add(offer(f"gcp/r{region}/a"), BadRequest("No subnet.", scope=Scope.REGION), rented=True)
    assert attempts.allow(offer("gcp/open/a"))


def test_only_stock_and_quota_are_remembered_and_only_for_as_many_nodes_and_for_a_while():
    blocklist = OfferBlocklist()
    blocklist.remember(offer(), 4, NoCapacity(""), 600)
    blocklist.remember(OTHERS["zone"], 1, BadRequest(""), 600)
    blocklist.remember(OTHERS["region"], 1, NoCapacity(""), 0)
    assert blocklist.known(offer(), 8).startswith("no capacity")
    assert not any(blocklist.known(each, 1) for each in (offer(), *OTHERS.values()))
    blocklist.forget(offer())
    assert not blocklist.known(offer(), 8)


@pytest.mark.parametrize(
    ("last", "kind"),
    [(PlacementRefused("a rule"), BadRequest), (PlacementRefused("none"), NoCapacity), (NoCapacity(""), NoCapacity)],
)
def test_an_unexplained_refusal_is_a_bad_request_only_if_every_offer_gave_it(last, kind):
    attempts, offers = FailoverState(), [offer(instance_type=f"m{size}.large") for size in range(9)]
    for each, error in zip(offers, [*[PlacementRefused("a rule")] * 8, last], strict=True):
        assert attempts.allow(each)
        attempts.add(each, error, rented=True)
    assert isinstance(attempts.failure(), kind)
