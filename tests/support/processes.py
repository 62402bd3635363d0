import shlex

from core.agent.base import processes


def alive(*pids):
    return {process.pid for process in processes.table()} & {int(pid) for pid in pids}


def of_node(node):
    """Everything that runs for a local node, its SSH server included."""
    return [process for process in processes.table() if f"/{node.id} " in process.text]


def gate(path):
    """A line of shell that waits until the test creates `path`."""
    return f"until [ -e {shlex.quote(str(path))} ]; do sleep 0.05; done"
