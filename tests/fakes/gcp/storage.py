"""Cloud Storage's JSON API, held to Google's own description of it. Its pages have two objects."""

import base64
import hashlib
import json

from werkzeug import Request, Response

from tests.fakes.gcp.discovery import api
from tests.fakes.object_store import Served

_METHODS = [
    *(f"storage.buckets.{verb}" for verb in ("insert", "get", "patch", "delete")),
    *(f"storage.objects.{verb}" for verb in ("list", "get", "insert", "delete")),
]


class Storage(Served):
    def __init__(self):
        super().__init__("127.0.0.1")
        self.labels, self.objects = {}, {}
        self.retention = {}  # Seconds for which each bucket keeps what was deleted or overwritten.
        self.demands_retention = False  # An organisation's policy can.

    def admit(self, box):
        login = {"type": "authorized_user", "client_id": "id", "client_secret": "dummy", "refresh_token": "s3cret"}
        path = box.user_home / ".config/gcloud/application_default_credentials.json"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(login))
        gcp = {"token_endpoint": f"{self.endpoint}/token", "project_id": "project"}
        box.always_configure(gcp=gcp, buckets={"endpoints": {"gcs": self.endpoint}})

    def contents(self, name):
        return {key: data.decode() for key, data in self.objects[name].items()}

    def application(self, environ, start_response):
        status, body = self._answer(Request(environ))
        body = {"error": {"message": "Refused."}} if status >= 400 else body
        return Response(json.dumps(body), status, mimetype="application/json")(environ, start_response)

    def _answer(self, request):
        if request.path == "/token":
            return 200, {"access_token": "good", "expires_in": 3599}
        path = request.environ["RAW_URI"].partition("?")[0].removeprefix("/upload")
        method, values = api("storage").route(request.method, path, _METHODS)
        uploads = method == "storage.objects.insert"
        body = {} if uploads else request.get_json(silent=True)
        api("storage").check_request(method, values | request.args.to_dict(), body)
        name, key = values.get("bucket") or body["name"], request.args.get("name") or request.path.partition("/o/")[2]
        if name not in self.objects and method != "storage.buckets.insert":
            return 404, None
        if request.headers.get("Authorization") != "Bearer good":
            return 401, None
        status, reply = self._carry_out(method.removeprefix("storage."), name, key, body, request)
        if reply:
            api("storage").check_reply(method, reply)
        return status, reply

    def _carry_out(self, method, name, key, body, request):
        if method == "buckets.insert":
            seconds = int(body.get("softDeletePolicy", {}).get("retentionDurationSeconds", 7 * 86400))
            if self.demands_retention and not seconds:
                return 412, None
            self.retention[name] = seconds
        objects = self.objects.setdefault(name, {})
        if method == "buckets.delete":
            return (409, None) if objects else (204, self.objects.pop(name))
        if method.startswith("buckets."):
            self.labels.setdefault(name, {}).update((body or {}).get("labels", {}))
            return 200, {"name": name, "labels": self.labels[name]}
        if method == "objects.list":
            after, prefix = request.args.get("pageToken", ""), request.args.get("prefix", "")
            keys = sorted(key for key in objects if key > after and key.startswith(prefix))
            more = {"nextPageToken": keys[1]} if keys[2:] else {}
            return 200, {"items": [_described(key, objects[key]) for key in keys[:2]], **more}
        if method == "objects.insert":
            objects[key] = request.get_data()
        if key not in objects:
            return 404, None
        described = _described(key, objects[key])
        if method == "objects.delete":
            del objects[key]
            return 204, None
        return 200, described


def _described(key, data):
    md5 = base64.b64encode(hashlib.md5(data).digest()).decode()
    return {"name": key, "size": str(len(data)), "md5Hash": md5, "generation": "1", "updated": "2026-01-01T00:00:00.1Z"}
