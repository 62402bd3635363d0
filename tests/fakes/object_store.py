"""moto's S3 behind a front that knows keys and public buckets, and that can hold uploads back or refuse them."""

import itertools
import logging
import threading

from werkzeug import Response
from werkzeug.serving import make_server

from tests.fakes.aws.wire import Call, Refused, moto

KEY, SECRET = "AKIABUCKETS", "s3cret-of-the-buckets"
_names = itertools.count(1)  # moto's state lasts as long as the process.


class Served:
    """A WSGI application, `self.application`, on an address of this side."""

    def __init__(self, address, tls=None):
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self._server = make_server(address, 0, self.application, threaded=True, ssl_context=tls)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.endpoint = f"{'https' if tls else 'http'}://{address}:{self._server.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class ObjectStore(Served):
    def __init__(self, address="127.0.0.1"):
        import boto3

        moto()
        super().__init__(address)
        self.keys = {KEY, "AKIAOWNER"}
        self.keys_seen = set()
        self.public = set()
        self.downloads = {}  # Path: content, for what is not S3.
        self.refuses_uploads = False
        self.keys_only_here = False  # As with a policy that admits only the office's address.
        self.has_tags = True
        self.uploads = []  # As they arrive.
        self.listed = []  # The bucket of each listing of a top folder.
        self.open = threading.Event()  # Uploads wait for it.
        self.open.set()
        owner = {"aws_access_key_id": "AKIAOWNER", "aws_secret_access_key": "x"}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.endpoint, **owner)

    def admit(self, box, **settings):
        """Give the user its endpoint and a key."""
        (box.user_home / ".aws").mkdir(exist_ok=True)
        if not (path := box.user_home / ".aws" / "credentials").exists():
            path.write_text(f"[default]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")
        nowhere = f"{self.endpoint}/release/rclone-{{os}}.zip"
        box.always_configure(buckets={"endpoints": {"s3": self.endpoint}, "rclone_url": nowhere, **settings})

    def name(self):
        return f"bucket-{next(_names)}"

    def bucket(self, objects=(), *, public=False):
        name = self.name()
        self.client.create_bucket(Bucket=name)
        for key, text in dict(objects).items():
            self.client.put_object(Bucket=name, Key=key, Body=text.encode())
        self.public |= {name} if public else set()
        return name

    def contents(self, name):
        keys = [each["Key"] for each in self.client.list_objects_v2(Bucket=name).get("Contents", ())]
        return {key: self.client.get_object(Bucket=name, Key=key)["Body"].read().decode() for key in keys}

    def exists(self, name):
        return any(each["Name"] == name for each in self.client.list_buckets()["Buckets"])

    def application(self, environ, start_response):
        try:
            reply = self._answer(Call(environ))
        except Refused as refused:
            reply = refused.reply("s3")
        return reply(environ, start_response)

    def _answer(self, call):
        request = call.request
        name, _, key = request.path[1:].partition("/")
        if name == "release":
            return Response(self.downloads[key]) if key in self.downloads else Response(status=404)
        self.keys_seen.add(call.key)
        if call.key and call.key not in self.keys:
            raise Refused("InvalidAccessKeyId", status=403)
        if self.keys_only_here and request.remote_addr not in self.endpoint.replace(":", "/").split("/"):
            raise Refused("AccessDenied", "Access Denied", 403)
        if not call.key:
            if self.exists(name) and (name not in self.public or request.method not in ("GET", "HEAD")):
                raise Refused("AccessDenied", "Access Denied", 403)
            request.environ["HTTP_AUTHORIZATION"] = "AWS4-HMAC-SHA256 Credential=AKIAOWNER/20260101/us-east-1/s3/x"
        if request.args.get("prefix") == "":
            self.listed.append(name)
        if "tagging" in request.args and not self.has_tags:
            raise Refused("NotImplemented", status=501)
        if request.method == "PUT" and key and call.key != "AKIAOWNER":
            self.uploads.append(key)
            self.open.wait()
            if self.refuses_uploads:
                raise Refused("AccessDenied", "Access Denied", 403)
        return call.to_moto()

    def __exit__(self, *_):
        self.open.set()
        super().__exit__()
