import pytest

from skytui.model.errors import BadInput
from skytui.model.resources import Accelerator, Amount, Autostop
from skytui.task.durations import parse_autostop
from tests.support.task_files import refusal, resources, task


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("AWS", ("aws", None, None)),
        ("aws/us-east-1/us-east-1a", ("aws", "us-east-1", "us-east-1a")),
        ("aws/*/us-east-1a", ("aws", None, "us-east-1a")),
        ("*/us-east-1", (None, "us-east-1", None)),
        ("K8s/arn:aws:eks/cluster/Main", ("kubernetes", "arn:aws:eks/cluster/Main", None)),
        ("ssh/Lab", ("ssh", "Lab", None)),
        ("local", ("local", None, None)),
    ],
)
def test_infra(text, expected):
    found = resources(f"infra: '{text}'")
    assert (found.cloud, found.region, found.zone) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "16") for text in ("16", "16G", "16gb", "16Gi", "16 GiB", "16384MB", "016", "16.0")),
        ("32GB+", "32+"),
        ("512MB", "0.5"),
        ("1Ti", "1024"),
        ("4x", "4x"),
    ],
)
def test_memory(text, expected):
    assert str(resources(f"memory: {text}").memory) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("h100", Accelerator(name="h100")),
        ("A100-80GB:8", Accelerator(name="A100-80GB", count=8)),
        ("T4:0.5", Accelerator(name="T4", count=0.5)),
        ("{H100: 8}", Accelerator(name="H100", count=8)),
        ("4090:2", Accelerator(name="4090", count=2)),
        ("80GB", Accelerator(memory_gb=Amount(value=80))),
        ("24GB+:2", Accelerator(memory_gb=Amount(value=24, at_least=True), count=2)),
        ("NVIDIA:80gb:8", Accelerator(memory_gb=Amount(value=80), vendor="nvidia", count=8)),
    ],
)
def test_one_accelerator(text, expected):
    assert resources(f"accelerators: {text}").accelerator == resources(f"gpus: {text}").accelerator == expected


@pytest.mark.parametrize(
    ("text", "names", "ordered"),
    [
        ("accelerators: [L4:1, A100]", "L4:1 A100:1", True),
        ("accelerators: [L4: 2, A100]", "L4:2 A100:1", True),
        ("accelerators: {L4:1, A100}", "L4:1 A100:1", False),
        ("accelerators: !!set {L4, A100}", "L4:1 A100:1", False),
        ("accelerators: {L4: 2, A100: 4}", "L4:2 A100:4", False),
        ("accelerators: T4, ordered: [{gpus: L4}, {cpus: 2}]", "L4:1 T4:1", True),
        ("accelerators: {L4, T4}, any_of: [{infra: aws}, {infra: gcp}]", "L4:1 T4:1 L4:1 T4:1", False),
    ],
)
def test_alternatives(text, names, ordered):
    found = task(f"resources: {{{text}}}")
    assert (" ".join(str(each.accelerator) for each in found.resources), found.ordered) == (names, ordered)


def test_entries_override_the_outer_fields_and_labels_merge():
    first, second, third = task("""
        resources:
          infra: aws/us-east-1/us-east-1a
          use_spot: true
          labels: {a: outer, b: outer}
          any_of:
            - {use_spot: false, labels: {b: inner}}
            - region: us-west-2
            - cloud: gcp
    """).resources
    assert (first.zone, first.use_spot, first.labels) == ("us-east-1a", False, {"a": "outer", "b": "inner"})
    assert (second.cloud, second.region, second.zone, second.use_spot) == ("aws", "us-west-2", None, True)
    assert (third.cloud, third.region, third.zone) == ("gcp", None, None)


def test_ports_merge_into_ranges():
    assert resources("ports: [9001, '22, 8080-8090', 9000, 8085-8091]").ports == ("22", "8080-8091", "9000-9001")


@pytest.mark.parametrize(("text", "expected"), [("ssd:500", "ssd:500"), ("1000+", "nvme:1000+"), ("SSD", "ssd:100+")])
def test_local_disk(text, expected):
    assert resources(f"local_disk: {text}").local_disk == expected


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("true", 0), ("0", 0), ("010", 10), ("30s", 0.5), ("1h30m", 90), ("2 hours", 120), ("1w", 10080)],
)
def test_autostop(text, minutes):
    assert resources(f"autostop: {text}").autostop == parse_autostop(text) == Autostop(idle_minutes=minutes)


def test_autostop_off_and_its_defaults():
    off = resources("autostop: false")
    assert (off.autostop, off.autostop_off, resources("").autostop_off) == (None, True, False)
    assert resources("autostop: {down: yes}").autostop == Autostop(idle_minutes=5, down=True)
    assert [parse_autostop(text) for text in ("off", "", " none ", "-1")] == [None] * 4
    with pytest.raises(BadInput, match="'soon' is not a duration"):
        parse_autostop("soon")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("infra: awz", "Did you mean 'aws'?"),
        ("infra: my-pool", "ssh/POOL"),
        ("infra: aws/a/b/c", "is not cloud/region/zone"),
        ("infra: local/here", "has no regions"),
        ("infra: ssh/lab/gpu1", "has no zones"),
        ("cloud: aws/us-east-1", "Give it as infra"),
        ("infra: aws, region: us-east-1", "'region' cannot go with 'infra'"),
        ("infra: aws, accelerators: tpu-v4-8", "no TPUs on aws"),
        ("accelerators: H100:8+", "exact number"),
        ("accelerators: H100:0", "above 0"),
        ("accelerators: H100:1.5", "whole number, or a fraction"),
        ("accelerators: 'L4, A100'", "A file may list several"),
        ("accelerators: L4, gpus: L4", "Keep one"),
        ("cpus: 0", "above 0"),
        ("cpus: .inf", "is not a number of CPUs"),
        ("memory: 16 gigs", "is not an amount of memory"),
        (f"memory: 1{' ' * 9000}?", "is not an amount of memory"),
        ("memory: 1e999", "too large"),
        ("disk_size: 1500MB", "not a whole number of GB"),
        ("disk_tier: hihg", "Did you mean 'high'?"),
        ("use_spot: maybe", "neither true nor false"),
        ("max_hourly_cost: 0", "above 0"),
        ("ports: 70000", "1 to 65535"),
        ("ports: 8080:80", "is not a port"),
        ("priority: 1001", "at most 1000"),
        ("autostop: -5", "is not a duration"),
        ("autostop: {wait_for: job}", "Did you mean 'jobs'?"),
        ("job_recovery: {recover_on_exit_codes: [256]}", "at most 255"),
        ("any_of: {cpus: 2}", "must be a list"),
        ("any_of: [{any_of: []}]", "do not nest"),
        ("any_of: [{}], ordered: [{}]", "cannot go with 'any_of'"),
        ("accelerators: {L4, T4}, ordered: [{}]", "several accelerators"),
        ("accelerators: [L4, T4], any_of: [{}]", "as a set"),
        (f"any_of: [{'{}, ' * 1001}]", "more than 1000 alternatives"),
    ],
    ids=lambda value: value[:40],
)
def test_mistakes(text, expected):
    assert expected in refusal(f"resources: {{{text}}}")
