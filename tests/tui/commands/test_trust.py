import pytest

import skytui
from tests.support.trees import make

PROXY = "aws: {ssh_proxy_command: 'touch ran'}\n"
PLAN = ("launch", "--dryrun", "--infra", "local")


def test_a_projects_command_needs_trust_once_for_its_content_and_folder(sandbox, monkeypatch):
    sandbox.write(".sky.yaml", PROXY)
    for command in (("launch", "-y", "--infra", "local"), ("jobs", "launch", "-y"), ("exec", "dev")):
        refusal = sandbox.run(*command, "true", expect=2).stderr
        assert ".sky.yaml:1: aws.ssh_proxy_command = touch ran" in refusal and "`skytui trust`" in refusal
    assert "no effect until `skytui trust`" in sandbox.run("status").stderr
    monkeypatch.chdir(sandbox.project)
    with pytest.raises(skytui.BadInput, match="ssh_proxy_command"):
        skytui.Client(home=sandbox.home.root).launch(skytui.Task.from_command("true", infra="local"))
    sandbox.run(*PLAN, "true", env={"SKYTUI_TRUST": "1"})

    assert "touch ran" in sandbox.run("trust", input="\n", expect=1).stdout
    sandbox.run("trust", input="y\n")
    sandbox.run(*PLAN, "true")
    sandbox.write("clone/.sky.yaml", PROXY)
    assert "clone/.sky.yaml:1" in sandbox.run("trust", "clone", expect=2).stdout
    sandbox.write(".sky.yaml", PROXY.replace("ran", "other"))
    sandbox.run(*PLAN, "true", expect=2)
    sandbox.run("trust", "-y")
    assert "no longer trusted" in sandbox.run("trust", "--revoke").stderr
    sandbox.run(*PLAN, "true", expect=2)


def test_a_tasks_setting_and_its_link_to_credentials_need_trust(sandbox):
    sandbox.configure(admin_policy="company.Policy")
    make(sandbox.user_home, **{".aws/credentials": "dummy"})
    (sandbox.project / "data").symlink_to(sandbox.user_home / ".aws")
    task = "config: {admin_policy: null}\nfile_mounts: {~/data: ./data}\nrun: cat ~/data/credentials"
    sandbox.write("task.yaml", task)
    refusal = sandbox.run("launch", "-y", "--infra", "local", "task.yaml", expect=2).stderr
    assert "task.yaml: admin_policy = null" in refusal and "data: a link that would upload" in refusal
    sandbox.run("trust", "-y")
    assert "dummy" in sandbox.run("launch", "-y", "--infra", "local", "task.yaml").stdout
    sandbox.write("other.yaml", task)
    assert "a link" not in sandbox.run(*PLAN, "other.yaml", expect=2).stderr
    assert "skytui's own keys" in sandbox.run(*PLAN, "--workdir", sandbox.home.ssh, "true", expect=2).stderr
    assert "skytui's own keys" in sandbox.run("exec", "any", "--workdir", sandbox.home.ssh, "true", expect=2).stderr


def test_enter_means_no_where_the_task_runs_here_or_sends_a_credential(sandbox):
    make(sandbox.user_home, ".netrc", ".ssh/id_rsa.pub")
    sandbox.write("here.yaml", "resources: {ordered: [{infra: local}, {infra: ssh}]}\nrun: 'true'")
    sandbox.write("callback.yaml", "event_callback: env\nrun: 'true'")
    sandbox.write("login.yaml", "file_mounts: {~/.netrc: ~/.netrc, ~/key.pub: ~/.ssh/id_rsa.pub}\nrun: 'true'")
    for command, told in (
        (("launch", "here.yaml"), "scripts run on this machine"),
        (("jobs", "pool", "apply", "here.yaml"), "scripts run on this machine"),
        (("jobs", "launch", "--infra", "local", "callback.yaml"), "runs on this machine, as you: env"),
        (("launch", "--infra", "local", "login.yaml"), f"credentials in {sandbox.user_home}/.netrc"),
    ):
        asked = sandbox.run(*command, input="\n", expect=1).stderr
        assert told in asked and "[y/N]" in asked and "id_rsa" not in asked
    assert sandbox.client.clusters(ended=True) == []
