"""Downloads that wait at a remote engine for a client that has gone away."""

import pytest

from skytui.client.remote.calls import RemoteStream
from skytui.model.errors import LinkLost
from skytui.model.managed import ManagedRequest
from skytui.model.requests import CopyRequest
from tests.support.managed import task_on
from tests.support.waiting import until


def test_a_late_download_replaces_nothing_newer_and_outputs_arrive_though_the_answer_was_lost(box, monkeypatch):
    ada = box.laptop("ada")
    client = ada.client

    def copy_unwatched(target):
        started = client.copy(CopyRequest(cluster="dev", upload=False, sources=("model",), target=target))
        until(lambda: next(each for each in client.operations("dev") if each.id == started.id).status.ended)

    ada.launch("dev", run="echo old >~/model")
    ada.output("dev")
    copy_unwatched("blocked/model")
    copy_unwatched("model")
    ada.exec("dev", "echo new >~/model")
    ada.output("dev")
    ada.run("cp", "dev:model", "model")
    ada.write("blocked", "a file where a folder should be")

    answer = RemoteStream.result

    def lose_the_answer(stream):
        stream.on_result = lambda result: None
        if hasattr(result := answer(stream), "ids"):
            raise LinkLost("The link dropped.")
        return result

    with monkeypatch.context() as patch, pytest.raises(LinkLost):
        patch.setattr(RemoteStream, "result", lose_the_answer)
        client.managed.launch(
            ManagedRequest(tasks=(task_on("local", run="echo m >m"),), outputs=("m",), output_dir="out")
        )
    until(lambda: client.managed.jobs()[0].status.ended)

    said = ada.run("engine", "fetch", expect=2).stderr
    assert "blocked" in said and "model.downloaded" in said
    assert [(ada.project / name).read_text() for name in ("model", "out/1/m")] == ["new\n", "m\n"]
    (ada.project / "blocked").unlink()
    ada.run("engine", "fetch")
    assert (ada.project / "blocked/model").read_text() == "old\n"
    ada.finish(client.down("dev"))
