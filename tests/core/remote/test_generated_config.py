"""The generated SSH config after skytui has been installed somewhere else."""


def test_a_new_engine_rewrites_the_ssh_config_unless_clusters_are_lost(sandbox):
    sandbox.launch("c")
    config = sandbox.home.ssh_config
    current = config.read_text()
    stale = current.replace("ProxyCommand none", "ProxyCommand /removed/venv/bin/python")
    assert stale != current
    (trace,) = sandbox.home.traces.glob("*.json")
    lost = trace.with_name("lost.json")

    sandbox.client.stop_engine()
    config.write_text(stale)
    lost.write_bytes(trace.read_bytes())
    sandbox.client.stop_engine()
    assert config.read_text() == stale

    lost.unlink()
    assert sandbox.run("ssh", "c", "--", "echo", "in").stdout == "in\n"
    assert config.read_text() == current
