from skytui.model.task import Bucket


def test_a_bucket_is_deleted_with_its_own_workspaces_profile_though_another_used_it_last(sky, store):
    box = sky.box
    sky.hosts.pool(box, 1)
    name = store.name()
    store.keys.add("AKIALAB")
    with (box.user_home / ".aws" / "credentials").open("a") as credentials:
        credentials.write("[lab]\naws_access_key_id = AKIALAB\naws_secret_access_key = x\n")
    box.write("seed", "1")
    for workspace in ("research", "default"):
        box.configure(active_workspace=workspace, workspaces={"research": {"aws": {"profile": "lab"}}})
        box.launch(workspace, "ssh", buckets={"~/data": Bucket(name=name, source="seed", mode="COPY")})
        box.finish(box.client.down(workspace))
    assert "1 bucket in other workspaces (research)" in box.run("storage", "ls").stderr
    store.keys_seen.clear()
    box.run("storage", "delete", "-y", name)
    assert store.keys_seen == {"AKIALAB"}
    assert not store.exists(name)
