import pytest

from skytui import display
from skytui.model.cluster import Cluster, Node, Timer
from skytui.model.offer import Gpu, Offer, Shape
from skytui.model.resources import Autostop
from skytui.model.states import ClusterStatus


def cluster(**fields):
    return Cluster(id="1", name="a", owner="me", status=ClusterStatus.UP, created_at=0, status_at=0, **fields)


def shape(name, count):
    return Shape(cpus=8, memory_gb=32, gpus=tuple(Gpu(index=index, name=name) for index in range(count)))


@pytest.mark.parametrize(
    ("show", "cases"),
    [
        (display.duration, {-1: "0.0s", 0.42: "0.4s", 9.97: "10s", 59.7: "1m00s", 9000: "2h30m", 273600: "3d04h"}),
        (display.age, {-3: "0s", 41.9: "41s", 779: "12m", 7300: "2h", 100000: "27h", 300000: "3d"}),
        (display.size, {0: "0 B", 1000: "1.0 KB", 1536: "1.5 KB", 80 * 2**30: "80 GB", 2**20 - 1: "1.0 MB"}),
        (display.money, {0: "$0.00", 0.001: "<$0.01", 41.924: "$41.92", 999.999: "$1,000"}),
        (display.minutes, {0: "0m", 0.5: "30s", 90: "90m", 120: "2h", 1440: "1d"}),
    ],
)
def test_figures(show, cases):
    assert {value: show(value) for value in cases} == cases


def test_resources():
    offer = Offer(cloud="aws", shape=shape("A100", 8), spot=True)
    assert display.resources(cluster(num_nodes=2, offer=offer)) == "2× A100:8 spot"
    shapes = [shape("A100", 8), shape("L4", 1), shape("A100", 8)]
    nodes = tuple(Node(id="n", rank=0, address="", internal_address="", shape=each) for each in shapes)
    assert display.resources(cluster(num_nodes=3, nodes=nodes)) == "2× A100:8 + L4:1"
    assert display.resources(cluster(num_nodes=2)) == "2 nodes"


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({}, ""),
        ({"autostop": Autostop(idle_minutes=30)}, "after 30m"),
        ({"autostop": Autostop(idle_minutes=0, down=True)}, "down when idle"),
        ({"autostop": Autostop(), "timer": Timer(held_by="job")}, "held by job"),
        ({"autostop": Autostop(down=True), "timer": Timer(held_by="ssh")}, "down, held by SSH"),
        ({"autostop": Autostop(), "timer": Timer(fires_at=1750)}, "in 12m"),
        ({"autostop": Autostop(), "timer": Timer(fires_at=990), "autostop_enforcer": "engine"}, "now (engine)"),
    ],
)
def test_autostop(fields, text):
    assert display.autostop(cluster(**fields), now=1000) == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("local", "local"),
        ("aws/us-east-1/us-east-1a", "aws/us-east-1a"),
        ("runpod/US/EU-RO-1", "runpod/US/EU-RO-1"),
        ("kubernetes/arn:aws:eks:us-east-1:123456789012:cluster/prod", "k8s/…3456789012:cluster/prod"),
    ],
)
def test_infra(name, text):
    assert display.infra(name) == text


def test_a_rate_is_never_shown_as_nothing():
    assert [display.rate(usd) for usd in (0, 0.0002, 0.028, 0.0999, 39.8)] == [
        "0.00",
        "0.001",
        "0.028",
        "0.10",
        "39.80",
    ]


def test_a_job_on_several_nodes_names_them_even_if_it_asks_for_nothing_else():
    shown = [display.per_node(count, each) for count, each in ((1, "T4:1"), (2, "T4:1"), (2, ""), (1, ""))]
    assert shown == ["T4:1", "2× T4:1", "2 nodes", ""]
