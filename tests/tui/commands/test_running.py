"""exec, logs, queue, cancel, ssh and cp, on one real cluster."""

import re
import shutil
import signal
from pathlib import Path

import pytest

from skytui import ssh_include
from tests.support.pseudo_terminal import heed_ctrl_c
from tests.support.waiting import until

needs_ssh = pytest.mark.skipif(not shutil.which("ssh"), reason="needs OpenSSH")


def wait_for_file(path):
    return f"until [ -e '{path}' ]; do sleep 0.05; done"


def last_job(box):
    return max(box.json("queue", "dev"), key=lambda job: job["id"])


def test_stdout_is_the_jobs_output_byte_for_byte(dev):
    done = dev.run("exec", "dev", r"printf 'caf\351\r\033[2J\0end'", text=False)
    assert done.stdout == b"caf\xe9\r\x1b[2J\0end"
    assert dev.run("logs", "dev", text=False).stdout == done.stdout


def test_the_cluster_as_a_flag_and_a_command_with_flags(dev):
    done = dev.run("exec", "-c", "dev", "--env", "OPTS=-o A=1 -o B=2", "--", "echo", "--lr", '"$OPTS"')
    assert done.stdout == "--lr -o A=1 -o B=2\n"


def test_a_failed_job(dev):
    assert "FAILED" in dev.run("exec", "dev", "-n", "bad", "exit 7", expect=100).stderr
    job = last_job(dev)
    assert (job["name"], job["status"], job["exit_code"]) == ("bad", "FAILED", 7)
    assert dev.run("logs", "dev", job["id"], "--status", expect=100).stdout == f"Job {job['id']}: FAILED\n"
    assert re.search(rf"^{job['id']} +bad +FAILED +7 ", dev.run("queue", "dev").stdout, re.MULTILINE)
    dev.run("logs", "dev", 999, expect=102)
    dev.run("exec", "nowhere", "true", expect=2)


def test_ctrl_c_detaches_and_cancel_ends_the_job(dev):
    process = dev.spawn("exec", "dev", "echo started; sleep 600", preexec_fn=heed_ctrl_c)
    assert process.stdout.readline() == b"started\n"
    process.send_signal(signal.SIGINT)
    message = process.communicate()[1].decode()
    [job] = dev.json("queue", "dev", "-s")
    assert process.returncode == 130
    assert f"skytui logs dev {job['id']}" in message
    assert dev.run("logs", "dev", "--no-follow").stdout == "started\n"
    dev.run("logs", "dev", "--status", expect=101)

    assert "-y" in dev.run("cancel", "dev", expect=2).stderr
    dev.run("cancel", "d*", job["id"], input="y\n")
    dev.run("logs", "dev", expect=103)


def test_following_outlives_the_engine(dev, tmp_path):
    process = dev.spawn("exec", "dev", f"seq 20000; {wait_for_file(tmp_path / 'go')}; seq 20001 40000")
    first = process.stdout.readline()
    dev.kill_engine()
    (tmp_path / "go").touch()
    with process:
        assert first + process.stdout.read() == b"".join(b"%d\n" % number for number in range(1, 40001))
    assert process.returncode == 0


def test_tail_download_and_a_closed_pipe(dev):
    dev.run("exec", "dev", "seq 100000")
    assert dev.run("logs", "dev").stdout.split() == [str(number) for number in range(99001, 100001)]
    assert dev.run("logs", "dev", "--tail", 2).stdout == "99999\n100000\n"
    (dev.user_home / "sky_logs").touch()
    assert "Not a directory. To save the log elsewhere" in dev.run("logs", "dev", "-s", expect=1).stderr
    (dev.user_home / "sky_logs").unlink()
    folder = Path(dev.run("logs", "dev", "-s").stdout.partition(": ")[2].strip())
    assert folder.is_relative_to(dev.user_home / "sky_logs")
    assert (folder / "run.log").read_text() == dev.run("logs", "dev", "--tail", 0).stdout

    with dev.spawn("logs", "dev", "--tail", 0) as process:
        assert process.stdout.readline() == b"1\n"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_a_terminal_gets_colours_and_live_bars_but_no_other_escape(dev, in_terminal, tmp_path):
    script = (
        rf"printf '\033]52;c;aGk=\007\033[2J\033[32m 10%%'; {wait_for_file(tmp_path / 'go')}; printf '\r100%%\033c'"
    )
    with in_terminal(dev, "exec", "dev", script) as terminal:
        terminal.wait_for("\x1b[32m 10%")
        (tmp_path / "go").touch()
        assert terminal.finish() == 0
        assert terminal.screen.strip().splitlines()[-1] == "100%"
        assert not re.search(rb"\x1b(\]|c|\[2J)", terminal.output)


def test_a_pending_job_says_what_it_waits_for(dev, in_terminal):
    cpus = dev.cluster("dev").nodes[0].shape.cpus
    dev.run("exec", "dev", "-d", "--cpus", cpus, "sleep 600")
    with in_terminal(dev, "exec", "dev", "--cpus", cpus, "echo my turn") as terminal:
        terminal.wait_for(" pending ")
        first, second = dev.client.jobs("dev")[-2:]
        terminal.wait_for(until(lambda: dev.client.job("dev").reason))
        dev.run("cancel", "dev", first.id, "-y")
        assert terminal.finish() == 0
        assert terminal.screen.strip().splitlines() == [f"Job submitted, ID: {second.id}", "my turn"]


@pytest.mark.parametrize("arguments", ["status", "exec dev true", "logs dev", "queue dev"])
def test_commands_import_nothing_heavy(dev, arguments):
    dev.exec("dev", "true")
    done = dev.run(*arguments.split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert "msgspec" in imported
    assert not imported & {"rich", "textual", "asyncio", "yaml", "sqlalchemy", "asyncssh"}


def test_cp_both_ways(dev):
    dev.write("data set/a.txt", "one")
    dev.run("cp", "data set", "dev:")
    assert dev.run("exec", "dev", "cat ~/'data set'/a.txt; echo two > ~/'data set'/b.txt").stdout == "one"
    dev.run("cp", "dev:data set", "back")
    assert {path.name: path.read_text() for path in (dev.project / "back").iterdir()} == {
        "a.txt": "one",
        "b.txt": "two\n",
    }
    missing = dev.run("cp", "dev:absent", ".", expect=None)
    assert missing.returncode
    assert "absent" in missing.stderr


@needs_ssh
def test_ssh_runs_a_command(dev):
    assert dev.run("ssh", "dev", "--", "cat; exit 3", input="through", expect=3).stdout == "through"
    assert "does not have SkyPilot's 'ssh up'" in dev.run("ssh", "up", "--infra", "lab", expect=2).stderr


@needs_ssh
def test_ssh_offers_the_include_line_once(dev, in_terminal):
    config = dev.user_home / ".ssh" / "config"
    for asked in (True, False):
        with in_terminal(dev, "ssh", "dev") as terminal:
            if asked:
                terminal.wait_for("Add it?")
                terminal.send("n\n")
                terminal.wait_for("not be asked again")
            terminal.send("exit 5\n")
            assert terminal.finish() == 5
            assert ("Add it?" in terminal.screen) is asked
    assert not config.exists()
    dev.run("ssh", "--include")
    assert config.read_text() == ssh_include.line(dev.home) + "\n"
