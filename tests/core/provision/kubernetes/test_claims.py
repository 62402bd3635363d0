import pytest

from core.provision.contract import Attachment
from skytui.model.errors import BadRequest
from skytui.model.task import VolumeMount
from skytui.model.volume import Volume, VolumeStatus
from tests.support.kube import CONTEXT
from tests.support.waiting import eventually


def volume(name, **fields):
    return Volume(id=f"{name}-1234", name=name, type="k8s-pvc", cloud="kubernetes", **{"size_gb": 1.5} | fields)


async def test_claims_are_made_found_shared_and_deleted_only_if_ours(user, namespace):
    provider, wanted = user.provider(), volume("new", config={"access_mode": "ReadWriteMany"}, labels={"a": "b"})
    made = await provider.create_volume(wanted, None)
    assert (made.region, made.size_gb, made.shared, made.config["namespace"]) == (CONTEXT, 1.5, True, namespace.name)
    assert await provider.create_volume(wanted, None) == made
    with pytest.raises(BadRequest, match=r"no storage class 'fast'. It has standard"):
        await provider.create_volume(volume("odd", config={"storage_class_name": "fast"}), None)

    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
    namespace.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "theirs"}, "spec": spec})
    theirs = await provider.create_volume(volume("theirs", use_existing=True, size_gb=None), None)
    assert (theirs.provider_id, theirs.size_gb, theirs.shared) == ("theirs", 2, False)
    with pytest.raises(BadRequest, match=r"has no claim 'thiers'. It has new-1234, theirs"):
        await provider.create_volume(volume("thiers", use_existing=True), None)

    launch = await user.launch(
        volumes=(
            Attachment(path="/whole", mount=VolumeMount(name="new"), volume=made),
            Attachment(path="/part", mount=VolumeMount(name="new", sub_path="a/b", mode="ro"), volume=made),
            Attachment(path="/theirs", mount=VolumeMount(name="theirs"), volume=theirs),
        )
    )
    assert await launch.run("echo seen >/whole/a/b/file; ! touch /part/file && cat /part/file") == "seen\n"
    assert (await provider.refresh_volume(theirs)).status is VolumeStatus.IN_USE
    await launch.terminate()
    assert (await provider.refresh_volume(made)).status is VolumeStatus.READY

    for each in (made, made, theirs):
        await provider.delete_volume(each)
    await eventually(lambda: list(namespace.get("pvc")) == ["theirs"])
    assert (await provider.refresh_volume(made)).status is VolumeStatus.NOT_READY
