from core.remote.generated_config import is_users_alias, write_ssh_config
from core.remote.target import SshTarget


def test_aliases_are_found_in_included_files_but_not_in_our_own(sandbox):
    folder = sandbox.user_home / ".ssh"
    (folder / "config.d").mkdir(parents=True)
    sandbox.home.root.mkdir(exist_ok=True)
    write_ssh_config(sandbox.home, [("ours", "ours-0", SshTarget(host="127.0.0.1", user="u"))], ())
    (folder / "config").write_text(f'Include "{sandbox.home.ssh_config}"\ninclude=absent config.d/*\nHost top\n')
    (folder / "config.d/lab").write_text('Host dev "quoted" # old\n  Include "~/my hosts" config\n')
    (sandbox.user_home / "my hosts").write_text("Host deep\nHost it's\n")
    names = ("top", "dev", "quoted", "deep", "ours", "old")
    assert [name for name in names if is_users_alias(name, sandbox.caller)] == ["top", "dev", "quoted", "deep"]
