import pytest
from msgspec.structs import replace

from skytui.config.load import check_config_text, load_config
from skytui.config.workspaces import with_profile
from skytui.home import Home
from skytui.model.requests import Caller

CONFIG = """\
aws: {vpc_name: shared, labels: {org: lab}}
kubernetes: {namespace: common, context_configs: {east: {namespace: eastern, image: own}}}
workspaces:
  bare:
  research:
    aws: {profile: lab, labels: {team: research}}
    gcp: {project_id: lab-1, capabilities: [compute, storage]}
    nebius: {tenant_id: tenant-1, credentials_file_path: ~/lab.json}
    kubernetes: {allowed_contexts: [east], namespace: research}
    ssh: {allowed_node_pools: []}
    runpod: {disabled: true}
    lambda: {disabled: false}
  "2026.finance":
    private: true
    allowed_users: [ada]
    aws: {use_ssm: true}
"""


@pytest.fixture
def home(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    return Home(tmp_path)


@pytest.fixture
def bob(tmp_path):
    return Caller(user="bob", is_named_user=True, home=str(tmp_path), cwd=str(tmp_path))


def test_a_workspace_is_a_layer_over_all_the_others(home, bob):
    config = load_config(home, bob.choosing("research"), {"kubernetes": {"allowed_contexts": ["west"]}})
    settings = config.settings
    assert (settings.aws.profile, settings.aws.vpc_name) == ("lab", "shared")
    assert settings.aws.labels == {"org": "lab", "team": "research"}
    assert (settings.gcp.project_id, settings.nebius.tenant_id) == ("lab-1", "tenant-1")
    assert (settings.kubernetes.allowed_contexts, settings.ssh.allowed_node_pools) == (("east",), ())
    east = settings.kubernetes.context_configs["east"]
    assert (settings.kubernetes.namespace, east.namespace, east.image) == ("research", None, "own")
    ((cloud, problem),) = config.blockers
    assert (cloud, problem.line, problem.message) == ("runpod", 11, "Workspace research has runpod disabled.")
    assert config.warnings == ()


@pytest.mark.parametrize("name", ["default", "bare"])
def test_other_workspaces_have_no_effect(home, bob, name):
    config = load_config(home, bob.choosing(name))
    assert (config.settings.aws.profile, config.settings.kubernetes.namespace) == (None, "common")
    assert (config.blockers, config.workspace.names) == ((), ("default", "bare", "research", "2026.finance"))


def test_who_chooses_the_active_one(home, bob):
    def active(caller, task=None):
        return load_config(home, caller, task).workspace.name

    home.preferred_workspaces.write_text('{"bob": "preferred"}')
    assert (active(bob), active(replace(bob, user="ada"))) == ("preferred", "default")
    home.config.write_text("active_workspace: file")
    assert active(bob) == "file"
    in_app, task = replace(bob, shown_workspace="app", trusted=("*",)), {"active_workspace": "task"}
    assert (active(in_app), active(in_app, task), active(in_app.choosing("null"), task)) == ("app", "task", "null")


def test_one_that_is_unknown_or_private_blocks_all_launches(home, bob):
    def blockers(caller, name):
        return [(cloud, str(problem)) for cloud, problem in load_config(home, caller.choosing(name)).blockers]

    assert blockers(bob, "reserch") == [(None, "There is no workspace named reserch. Did you mean research?")]
    (everywhere, refusal), (cloud, _) = blockers(bob, "2026.finance")
    assert (everywhere, cloud) == (None, "aws")
    assert "is private, and its allowed_users lack bob" in refusal
    assert [cloud for cloud, _ in blockers(replace(bob, user="ada"), "2026.finance")] == ["aws"]


def test_mistakes_in_any_workspace_are_found():
    found = check_config_text("workspaces:\n  a: {aws: {profle: x}}\n  b: {gcp: {disabled: maybe}}\n  c: [1]", "edit")
    assert [each.line for each in found] == [2, 3, 4]
    assert found[0].suggestion == "Did you mean 'profile'?"


def test_a_secret_is_left_out_of_what_is_stored_with_a_launch(home, bob):
    home.config.write_text("workspaces: {default: {aws: {ssh_proxy_command: 'jump --password hunter2', vpc_name: v}}}")
    assert load_config(home, bob).workspace.keys == {"aws": {"vpc_name": "v"}}


def test_a_profile_wins_over_keys_in_variables(home, bob):
    variables = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_PROFILE": "own", "AWS_REGION": "r"}
    caller = replace(bob, variables=variables)
    assert with_profile(caller, load_config(home, caller).settings) == caller
    settings = load_config(home, caller.choosing("research")).settings
    assert with_profile(caller, settings).variables == {"AWS_REGION": "r", "AWS_PROFILE": "lab"}
