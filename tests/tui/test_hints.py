from tui.text import hints


def test_only_suggested_commands_name_the_remote_engine(monkeypatch):
    text = "skytui keeps trying; `skytui down --purge a`\n  Log in:  skytui ssh a"
    assert hints.with_remote(text) == text
    monkeypatch.setattr(hints, "_remote", "me@box")
    wanted = "skytui keeps trying; `skytui --remote me@box down --purge a`\n  Log in:  skytui --remote me@box ssh a"
    assert hints.with_remote(text) == hints.with_remote(wanted) == wanted
