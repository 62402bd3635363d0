"""Plays random edits, submissions, copies and teardowns on a real cluster, beside a model of what has to hold.

Each job reads exactly the files that it was submitted with, as it starts and as it ends; only a job that starts
later may add new ones beside them. No byte that a job or a person wrote is lost,
except on the node's own disk at an explicit `down`.
"""

import itertools
import os
import random
import shutil

from skytui.model.managed import ManagedJob, ManagedRequest
from skytui.model.requests import CopyRequest
from skytui.model.resources import Amount, Resources
from skytui.model.task import Task
from tests.support.properties import seeds
from tests.support.waiting import until

MOVES = 60
NAMES = ["src/a", "src/b", "src/pkg/c", "src/pkg/d", "src/a/e", "src/pkg"]
READ = "echo read $(find src -type f | LC_ALL=C sort | xargs -r grep -H '') $(head -1 rows.csv)"


class World:
    def __init__(self, box, seed):
        self.box, self.dice, self.counter = box, random.Random(seed), itertools.count(1000)
        self.volume, self.gates = box.root / "volume", box.root / "gates"
        self.gates.mkdir()
        self.code, self.header = {}, ""
        self.jobs = {}  # Each unchecked job has what it has to read, its gate and its words.
        self.written, self.on_volume = set(), set()
        for name in ("src/.keep", "ckpt/.keep", "ckpt/old"):
            box.write(name, "")
        self.edit_rows()
        self.launch()

    def word(self):
        """All have the same size."""
        return f"<{next(self.counter)}>"

    def launch(self):
        self.box.launch("c", workdir=".")
        self.node = self.box.node_home("c")
        self.whole_node = Resources(cpus=Amount(value=self.box.cluster("c").nodes[0].shape.cpus))

    def clear(self, name):
        """Make way for a file, which may take the place of a folder or lie under a former file."""
        for other in [each for each in self.code if f"{name}/".startswith(f"{each}/") or each.startswith(f"{name}/")]:
            (self.box.project / other).unlink()
            del self.code[other]
        shutil.rmtree(self.box.project / name, ignore_errors=True)

    def edit(self):
        name = self.dice.choice(NAMES)
        if name not in self.code:
            self.clear(name)
        self.code[name] = self.word()
        os.utime(self.box.write(name, self.code[name]), (5, 5))

    def rename(self):
        old, new = self.dice.choice(sorted(self.code) or [None]), self.dice.choice(NAMES)
        if old:
            moved, content = (self.box.project / old).rename(self.box.root / "moved"), self.code.pop(old)
            self.clear(new)
            (self.box.project / new).parent.mkdir(parents=True, exist_ok=True)
            moved.rename(self.box.project / new)
            self.code[new] = content

    def delete(self):
        self.clear(self.dice.choice(NAMES))
        (self.box.project / "ckpt/old").unlink(missing_ok=True)

    def edit_rows(self):
        self.header = self.word()
        self.box.write("rows.csv", self.header + "\n")

    def submit(self):
        word, linked, gate = self.word(), self.word(), self.gates / self.word().strip("<>")
        elsewhere = self.volume / gate.name
        link = f"mkdir -p {self.volume}; mv ckpt {elsewhere}; ln -s {elsewhere} ckpt; echo '{linked}' >ckpt/old"
        is_first = f"mkdir {self.gates}/{self.node.name} 2>/dev/null"
        work = self.dice.choice(
            [
                f"echo '{word}' >>rows.csv",
                f"mkdir -p out; echo '{word}' >out/{gate.name}",
                f"echo '{word}' >>log; {is_first} && {{ {link}; echo linked; }}",
            ]
        )
        run = f"{READ}; {work}; until [ -e {gate} ]; do sleep 0.03; done; {READ}"
        if self.dice.random() < 0.4:
            gate.touch()
        job = self.box.exec("c", run, self.dice.choice([None, self.whole_node]), workdir=".").job_id
        self.jobs[job] = ({self.header, *(f"{name}:{text}" for name, text in self.code.items())}, gate, word, linked)

    def release(self):
        if self.jobs:
            self.jobs[self.dice.choice(sorted(self.jobs))][1].touch()

    def write_by_hand(self):
        with (self.node / "sky_workdir" / self.dice.choice(["rows.csv", "notes"])).open("a") as file:
            file.write((word := self.word()) + "\n")
        self.written.add(word)

    def interrupted_copy(self):
        upload, data = self.dice.random() < 0.5, self.dice.randbytes(9 << 20)
        here, there = self.box.root / "model", self.node / "model"
        source, target = (here, there) if upload else (there, here)
        source.write_bytes(data)
        request = CopyRequest(cluster="c", upload=upload, sources=(str(source),), target=str(target))
        copies = [self.box.client.copy(request) for _ in range(2)]
        if self.dice.random() < 0.5:
            self.box.kill_engine()
        for operation in reversed(copies):
            self.box.finish(operation)
            assert target.read_bytes() == data
        until(lambda: not list(target.parent.glob(".skytui-part-*")))

    def settle(self):
        for _, gate, *_ in self.jobs.values():
            gate.touch()
        logs = {job: self.box.output("c", job).decode().splitlines() for job in self.jobs}
        began = {job.id: job.started_at for job in self.box.client.jobs("c")}
        for job, (submitted, _, word, linked) in self.jobs.items():
            lines, names = logs[job], {each.partition(":")[0] for each in submitted}
            later = {each for other in self.jobs if began[other] > began[job] for each in self.jobs[other][0]}
            added = {each for each in later if ":" in each and each.partition(":")[0] not in names}
            read = [set(line.split()[1:]) - added for line in lines if line.startswith("read")]
            assert read == [submitted] * 2, (job, lines)
            self.written.add(word)
            self.on_volume |= {linked} if "linked" in lines else set()
        self.jobs = {}
        assert not self.written - words_in(self.node / "sky_workdir")
        assert not self.on_volume - words_in(self.volume)

    def stop_and_start(self):
        self.settle()
        self.box.finish(self.box.client.stop("c"))
        self.launch()

    def down(self):
        self.settle()
        self.box.finish(self.box.client.down("c"))
        self.written = set()
        self.launch()

    def automatic_teardown(self):
        word, client = self.word(), self.box.client
        run = f"mkdir runs; echo '{word}' >result; ln -s ../result runs/last.pt"
        task = Task(run=run, resources=(Resources(cloud="local"),))
        [job_id] = client.managed.launch(ManagedRequest(tasks=(task,), outputs=("runs/*.pt",))).ids
        *_, job = client.follow(ManagedJob, job_id)
        assert words_in(job.output_folder) == {word}


def words_in(folder):
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    texts = (open(path).read() for path in paths if not os.path.islink(path))  # noqa: SIM115
    return {word for text in texts for word in text.split()}


WEIGHTS = {
    World.edit: 12,
    World.rename: 4,
    World.delete: 3,
    World.edit_rows: 4,
    World.submit: 20,
    World.release: 8,
    World.write_by_hand: 3,
    World.settle: 3,
    World.interrupted_copy: 2,
    World.stop_and_start: 1,
    World.down: 1,
    World.automatic_teardown: 1,
}


@seeds(3)
def test_jobs_read_their_own_files_and_nothing_that_was_written_is_lost(sandbox, seed):
    world = World(sandbox, seed)
    for move in world.dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=MOVES):
        print(move.__name__)
        move(world)
    world.settle()
