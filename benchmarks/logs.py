"""The app while it shows logs that are fast, live or huge."""

import random
import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.app import scroll, show_jobs
from benchmarks.driving import ESCAPE, Driver, megabytes
from benchmarks.figures import Figure, medians, percentile_95
from benchmarks.homes import stocked_home, stored_jobs
from tests.support.sandbox import Sandbox

LINES_A_SECOND = 50_000
ROUNDS, PRESSES = 4, 40

# It floods while the file `switch` holds "on", and ends when it holds "end".
FLOOD = f"""
import pathlib, sys, time
switch, count, seconds = pathlib.Path(sys.argv[1]), 0, 0
print("all-quiet", flush=True)
while (state := switch.read_text()) != "end":
    start = time.time()
    due = int(seconds * {LINES_A_SECOND})
    sys.stdout.write("".join("%d loss=0.4821 lr=0.0003 grad_norm=1.27\\n" % number for number in range(count, due)))
    sys.stdout.flush()
    count = due
    switch.with_suffix(".draft").write_text(str(count))
    switch.with_suffix(".draft").replace(switch.with_suffix(".count"))
    time.sleep(0.01 if state == "on" else 0.2)
    seconds += (time.time() - start) * (state == "on")
print(count)
"""

# The second line keeps the time out of the table's LAST LINE column, so that only the log can show it.
CLOCK = """
import random, time
while True:
    time.sleep(random.uniform(0.2, 0.4))
    print("printed-at-%.4f;\\n." % time.time(), flush=True)
"""


def flood() -> Iterator[Figure]:
    scrolling, filtering = defaultdict(list), defaultdict(list)
    with stocked_home() as box:
        switch = box.write("switch", "off")
        box.launch("live", name="deluge", run=f"{sys.executable} {box.write('flood.py', FLOOD)} {switch}")
        with Driver(box) as app:
            show_jobs(app)
            app.wait_for("all-quiet")
            for state in ["off", "on"] * ROUNDS:  # In turns, so that a busy moment slows both alike.
                switch.write_text(state)
                app.rest(1)
                scrolling[state] += scroll(app, PRESSES)
                filtering[state] += _filter_beside_the_log(app)
                assert state == "off" or _lines_behind(app, box) < LINES_A_SECOND, "the screen fell behind"
            switch.write_text("end")
        *_, last = box.client.logs("live", tail=1)
        with box.home.job_log(last.job.cluster_id, last.job.id).open("rb") as log:
            in_order = 0
            for line in log:
                in_order += line.startswith(b"%d loss=" % in_order)
    for kind, times in {"scrolling": scrolling, "filtering beside the log": filtering}.items():
        loud, quiet = percentile_95(times["on"]), percentile_95(times["off"])
        yield Figure(f"Key to repaint in a flood, {kind} (p95)", loud, "ms", quiet, "quiet", limit=2)
    yield Figure(f"Lines lost on disk, of {int(line):,}", int(line) - in_order, "lines", limit=0)


def _filter_beside_the_log(app: Driver) -> list[float]:
    """Scrolling selects other jobs. This keeps the live one selected, so its log is painted all the while."""
    app.type("g", "/", "deluge")
    times = []
    for _ in range(PRESSES):
        times.append(app.press("|", "step-"))  # An empty alternative matches every row.
        app.rest(random.uniform(0.05, 0.15))
        app.send("\x7f")
        app.rest(random.uniform(0.1, 0.2))
    app.type(ESCAPE, "g")
    return times


def _lines_behind(app: Driver, box: Sandbox) -> int:
    """Between what the job has printed and the screen."""
    app.rest(0.5)
    shown = int(re.findall(rb"(\d+) loss=", app.output[-50_000:])[-1])
    return int(box.project.joinpath("switch.count").read_text()) - shown


def latency() -> Iterator[Figure]:
    with stocked_home() as box:
        box.launch("live", run=f"{sys.executable} {box.write('clock.py', CLOCK)}")
        with Driver(box) as app:
            show_jobs(app)
            start, delays = time.time(), {}
            while len(delays) < 50:
                since = len(app.output)
                assert app.read(10), "no line came"
                now = time.time()
                for stamp in map(float, re.findall(rb"printed-at-([\d.]+);", app.output[max(0, since - 40) :])):
                    if stamp > start:
                        delays.setdefault(stamp, 1000 * (now - stamp))
    yield Figure("A line printed on a node to the screen", statistics.median(delays.values()), "ms", limit=150)


def big_log() -> Iterator[Figure]:
    megabyte = b"".join(
        b"%06d \x1b[32mloss\x1b[0m=0.4821 lr=0.0003 grad_norm=1.27 tok/s=91\n" % n for n in range(16384)
    )
    with stocked_home() as box:
        jobs = stored_jobs()
        for job, size in ((jobs[1], 1), (jobs[3], 1024)):
            path = box.home.job_log(job.cluster_id, job.id)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as log:
                log.writelines([*[megabyte] * size, b"end-of-%d-MB\n" % size])
        with Driver(box) as app:

            def open_log(key: str, size: int, back: str) -> float:
                """From the job between the two. `l` skips the pause that details take to follow the cursor."""
                took = app.press(key + "l", f"end-of-{size}-MB")
                app.type("", ESCAPE, back)
                return took

            show_jobs(app)
            app.type("j", "j")
            open_log("k", 1, "j")
            before = megabytes(app.process.pid)
            small, big = medians(lambda: open_log("k", 1, "j"), lambda: open_log("j", 1024, "k"))
            grown = megabytes(app.process.pid, "VmHWM") - before
    yield Figure("Opening a 1 GB log at its end", big, "ms", small, "1 MB log", limit=2)
    yield Figure("Memory added by a 1 GB log", grown, "MB", limit=50)
