"""The script with which a pod ends its own bill, using the key that RunPod gives it for itself alone."""

import shlex

from core.provision.container_start import STATE

# What a pod's key may do differs between accounts. A stop ends the bill too, since our pods have no volume disk.
_PROGRAM = """\
import http.client, json, sys, urllib.request
endpoint, pid = sys.argv[1:]
with open("/proc/%s/environ" % pid, errors="replace") as file:
    given = dict(entry.partition("=")[::2] for entry in file.read().split("\\0"))
pod, key = given["RUNPOD_POD_ID"], given["RUNPOD_API_KEY"]
headers = {"Authorization": "Bearer " + key, "Content-Type": "application/json", "User-Agent": "skytui"}
rest, graphql = endpoint + "/pods/" + pod, endpoint.rpartition("/")[0] + "/graphql"
for method, url, body in (
    ("DELETE", rest, None),
    ("POST", graphql, {"query": "mutation { podTerminate(input: {podId: %s}) }" % json.dumps(pod)}),
    ("POST", rest + "/action", {"action": "stop"}),
    ("POST", graphql, {"query": "mutation { podStop(input: {podId: %s}) { id } }" % json.dumps(pod)}),
):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
    try:
        reply = urllib.request.urlopen(request, timeout=30).read()
        if url != graphql or not json.loads(reply).get("errors"):
            sys.exit()
    except (OSError, ValueError, http.client.HTTPException) as error:
        print(method, url, error, file=sys.stderr)
sys.exit("RunPod does not let this pod terminate or stop itself")
"""


def script(endpoint: str) -> str:
    return f"""\
pid=$(cat {STATE}/pid 2>/dev/null || cat /tmp{STATE}/pid)
python=$(command -v python3 || command -v python3.11 || command -v python)
exec "$python" -I -c {shlex.quote(_PROGRAM)} {shlex.quote(endpoint.rstrip("/"))} "$pid"
"""
