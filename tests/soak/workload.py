"""The soak's jobs. Their output can be recomputed, and each run leaves a mark of how far it has printed."""

import json
import os
import shlex
from typing import NamedTuple

from skytui.model.resources import Amount, Resources
from skytui.model.task import VolumeMount
from tests.support.managed import task_on

SECRET = f"hush-{os.getpid()}-"  # Not that of a soak beside this one, whose processes we see too.
ENDLESS = 100_000
HOST_MARKS = "var/tmp"
POWER_OFF, KILL, FILL = "power off", "kill by name", "fill the disk"
OWN_DISK = "full-"  # The machines of clusters whose names begin like this have their home on a tmpfs.
_HARMS = {
    POWER_OFF: "sudo poweroff; sleep 600",
    KILL: "pkill -9 -f 'pytho[n]|skytui-agen[t]'",
    # The disk shrinks only now, since a node that starts with so little disk space is refused.
    FILL: "[ $(stat -fc %T ~) = tmpfs ] && sudo mount -o remount,size=16m ~ || exit 9; "
    "head -c 64M /dev/zero >~/ckpt && exit 9",
}
_ONLY_ON_A_TEST_HOST = "grep -qaF '/usr/sbin/sshd -De & wait' /proc/1/cmdline || exit 9"


class Work(NamedTuple):
    name: str
    blocks: int  # Four a second.
    lines: int = 20  # In a block.
    nodes: int = 1
    exit_code: int = 0
    queues: bool = False  # It asks for CPUs, so it may have to wait with its secret on the node.
    has_setup: bool = False
    volume: str = ""
    harm: str = ""  # What its last rank does to its own node, once it has printed everything.
    timer: str = ""  # Its cluster has an "autostop", an "autodown" or a "budget", which soon fires.

    def __str__(self):
        length = "endless" if self.blocks == ENDLESS else f"{self.blocks}x{self.lines} lines"
        extras = [f"exit {self.exit_code}"] * bool(self.exit_code) + ["queues"] * self.queues
        extras += filter(None, ("setup" * self.has_setup, self.volume, self.harm, self.timer))
        return f"{self.name} ({', '.join([length, f'{self.nodes} node(s)', *extras])})"

    def task(self, infra, marks, autostop=None):
        """It exits with 9 if its setup has not run exactly once, or its volume is not there."""
        assert not self.harm or infra.partition("/")[0] not in ("local", "ssh"), "only rented test hosts are harmed"
        setup = f"echo setting up {self.name}; sleep 0.5; echo once >>set-up.{self.name}" if self.has_setup else None
        checks = [f'[ "$(<set-up.{self.name})" = once ] || exit 9'] * self.has_setup
        checks += [f"echo {self.name} >>~/volume/written || exit 9"] * bool(self.volume)
        harm = self.harm and f"{_ONLY_ON_A_TEST_HOST}; {_HARMS[self.harm]}"
        script = rf"""
            exec 2>/dev/null  # bash has words of its own for a cancel.
            mark=$(mktemp {shlex.quote(str(marks))}/mark.{self.name}.$SKYPILOT_NODE_RANK.XXXXXX)
            echo "$EPOCHREALTIME $SKYPILOT_CLUSTER_INFO" >>"$mark"
            {"; ".join(checks)}
            for ((block = 0; block < {self.blocks}; block++)); do
                printf "{self.name} $SKYPILOT_NODE_RANK $block %d é\xff\r\n" {{1..{self.lines}}}
                echo "token $API_TOKEN"
                echo $EPOCHREALTIME >>"$mark"
                sleep 0.25
            done
            if [ $SKYPILOT_NODE_RANK = {self.nodes - 1} ]; then {harm or ":"}; fi
            exit {self.exit_code}"""
        wanted = Resources(cpus=Amount(value=2, at_least=True) if self.queues else None, autostop=autostop)
        secrets = {"API_TOKEN": SECRET + self.name}
        volumes = {"~/volume": VolumeMount(name=self.volume)} if self.volume else {}
        fields = {"setup": setup, "run": script, "secrets": secrets, "volumes": volumes}
        return task_on(infra, wanted, name=self.name, num_nodes=self.nodes, **fields)

    def output(self, rank, blocks):
        """As its log has to show the first `blocks`."""
        text = [f"setting up {self.name}\n".encode()] * bool(self.has_setup and blocks)
        for block in range(min(blocks, self.blocks)):
            text += [f"{self.name} {rank} {block} {line} é".encode() + b"\xff\r\n" for line in range(1, self.lines + 1)]
            text.append(b"token ***\n")
        return b"".join(text)


class Mark(NamedTuple):
    """One run of one rank of a job."""

    job: str
    rank: int
    cluster: str
    began: float
    last_seen: float
    printed: int  # Whole blocks. It may have got one further.


def marks_in(folder):
    marks = []
    for path in folder.glob("mark.*"):
        _, job, rank, _ = path.name.split(".")
        first, *times = path.read_text().splitlines() or ["0 {}"]  # It was ended before its first line.
        began, info = first.split(" ", 1)
        cluster = json.loads(info).get("cluster_name", "")
        marks.append(Mark(job, int(rank), cluster, float(began), float([began, *times][-1]), len(times)))
    return marks
