import contextlib
import socket
import threading
from urllib.parse import urlsplit

import pytest


@contextlib.contextmanager
def relay(hosts, server):
    """Make the API server's loopback port answer on the hosts' network too."""
    address = (urlsplit(server).hostname, urlsplit(server).port)
    with hosts.entered():
        listener = socket.create_server(address)

    def carry(source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                ends = (listener.accept()[0], socket.create_connection(address))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=carry, args=pair, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relayed(hosts, namespace):
    with relay(hosts, namespace.cluster.address["server"]):
        yield namespace


def test_a_full_cluster_fails_over_to_aws(relayed, sky):
    aws, box = sky.open("aws"), sky.box
    relayed.admit(box)
    # Pods that want the same port of the one node: the first fills the cluster, for this test alone.
    container = {"name": "node", "image": "localhost/node:test", "ports": [{"containerPort": 1, "hostPort": 31999}]}
    relayed.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hog"}, "spec": {"containers": [container]}})
    relayed.kubectl("wait", "--for=condition=PodScheduled", "pod/hog")
    box.configure(kubernetes={"provision_timeout": 1, "pod_config": {"spec": {"containers": [container]}}})
    launched = box.run("launch", "-y", "-c", "moved", "echo hi")
    assert launched.stdout == "hi\n"
    assert "no capacity: Node 0 was not scheduled after 1 s: 0/1 nodes are available" in launched.stderr
    assert box.cluster("moved").infra.startswith("aws/")
    assert len(aws.machines()) == 1
    assert list(relayed.get("pods")) == ["hog"]
