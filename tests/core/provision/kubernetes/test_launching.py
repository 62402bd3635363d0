"""Clusters on a real Kubernetes, through the real command, app and engine."""

import hashlib
import json
import os
import subprocess
import urllib.request

from skytui.model.resources import Autostop
from tests.support.app_terminal import ENTER, Terminal
from tests.support.clouds import becomes
from tests.support.kube import CONTEXT
from tests.support.remote import run_as_if_remote
from tests.support.waiting import until

TALK = """
num_nodes: 2
resources: {infra: "k8s/%s", cpus: 0.2+, memory: 1, ports: 8080, labels: {team: vision}}
run: |
  python3 - <<'END'
  import os, socket, time
  head = os.environ["SKYPILOT_NODE_IPS"].split()[0]
  if os.environ["SKYPILOT_NODE_RANK"] == "0":
      said, name = socket.create_server(("", 9000)).accept()[0].recv(999).decode().split("@")
      assert socket.gethostbyname(name) == os.environ["SKYPILOT_NODE_IPS"].split()[1]
      print("heard", said)
  else:
      while (peer := socket.socket()).connect_ex((head, 9000)):
          time.sleep(0.05)
      peer.sendall(b"rank 1, CUDA " + os.environb[b"CUDA_VERSION"] + b"@" + socket.getfqdn().encode())
  END
  [ $SKYPILOT_NODE_RANK = 1 ] || for peer in $SKYPILOT_NODE_IPS; do ssh $peer 'echo launched on $(hostname)'; done
  type -P uv && toolkit
"""


def test_two_pods_talk_and_take_shells_files_and_ports_without_kubectl(kube, namespace):
    kube.configure(kubernetes={"ports": "nodeport", "custom_metadata": {"annotations": {"cost-centre": "7"}}})
    output = kube.run("launch", "-y", "-c", "Two_Pods", kube.write("task.yaml", TALK % CONTEXT)).stdout
    assert "heard rank 1, CUDA 12.8.1" in output
    assert output.count("from the toolkit") == 2
    assert kube.json("status")[0]["infra"] == f"kubernetes/{CONTEXT}"
    for pod in namespace.get("pods").values():
        assert f"launched on {pod['metadata']['name']}" in output
        wanted = {"cost-centre": "7", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
        wanted |= {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}
        assert wanted.items() <= pod["metadata"]["annotations"].items()
        assert pod["metadata"]["labels"]["team"] == "vision"
        sizes = {"requests": {"cpu": "200m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
        assert pod["spec"]["containers"][0]["resources"] == sizes
    assert kube.run("exec", "Two_Pods", "df -m --output=size /dev/shm").stdout.split()[-1] == "1024"

    kube.run(
        "launch", "-y", "-d", "-c", "Two_Pods", "--ports", "8081", "echo served >page; python3 -m http.server 8081"
    )
    endpoints = kube.json("status", "Two_Pods", "--endpoints")
    assert list(endpoints) == ["8080", "8081"]
    fetch = f"python3 -c \"import urllib.request as u; print(u.urlopen('http://{endpoints['8081']}/page').read())\""
    until(lambda: "served" in kube.run("ssh", "Two_Pods-worker1", "--", fetch, expect=None).stdout)
    assert "served" in run_as_if_remote(kube, "ssh", "Two_Pods-worker1", "--", fetch).stdout
    assert "cannot be stopped" in kube.run("stop", "-y", "Two_Pods", expect=1).stderr

    with Terminal(kube.command(), kube.env, kube.project) as terminal:
        terminal.sees("● UP", "s shell")
        terminal.send("s")
        terminal.sees("Opening a shell", "root@two-pods")
        terminal.send("test -t 0 && toolkit" + ENTER)
        terminal.sees("from the toolkit")
        terminal.send("exit" + ENTER)
        terminal.sees("1 Clusters", "● UP")

    # Plain OpenSSH, with no engine and none of the user's variables, and more bytes than any buffer holds.
    kube.client.stop_engine()
    blob = os.urandom(8 << 20)
    options = ["-F", kube.home.ssh_config]
    bare = {"env": {"PATH": "/usr/bin:/bin"}, "check": True, "capture_output": True}
    subprocess.run(["scp", *options, kube.write("blob", blob), "Two_Pods:"], **bare)
    echoed = subprocess.run(["ssh", *options, "Two_Pods", 'echo "$AWKWARD" >&2; cat blob'], **bare)
    assert hashlib.sha256(echoed.stdout).digest() == hashlib.sha256(blob).digest()
    assert echoed.stderr == b'it\'s "a"\n$b\n'

    kube.run("down", "-y", "Two_Pods")
    assert not namespace.get("pods,services")


def test_a_port_gets_no_service_until_it_is_shared(kube, namespace):
    serve = "echo served >page; python3 -u -m http.server -b 127.0.0.1 8080"
    launched = kube.run("launch", "-yd", "-c", "web", "--infra", "k8s", "--cpus", "0.2+", "--ports", 8080, serve)
    assert "port 8080 forwarded only to you" in launched.stderr
    assert not namespace.get("services")
    kube.wait_for_output("web", "Serving")
    endpoint = kube.run("status", "--endpoint", 8080, "web").stdout.strip()
    assert urllib.request.urlopen(f"http://{endpoint}/page").read() == b"served\n"
    kube.run("exec", "web", "--allow-from", "198.51.100.0/24", "-d", "true")
    (service,) = namespace.get("services").values()
    assert service["spec"]["loadBalancerSourceRanges"] == ["198.51.100.0/24"]
    refused = kube.run("exec", "web", "--ports", 8081, "--allow-from", "0.0.0.0/0", "true", expect=1)
    assert "open to the same networks" in refused.stderr


def test_a_file_outlives_autodown_in_a_volume_and_a_deleted_pod_ends_its_cluster(kube, namespace):
    kube.run("volumes", "apply", "-y", "-n", "data", "--type", "k8s-pvc", "--infra", "k8s", "--size", "1")
    volumes = {"~/data": {"name": "data", "sub_path": "runs"}, "/scratch": {"size": "1Gi"}}
    task = {"volumes": volumes, "run": "echo kept >~/data/note; until [ -e /scratch/go ]; do sleep 0.1; done"}
    kube.run("launch", "-yd", "-c", "writer", "-i0", "--down", kube.write("writer.yaml", json.dumps(task)))
    assert kube.cluster("writer").autostop == Autostop(idle_minutes=0, down=True)
    assert "writer" in kube.run("volumes", "delete", "-y", "data", expect=1).stderr
    kube.client.stop_engine()
    (pod,) = namespace.get("pods")
    namespace.kubectl("exec", pod, "--", "touch", "/scratch/go")
    # The scheduler counts nothing against a pod in this phase.
    until(lambda: namespace.get("pods")[pod]["status"]["phase"] == "Succeeded")
    becomes(kube, "writer", "TERMINATED", "autodown")
    assert not namespace.get("pods")
    until(lambda: len(namespace.get("pvc")) == 1)

    task = {"volumes": {"/mnt/data": "data"}, "run": "cat /mnt/data/runs/note"}
    assert kube.run("launch", "-y", "-c", "reader", kube.write("reader.yaml", json.dumps(task))).stdout == "kept\n"
    namespace.kubectl("delete", "pods", "--all")
    becomes(kube, "reader", "TERMINATED", "its pod was deleted outside skytui")
    kube.run("volumes", "delete", "-y", "data")
    until(lambda: not namespace.get("pvc"))
