import os

import pytest

from skytui.model.errors import InvalidFile
from skytui.model.volume import VolumeSpec
from skytui.volume.dump import volume_yaml
from skytui.volume.load import load_volume, read_answers

CLAIM = """\
name: data
type: k8s-pvc
infra: k8s/arn:aws:eks:cluster/lab
size: 1.5Ti
labels: {team: 7}
config:
  namespace: research
  access_mode: readwritemany
  storage_class_name:
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def read(text, **flags):
        (tmp_path / "v.yaml").write_text(text)
        return load_volume("v.yaml", flags)

    monkeypatch.chdir(tmp_path)
    return read


def test_a_file_is_read_whole_and_flags_win(load):
    config = {"namespace": "research", "access_mode": "ReadWriteMany"}
    place = {"cloud": "kubernetes", "region": "arn:aws:eks:cluster/lab"}
    spec = VolumeSpec(name="data", type="k8s-pvc", size_gb=1536, labels={"team": "7"}, config=config, **place)
    assert load(CLAIM) == (spec, ())
    flagged, notes = load(CLAIM, name="other", use_existing="True", infra=None)
    assert (flagged.name, flagged.use_existing, flagged.size_gb, flagged.region) == ("other", True, None, spec.region)
    assert [str(note) for note in notes] == ["v.yaml:4:1: 'size' has no effect: an existing volume keeps its own."]


@pytest.mark.parametrize(
    "text",
    [
        CLAIM,
        "{name: '007', type: k8s-pvc, size: 100Mi}",
        "{name: a, type: aws-ebs, infra: aws/us-east-1/us-east-1a, size: 100, config: {volume_type: io2, iops: 900}}",
        "{name: a, type: runpod-network-volume, infra: runpod/*/EU-RO-1, use_existing: yes}",
        "{name: a, type: local-folder, use_existing: true, config: {host_path: ~/my data}}",
    ],
)
def test_what_is_written_reads_back_the_same(load, text):
    spec = load(text).spec
    assert load(volume_yaml(spec)) == (spec, ())


def test_all_mistakes_come_at_once_with_their_lines(load):
    with pytest.raises(InvalidFile) as caught:
        load("name: my data\ntype: k8s-pvc\ninfra: aws\nsize: big\nnamespace: a\nconfig:\n  acess_mode: RWX\n")
    found = [(each.line, str(each)) for each in caught.value.problems]
    expected = {1: "volume's name", 3: "cannot be on aws", 4: "not a size", 5: "under 'config'", 7: "'access_mode'?"}
    assert [line for line, _ in found] == list(expected)
    assert all(expected[line] in text for line, text in found)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no volume"),
        ("- a", "must be a map"),
        ("size: 1", "(?s)has no 'name'.*has no 'type'"),
        ("name: a\nrun: echo", "This is a task"),
        ("{name: a, type: local-folder}\n---\nname: b", "3:1: A second volume"),
        ("{name: a, type: k8s-hostpath, config: {host_path: /a}}", "is not supported, since.*pod_config'.$"),
        ("{name: a, type: pvc}", "k8s-pvc"),
        ("{name: a, type: k8s-pvc}", "needs a 'size'"),
        ("{name: a, type: aws-ebs, size: 1}", "needs a region"),
        ("{name: a, type: runpod-network-volume, infra: runpod/RO, size: 10}", "needs a zone"),
        ("{name: a, type: runpod-network-volume, infra: runpod/RO/EU-RO-1, size: 5}", "at least 10 GB"),
        ("{name: a, type: lambda-filesystem, infra: lambda/us-east-1/a}", "has no zone"),
        ("{name: a, type: lambda-filesystem, infra: lambda/us-east-1, config: {a: 1}}", "has no 'config'"),
        ("{name: a, type: local-folder, infra: local/here}", "no regions"),
        ("{name: a, type: local-folder, config: {host_path: /data}}", "go together"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(InvalidFile, match=message):
        load(text)


def test_a_forms_mistakes_belong_to_its_fields():
    with pytest.raises(InvalidFile) as caught:
        read_answers({"type": "k8s-pvc", "labels": "a", "access_mode": "many"})
    assert {each.source for each in caught.value.problems} == {"name", "size", "labels", "access_mode"}
    spec, _ = read_answers({"name": "a", "type": "local-folder", "use_existing": "yes", "host_path": "~/a"})
    assert spec.config == {"host_path": f"{os.environ['HOME']}/a"}
