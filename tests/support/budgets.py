"""Uses a budget up without waiting for it."""

import shlex
import subprocess

from msgspec.structs import replace

from core.engine.state.records import Placement
from core.store.records import Store
from skytui.client.calls import Client

_EARLIER = """
import glob, json, os, sys
for path in glob.glob(sys.argv[1] + "/.skytui-node/*/budget.json"):
    budget = json.load(open(path))
    budget["deadline"] -= float(sys.argv[2])
    with open(path + ".new", "w") as file:
        json.dump(budget, file)
    os.replace(path + ".new", path)
"""


def let_pass(box, name, seconds, vms=()):
    """Stops the engine. Its records, `local` nodes and `vms` are then as if the cluster had run that much longer."""
    Client(box.home, box.caller).stop_engine()
    store = Store(box.home.database)
    cluster, placement = next(pair for pair in store.live_clusters(Placement) if pair[0].name == name)
    since, latest = cluster.budget.since, cluster.periods[-1]
    passed = replace(latest, start=since - seconds, end=since)
    counted = (replace(each, start=max(each.start, since)) for each in cluster.periods if (each.end or since) >= since)
    aged = replace(cluster, periods=(passed, *counted), budget=replace(cluster.budget, since=passed.start))
    with store.transaction():
        store.save_cluster(aged, placement)
    store.close()
    subprocess.run(["python3", "-c", _EARLIER, f"{box.home.local_nodes}/*", str(seconds)], check=True)
    for vm in vms:
        vm.root(shlex.join(["python3", "-c", _EARLIER, "/home/ubuntu", str(seconds)]))
