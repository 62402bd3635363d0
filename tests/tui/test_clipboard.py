import pytest

from tui import clipboard


@pytest.mark.parametrize(
    ("variables", "used"),
    [
        ({"DISPLAY": ":0"}, "xsel"),
        ({"DISPLAY": ":0", "WAYLAND_DISPLAY": "w"}, "wl-copy"),
        ({"DISPLAY": ":0", "SSH_CONNECTION": "x"}, None),
        ({}, None),
    ],
)
def test_text_goes_to_the_desktops_clipboard_unless_over_ssh(tmp_path, variables, used):
    for name in ("wl-copy", "xsel"):
        (tmp_path / name).write_text('#!/bin/sh\n/bin/cat >"$0.got"\n')
        (tmp_path / name).chmod(0o755)
    clipboard.copy("é $x", variables | {"PATH": str(tmp_path)})
    assert {path.stem: path.read_text() for path in tmp_path.glob("*.got")} == ({used: "é $x"} if used else {})
