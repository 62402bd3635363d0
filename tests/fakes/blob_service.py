"""Azure Blob Storage's REST API, for one account. It checks signatures and tokens, and its pages have two blobs."""

import base64
import hashlib
import hmac
import json
import re
import time
from datetime import datetime
from xml.sax.saxutils import escape

from werkzeug import Request, Response
from werkzeug.serving import make_ssl_devcert

from tests.fakes.object_store import Served

ACCOUNT, KEY = "account", base64.b64encode(b"s3cret").decode()
TOKEN, USER = "token-of-the-user", "00000000-0000-0000-0000-000000000001"
_SIGNED = ("Content-Encoding", "Content-Language", "Content-Length", "Content-MD5", "Content-Type", "Date")
_SIGNED += ("If-Modified-Since", "If-Match", "If-None-Match", "If-Unmodified-Since", "Range")


class BlobService(Served):
    def __init__(self, tls_folder=None):
        """Tokens are sent only over TLS, for which a client has to trust `certificate`."""
        tls = tls_folder and make_ssl_devcert(str(tls_folder / "blobs"), host="localhost")
        super().__init__("localhost" if tls else "127.0.0.1", tls)
        self.certificate = tls and tls[0]
        self.allows_keys = True  # An account can turn Shared Key off, and `az` still lists its keys.
        self.impostor = None  # A page that a proxy sends in place of every reply.
        self.metadata, self.blobs, self._blocks = {}, {}, {}

    def admit(self, box, *, may_list_keys=True):
        """A user who has only a data role may not."""
        listing = f"echo {KEY}" if may_list_keys else "echo 'ERROR: (AuthorizationFailed) listKeys/action' >&2; exit 1"
        token = json.dumps({"accessToken": TOKEN, "expires_on": int(time.time()) + 3600, "tokenType": "Bearer"})
        program = box.bin / "az"
        program.write_text(f"""#!/bin/sh
            case "$*" in
                *"keys list --account-name {ACCOUNT} "*) {listing};;
                "account get-access-token --resource https://storage.azure.com"*) echo '{token}';;
            esac""")
        program.chmod(0o755)
        box.always_configure(buckets={"endpoints": {"azure": self.endpoint + "/{account}"}})

    def contents(self, name):
        return {key: data.decode() for key, data in self.blobs[name].items()}

    def application(self, environ, start_response):
        request = Request(environ)
        request.get_data()
        reply = Response(self.impostor, mimetype="text/html") if self.impostor else self._refusal(request)
        return (reply or self._answer(request))(environ, start_response)

    def _refusal(self, request):
        login = request.headers.get("Authorization")
        if not login:
            return _refusal(409, "PublicAccessNotPermitted")
        if login == f"Bearer {TOKEN}":
            return None
        if login != f"SharedKey {ACCOUNT}:{_signature(request)}" or request.args.get("comp") == "userdelegationkey":
            return _refusal(403, "AuthenticationFailed")
        return None if self.allows_keys else _refusal(403, "KeyBasedAuthenticationNotPermitted")

    def _answer(self, request):
        name, _, key = request.path.removeprefix(f"/{ACCOUNT}/").partition("/")
        verb, part = request.method, request.args.get("comp")
        if part == "userdelegationkey":
            return _delegation_key(request.get_data(as_text=True))
        if (verb, key, part) == ("PUT", "", None):
            self.blobs[name], self.metadata[name] = {}, {}
        if name not in self.blobs:
            return _refusal(404, "ContainerNotFound")
        if part == "list":
            return self._page(name, request.args)
        if part == "metadata":
            self.metadata[name] = {k: v for k, v in request.headers if re.fullmatch(r"(?i)x-ms-meta-\w+", k)}
        elif part == "block":
            self._blocks[key, request.args["blockid"]] = request.get_data()
        elif part == "blocklist":
            listed = re.findall("<Latest>(.*?)<", request.get_data(as_text=True))
            self.blobs[name][key] = b"".join(self._blocks[key, block] for block in listed)
        elif verb == "PUT" and key:
            self.blobs[name][key] = request.get_data()
        elif verb == "DELETE":
            del self.blobs[name]
        elif key and key not in self.blobs[name]:
            return _refusal(404, "BlobNotFound")
        status = 200 if part == "metadata" else {"PUT": 201, "DELETE": 202}.get(verb, 200)
        return Response(status=status, headers=self.metadata[name])

    def _page(self, name, query):
        blobs = self.blobs[name]
        keys = sorted(
            key for key in blobs if key >= query.get("marker", "") and key.startswith(query.get("prefix", ""))
        )
        listed = "".join(
            f"<Blob><Name>{escape(key)}</Name><Properties><Last-Modified>Thu, 01 Jan 2026 00:00:00 GMT</Last-Modified>"
            f"<Content-Length>{len(blobs[key])}</Content-Length><BlobType>BlockBlob</BlobType>"
            f"<Content-MD5>{base64.b64encode(hashlib.md5(blobs[key]).digest()).decode()}</Content-MD5></Properties></Blob>"
            for key in keys[:2]
        )
        marker = escape("".join(keys[2:3]))
        return _xml(
            f"<EnumerationResults ServiceEndpoint='{self.endpoint}/{ACCOUNT}/' ContainerName='{name}'>"
            f"<Blobs>{listed}</Blobs><NextMarker>{marker}</NextMarker></EnumerationResults>"
        )


def _delegation_key(asked):
    start, expiry = (re.search(f"<{name}>(.*?)<", asked)[1] for name in ("Start", "Expiry"))
    if datetime.fromisoformat(expiry).timestamp() > time.time() + 7 * 86400:
        return _refusal(400, "InvalidXmlNodeValue")
    parts = {"Oid": USER, "Tid": USER, "Start": start, "Expiry": expiry, "Service": "b", "Version": "2021-08-06"}
    listed = "".join(f"<Signed{name}>{value}</Signed{name}>" for name, value in parts.items())
    return _xml(f"<UserDelegationKey>{listed}<Value>ZGVsZWdhdGVk</Value></UserDelegationKey>")


def _xml(text):
    return Response(text, mimetype="application/xml")


def _signature(request):
    ours = "".join(
        f"{name}:{value}\n" for name, value in sorted((k.lower(), v) for k, v in request.headers) if name[:5] == "x-ms-"
    )
    query = "".join(f"\n{name}:{value}" for name, value in sorted(request.args.items()))
    path = request.environ["RAW_URI"].partition("?")[0]
    standard = "".join(f"{re.sub('^0$', '', request.headers.get(name, ''))}\n" for name in _SIGNED)
    text = f"{request.method}\n{standard}{ours}/{ACCOUNT}{path}{query}"
    return base64.b64encode(hmac.digest(b"s3cret", text.encode(), "sha256")).decode()


def _refusal(status, code):
    return Response(status=status, headers={"x-ms-error-code": code})
