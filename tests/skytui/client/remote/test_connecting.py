"""Reaching a remote engine, whose settings it has, and what is said when it cannot be used."""

import json

import pytest
from msgspec.structs import replace

from skytui.client import wire
from skytui.client.calls import Client
from skytui.model.errors import EngineError
from tests.support.hosts import address
from tests.support.remote import BOX, HOME


def test_any_login_reaches_one_engine_which_has_its_own_settings_and_is_never_replaced(box, hosts, monkeypatch):
    hosts.boot(2)
    ada = box.laptop("ada", ProxyJump=address(2), RemoteCommand="tmux", RequestTTY="force", LocalForward="22 x:22")
    box.cut_laptops()  # But for the jump host.
    box.put("~/.tcshrc", "echo -n 'Welcome {'; echo Mind the quota >/dev/stderr\n")
    box.put("~/.config/fish/config.fish", "printf 'Welcome'\n")
    box.put(f"{HOME}/config.yaml", json.dumps({"jobs": {"max_running": 7, "max_launching": 7, "idle_minutes": 7}}))
    hosts.root(BOX, "chsh -s /usr/bin/fish ubuntu")
    assert not ada.client.engine_status().running
    hosts.root(BOX, "chsh -s /usr/bin/tcsh ubuntu")
    ada.hang_up()
    assert ada.run("--remote", "box", "status", "-o", "json", env={"SKYTUI_REMOTE": "none"}).stdout.strip() == "[]"
    pid = ada.client.engine_status().pid
    assert f"process {pid} on host-1" in box.path(f"{HOME}/engine.lock").read_text()

    hosts.root(BOX, "usermod --expiredate 1 ubuntu")  # No call needs another login.
    ada.write(".sky.yaml", "jobs: {max_running: 1, max_launching: 1}")
    ada.write("more.yaml", "jobs: {max_launching: 2}")
    caller = replace(ada.caller, config_overrides=("more.yaml", "jobs.cancel_grace=3"))
    values = {each.key: each.value for each in Client(ada.home, caller, "box").remote.config().entries}
    keys = ("max_running", "max_launching", "cancel_grace", "idle_minutes")
    assert [values[f"jobs.{key}"] for key in keys] == [1, 2, 3, 7]
    hosts.root(BOX, "usermod --expiredate '' ubuntu")

    protocol, release = wire.VERSION.protocol, wire.VERSION.release
    monkeypatch.setattr(wire, "VERSION", wire.Version(protocol, (0, 0, 0)))
    assert ada.client.clusters() == []
    monkeypatch.setattr(wire, "VERSION", wire.Version(protocol - 1, (0, 0, 0)))
    with pytest.raises(EngineError, match="Upgrade skytui on this machine"):
        ada.client.clusters()
    monkeypatch.setattr(wire, "VERSION", wire.Version(protocol, (release[0] + 1, 0, 0)))
    with pytest.raises(EngineError, match="Upgrade skytui on box"):
        ada.client.clusters()
    assert ada.client.stop_engine().pid == pid
    assert not ada.client.remote.link.greeted()
    assert not ada.home.database.exists()


def test_each_way_of_not_getting_there_names_its_fix(box, hosts):
    def refusal(laptop, host="box", **settings):
        laptop.configure(remote=settings)
        with pytest.raises(EngineError) as caught:
            Client(laptop.home, laptop.caller, host).clusters()
        return str(caught.value)

    ada = box.laptop("ada")
    assert "Cannot find skytui on box" in refusal(ada, command="/opt/skytui")
    assert f"Cannot reach {address(9)}" in refusal(ada, address(9), timeout=1)
    assert "Cannot log in to nobody@box" in refusal(ada, "nobody@box")
    box.run("sed -i 's/^/no-port-forwarding /' .ssh/authorized_keys")
    assert "have to allow forwarding" in refusal(ada, command="~/.local/bin/skytui")


def test_a_frozen_engine_is_reported_and_can_be_stopped_from_here(box):
    ada = box.laptop("ada")
    ada.run("engine", "start")
    pid = ada.client.engine_status().pid
    box.run(f"kill -STOP {pid}")
    assert "The engine on box is suspended or hung" in ada.run("status", expect=1).stderr
    assert "has stopped" in ada.run("engine", "stop").stderr
    assert ada.json("status") == []
    assert ada.client.engine_status().pid != pid
