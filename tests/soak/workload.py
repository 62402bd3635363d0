"""The soak's jobs. Their output can be recomputed, and each run leaves a mark of how far it has printed."""

import json
import os
import shlex
from typing import NamedTuple

from skytui.model.resources import Amount, Resources
from tests.support.managed import task_on

SECRET = f"hush-{os.getpid()}-"  # Not that of a soak beside this one, whose processes we see too.
ENDLESS = 100_000
HOST_MARKS = "var/tmp"


class Work(NamedTuple):
    name: str
    blocks: int  # Four a second.
    lines: int = 20  # In a block.
    nodes: int = 1
    exit_code: int = 0
    queues: bool = False  # It asks for CPUs, so it may have to wait with its secret on the node.

    def __str__(self):
        length = "endless" if self.blocks == ENDLESS else f"{self.blocks}x{self.lines} lines"
        extras = [f"exit {self.exit_code}"] * bool(self.exit_code) + ["queues"] * self.queues
        return f"{self.name} ({', '.join([length, f'{self.nodes} node(s)', *extras])})"

    def task(self, infra, marks):
        script = rf"""
            exec 2>/dev/null  # bash has words of its own for a cancel.
            mark=$(mktemp {shlex.quote(str(marks))}/mark.{self.name}.$SKYPILOT_NODE_RANK.XXXXXX)
            echo "$EPOCHREALTIME $SKYPILOT_CLUSTER_INFO" >>"$mark"
            for ((block = 0; block < {self.blocks}; block++)); do
                printf "{self.name} $SKYPILOT_NODE_RANK $block %d é\xff\r\n" {{1..{self.lines}}}
                echo "token $API_TOKEN"
                echo $EPOCHREALTIME >>"$mark"
                sleep 0.25
            done
            exit {self.exit_code}"""
        wanted = Resources(cpus=Amount(value=2, at_least=True) if self.queues else None)
        secrets = {"API_TOKEN": SECRET + self.name}
        return task_on(infra, wanted, name=self.name, num_nodes=self.nodes, run=script, secrets=secrets)

    def output(self, rank, blocks):
        """As its log has to show the first `blocks`."""
        text = []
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
        began, place = first.split(" ", 1)
        cluster = json.loads(place).get("cluster_name", "")
        marks.append(Mark(job, int(rank), cluster, float(began), float([began, *times][-1]), len(times)))
    return marks
