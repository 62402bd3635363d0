"""How much a launch on Kubernetes adds to what Kubernetes itself takes."""

import itertools
import time
from collections.abc import Iterator

from benchmarks.commands import to_output
from benchmarks.figures import Figure, Skipped, medians
from benchmarks.homes import scratch_home
from tests.support import kube

RUNS = 7


def launch() -> Iterator[Figure]:
    if reason := kube.unavailable():
        raise Skipped(reason)
    from kubernetes import client, config, stream, watch

    with kube.running() as cluster, kube.Namespace(cluster) as namespace, scratch_home() as box:
        namespace.admit(box)
        api = client.CoreV1Api(config.new_client_from_config_dict(namespace.kubeconfig()))
        numbers, starts = itertools.count(), itertools.count()

        def wait_for_phase() -> None:
            """The kubelet looks at its containers once a second, and the last pod's deletion ended at such a look."""
            this_round = next(starts) // 3
            time.sleep(this_round % RUNS / RUNS)

        def bare_pod() -> float:
            name = f"bare-{next(numbers)}"
            spec = {"containers": [{"name": "it", "image": kube.IMAGE}], "terminationGracePeriodSeconds": 1}
            wait_for_phase()
            start = time.perf_counter()
            api.create_namespaced_pod(namespace.name, {"metadata": {"name": name}, "spec": spec})
            changes = watch.Watch().stream(
                api.list_namespaced_pod, namespace.name, field_selector=f"metadata.name={name}"
            )
            next(change for change in changes if change["object"].status.phase == "Running")
            execute = api.connect_get_namespaced_pod_exec
            assert stream.stream(execute, name, namespace.name, command=["echo", "output"], stdout=True) == "output\n"
            took = time.perf_counter() - start
            changes.close()
            namespace.kubectl("delete", "pod", name)
            return 1000 * took

        def first() -> float:
            box.run("engine", "stop")  # So that it has neither the SDK loaded nor any listing.
            box.run("engine", "start")
            return later()

        def later() -> float:
            wait_for_phase()
            took = to_output(box, box.command("launch", "-y", "-c", "bench", "--infra", "k8s", "echo output"))
            box.run("down", "-y", "bench")
            return took

        plain, *times = medians(bare_pod, first, later, runs=RUNS)
        for which, took in zip(("An engine's first", "A later"), times, strict=True):
            measure = f"{which} `launch` on Kubernetes to first output"
            yield Figure(measure, took, "ms", plain, "bare pod and one exec", limit=2)
