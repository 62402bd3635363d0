"""OpenSSH and port forwards against the embedded server of local nodes."""

import json
import os
import pty
import select
import shutil
import signal
import socket
import subprocess
import termios

import asyncssh
import pytest

from skytui.model.errors import BadInput, ClusterNotFound


def test_commands_get_their_input_and_return_their_exit_code(box):
    data = os.urandom(3 << 20)
    done = subprocess.run([*box.client.ssh_command("c", 1), "cat; echo e >&2; exit 7"], input=data, capture_output=True)
    assert (done.stdout == data, done.stderr, done.returncode) == (True, b"e\n", 7)
    with pytest.raises(ClusterNotFound, match="no node 2"):
        box.client.ssh_command("c-worker2")


def test_a_shell_has_a_real_terminal(box):
    def type_and_expect(keys, expected):
        os.write(master, keys)
        seen = b""
        while expected not in seen:
            assert select.select([master], [], [], 60)[0], seen
            seen += os.read(master, 4096)

    master, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (31, 97))
    with subprocess.Popen(box.client.ssh_command("c"), stdin=terminal, stdout=terminal, stderr=terminal) as ssh:
        type_and_expect(b"", b":~")
        type_and_expect(b"stty size\n", b"31 97")
        termios.tcsetwinsize(terminal, (40, 120))
        ssh.send_signal(signal.SIGWINCH)
        type_and_expect(b"until stty size | grep 120; do sleep 0.05; done\n", b"40 120")
        type_and_expect(b"sh -c 'echo $((6*7)); exec sleep 600'\n", b"42")
        type_and_expect(b"\x03", b":~")
        os.write(master, b"exit 5\n")
        assert ssh.wait(60) == 5
    os.close(master)
    os.close(terminal)


@pytest.mark.parametrize("tool", ["scp", "rsync"])
def test_file_tools_work_by_the_clusters_name(box, tool):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    config = ["-F", box.home.ssh_config] if tool == "scp" else ["-e", f"ssh -F '{box.home.ssh_config}'"]
    subprocess.run([tool, *config, box.write(tool, "sent"), "c-worker1:"], check=True)
    assert (box.node_home("c", 1) / tool).read_text() == "sent"


async def test_another_key_is_not_let_in(box):
    (server,) = box.node_home("c").glob(".skytui-node/*/server.json")
    port, key = json.loads(server.read_text())["port"], asyncssh.generate_private_key("ssh-ed25519")
    with pytest.raises(asyncssh.PermissionDenied):
        await asyncssh.connect("127.0.0.1", port, client_keys=[key], password="x", known_hosts=None, config=None)


def test_a_forward_carries_bytes_both_ways_until_it_is_closed(box):
    with socket.create_server(("127.0.0.1", 0)) as service:
        port = service.getsockname()[1]
        with pytest.raises(BadInput, match="already at"):
            box.client.forward("c", port, port)
        with box.client.forward("c", port) as stream:
            forwards = iter(stream)
            with socket.create_connection(("127.0.0.1", next(forwards).local_port)) as near, service.accept()[0] as far:
                near.sendall(b"ping")
                far.sendall(far.recv(4).upper())
                assert near.recv(4) == b"PING"
                stream.close()
                assert near.recv(1) == b""
