"""Tests what is refused before anything is rented, and how nodes would reach a bucket."""

import contextlib

import pytest

from core.engine.buckets import grants
from core.engine.buckets.planning import BucketAccess
from core.engine.context import EngineContext
from core.engine.planning import feature_support
from core.provision.contract import Traits
from core.provision.object_stores.locations import Location
from core.store.records import Store
from skytui.model.cloud_settings.buckets import BucketSettings
from skytui.model.resources import Resources
from skytui.model.task import Bucket, BucketConfig, CacheOptions, Task
from tests.fakes.object_store import ObjectStore
from tests.support.sandbox import Sandbox


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (Task(file_mounts={"/a": "hf://org/model"}), "does not support Hugging Face's store"),
        (Task(buckets={"/a": Bucket(name="abc", store="ibm")}), "does not support IBM's store"),
        (Task(file_mounts={"/a": "https://example.com/file"}), "ACCOUNT.blob.core.windows.net"),
        (Task(file_mounts={"/a": "s3://$UNSET"}), "does not name a bucket"),
        (Task(buckets={"/a": Bucket(source="s3://b", store="gcs")}), "is not in `store: gcs`"),
        (Task(buckets={"/a": Bucket(name="abc", source=("x/data", "y/data"))}), "have the same name"),
        (Task(buckets={"~/a": Bucket(source="s3://b")}, file_mounts={"a/b": "file"}), "would be written to that"),
        (Task(buckets={"~": Bucket(source="s3://b")}), "a folder of its own"),
    ],
)
def test_what_no_provider_can_do(task, reason):
    assert reason in feature_support.objection(task, Resources(), Traits())


def test_pods_copy_but_do_not_mount():
    def objection(mode):
        return feature_support.objection(
            Task(buckets={"/a": Bucket(source="s3://b", mode=mode)}), Resources(), Traits(runs_images=True)
        )

    assert objection("COPY") is None
    assert "use `mode: COPY`" in objection("MOUNT") and "no FUSE" in objection("MOUNT_CACHED")


def test_a_types_presets_yield_to_the_config():
    config = BucketConfig(mount_cached=CacheOptions(transfers=2))
    bucket = Bucket(mode="MOUNT_CACHED", type="MODEL_CHECKPOINT_RW", config=config)
    flags = grants.grant(bucket, Location("s3", "b"), "identity", BucketSettings()).flags
    assert {"--transfers=2", "--vfs-read-chunk-streams=16", "--read-only=false"} <= set(flags)
    assert grants.grant(bucket, Location("s3", "b"), "public", BucketSettings()).read_only


@pytest.mark.parametrize(
    ("kind", "way", "seconds"),
    [
        (None, "identity", 10),
        (None, "public", 3600),
        ("DATASET_RW", "identity", 3600),
        ("MODEL_CHECKPOINT_RO", "public", 10),
    ],
)
def test_datasets_keep_their_listings_long(kind, way, seconds):
    flags = grants.grant(Bucket(mode="MOUNT_CACHED", type=kind), Location("s3", "b"), way, BucketSettings()).flags
    assert f"--dir-cache-time={seconds}s" in flags


async def test_ways_of_access(tmp_path):
    box = Sandbox(tmp_path)
    with ObjectStore() as store, contextlib.closing(Store(box.home.database)) as records:
        store.admit(box)
        engine, private, public = EngineContext(box.home, records), store.bucket(), store.bucket(public=True)

        def access(cloud, of_task=None, **config):
            box.configure(**config)
            context = engine.context(box.caller, of_task)
            return BucketAccess(engine, context, cloud, "c")

        async def objection(name):
            return await access("aws").objection(Task(file_mounts={"/a": f"s3://{name}"}))

        reason = (await objection(private)).reason
        assert "send_credentials: [s3]" in reason and "aws.remote_identity" in reason
        assert await objection(public) is None
        assert "There is no bucket" in (await objection("absent")).reason
        assert store.keys_seen == {"AKIAOWNER", None}

        written_out, allowed = {"remote_identity": "LOCAL_CREDENTIALS"}, {"send_credentials": ["r2", "gcs"]}
        assert access("aws", aws={"remote_identity": "trainer"}).way("s3") == "identity"
        assert access("gcp", gcp={"remote_identity": "trainer"}).way("gcs") == "identity"
        assert access("gcp", aws={"remote_identity": "trainer"}).way("s3") is None
        assert [access("gcp", aws=written_out).way(each) for each in ("s3", "gcs")] == ["credentials", None]
        assert access("aws", {"aws": {"remote_identity": "NO_UPLOAD"}}, aws=written_out).way("s3") is None
        assert [access(on, buckets=allowed).locate(Bucket(name="abc")).store for on in ("gcp", "aws")] == ["gcs", "r2"]
