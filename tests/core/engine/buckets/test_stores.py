"""Tests each store from the credential files that its users have, without an engine or a node."""

import hashlib

import pytest

from core.provision.base import tags
from core.provision.contract import ProviderContext
from core.provision.object_stores import azure
from core.provision.object_stores.contract import ProbeResult
from core.provision.object_stores.handles import handle_on
from core.provision.object_stores.locations import KINDS, Location
from core.remote.pool import LinkPool
from skytui.config.load import load_config
from skytui.model.errors import BadCredentials
from tests.fakes.blob_service import KEY as AZURE_KEY
from tests.fakes.blob_service import BlobService
from tests.fakes.gcp.storage import Storage
from tests.fakes.object_store import KEY, SECRET, ObjectStore
from tests.support.sandbox import Sandbox

FILES = {
    "s3": ("default", ".aws/credentials", ".aws/config"),
    "nebius": ("nebius", ".aws/credentials", ".aws/config"),
    "coreweave": ("cw", ".coreweave/cw.credentials", ".coreweave/cw.config"),
    "vastdata": ("vastdata", ".vastdata/vastdata.credentials", ".vastdata/vastdata.config"),
    "oci": ("oci", ".oci/s3.credentials", ".oci/s3.config"),
    "r2": ("r2", ".cloudflare/r2.credentials", ".cloudflare/unread"),
}
OBJECTS = {"empty": "", "a/é #?+.txt": "odd", "a/b": "longer than one block", "ab": "4"}


def context_of(box):
    return ProviderContext(box.home, box.caller, load_config(box.home, box.caller).settings, LinkPool())


def write_login(box, store, endpoint, key=KEY):
    profile, credentials, config = FILES[store]
    (box.user_home / credentials).parent.mkdir(exist_ok=True)
    keys = f"[{profile}]\r\naws_access_key_id={key}\r\naws_secret_access_key = {SECRET}\r\n"
    (box.user_home / credentials).write_bytes(keys.encode())
    (box.user_home / config).write_text(f"[profile {profile}]\nendpoint_url = {endpoint}/\nregion = us-west-2\n")


@pytest.mark.parametrize("store", KINDS)
async def test_a_buckets_life(store, tmp_path, monkeypatch):
    monkeypatch.setattr(azure, "_BLOCK", 8)
    box, name = Sandbox(tmp_path), f"life-of-{store}"
    with {"gcs": Storage, "azure": BlobService}.get(store, ObjectStore)() as service:
        if store in FILES:
            write_login(box, store, service.endpoint)
        else:
            service.admit(box)
        if store == "r2":
            service.has_tags = False
            (box.user_home / FILES["r2"][1]).write_text(
                (box.user_home / FILES["r2"][1]).read_text() + "region = us-east-1\n"  # moto knows no `auto`.
            )
            box.configure(buckets={"endpoints": {"r2": service.endpoint}})

        def at(path="", anonymous=False):
            return handle_on(
                Location(store, name, path, "account" * (store == "azure")), context_of(box), anonymous=anonymous
            )

        bucket = at()
        assert await bucket.probe() is ProbeResult.MISSING
        await bucket.create(None)
        if store == "gcs":
            service.demands_retention = True
            await handle_on(Location(store, "kept", "", ""), context_of(box), anonymous=False).create(None)
            assert service.retention == {name: 0, "kept": 7 * 86400}
        await bucket.set_tags({tags.HOME: "abc123"})
        assert (await bucket.origin()).startswith("20" if store == "r2" else "abc123")
        assert await bucket.probe() is ProbeResult.EMPTY
        for key, text in OBJECTS.items():
            await bucket.upload(key, str(box.write("file", text)))
        assert service.contents(name) == OBJECTS
        listed = {key: (each.size, each.md5) for key, each in (await bucket.objects()).items()}
        assert listed == {key: (len(text), hashlib.md5(text.encode()).hexdigest()) for key, text in OBJECTS.items()}
        assert [await at(path).probe() for path in ("a", "a/b", "emp")] == [
            ProbeResult.FILLED,
            ProbeResult.FILLED,
            ProbeResult.EMPTY,
        ]
        assert await at(anonymous=True).probe() is ProbeResult.DENIED

        secret = "&sig=" if store == "azure" else "s3cret"
        for way in ("credentials", "public", "identity"):
            remote = await bucket.remote(way)
            assert (secret in remote.config + "".join(remote.files.values())) == (way == "credentials")
            assert AZURE_KEY not in remote.config
            assert secret not in repr(remote) and service.endpoint in remote.config
        await bucket.delete()
        assert await bucket.probe() is ProbeResult.MISSING


async def test_credentials_that_are_absent_or_refused_name_their_file(tmp_path):
    box = Sandbox(tmp_path)
    with pytest.raises(BadCredentials, match=r"~/\.cloudflare/accountid"):
        assert handle_on(Location("r2", "b"), context_of(box)).endpoint
    (box.user_home / ".cloudflare").mkdir()
    (box.user_home / ".cloudflare/accountid").write_text("0123abc\n")
    assert handle_on(Location("r2", "b"), context_of(box)).endpoint == "https://0123abc.r2.cloudflarestorage.com"
    with ObjectStore() as service:
        box.configure(buckets={"endpoints": {"oci": service.endpoint}})
        with pytest.raises(BadCredentials, match=r"No oci credentials.*\[oci\] in ~/\.oci/s3\.credentials"):
            await handle_on(Location("oci", "b"), context_of(box)).probe()
        write_login(box, "oci", service.endpoint, key="AKIAWRONG")
        with pytest.raises(BadCredentials, match=r"InvalidAccessKeyId.*~/\.oci/s3\.credentials"):
            await handle_on(Location("oci", "b"), context_of(box)).probe()
