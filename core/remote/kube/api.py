"""Makes blocking calls to one context's API server. Every error rules out that context and no other."""

import json
import threading
import time
from collections.abc import Generator, Mapping
from typing import Any
from urllib.parse import urlencode

import msgspec

from core.remote.kube.kubeconfig import Entry
from core.remote.kube.session import Session, open_session
from core.remote.programs import caller_environment
from skytui.backoff import Backoff
from skytui.model.errors import BadCredentials, BadRequest, Offline, ProviderError, Scope, Transient
from skytui.model.requests import Caller

Json = dict[str, Any]
Query = Mapping[str, str | int]
_RETRIES = 2
_PAGE = 500
_apis: dict[bytes, "Api"] = {}


class Refused(BadRequest):
    """The API server itself rejected the request."""

    status = 0


def api_for(entry: Entry, caller: Caller, timeout: float) -> "Api":
    """Return one Api for all callers with the same credentials, so that they share tokens, connections and watches."""
    environment = caller_environment(caller) | caller.variables
    key = msgspec.json.encode((entry, entry.user.get("exec") and environment, float(timeout)), order="sorted")
    return _apis.setdefault(key, Api(entry, environment, timeout))


class Api:
    def __init__(self, entry: Entry, environment: Mapping[str, str], timeout: float) -> None:
        self.name = entry.name
        self.server: str = entry.cluster["server"].rstrip("/")
        self.timeout = timeout
        self._entry = entry
        self._environment = environment
        self._session: Session | None = None
        self._failure: tuple[float, BadCredentials] | None = None
        self._opening = threading.Lock()

    def session(self, rejected: Session | None = None) -> Session:
        """Return a current session. A credential plugin runs once for all who wait for it, even if it fails."""
        asked_at = time.monotonic()
        with self._opening:
            if self._failure and self._failure[0] > asked_at:
                raise self._failure[1]
            if self._session is None or self._session is rejected or time.time() > self._session.expires_at:
                try:
                    self._session = open_session(self._entry, self._environment, self.timeout)
                except BadCredentials as error:
                    self._failure = (time.monotonic(), error)
                    raise
            return self._session

    def call(self, method: str, path: str, query: Query | None = None, body: Json | None = None) -> Json:
        """Send a request, and retry it if it fails before its timeout. Our objects have names, so a repeat is safe."""
        backoff = Backoff(0.25)
        for _ in range(_RETRIES):
            began = time.monotonic()
            try:
                return self._call_once(method, path, query, body)
            except Transient:
                if time.monotonic() - began >= self.timeout:
                    raise
            time.sleep(backoff.next())
        return self._call_once(method, path, query, body)

    def pages(self, path: str, query: Query) -> Generator[Json, None, None]:
        more: Query = {}
        while True:
            page = self.call("GET", path, {**query, "limit": _PAGE, **more})
            if not isinstance(page.get("items"), list) or "metadata" not in page:
                raise self._unanswered("its answer was not a list")
            yield page
            more = {"continue": page["metadata"].get("continue")}
            if not more["continue"]:
                return

    def lines(self, path: str, query: Query, silence: float) -> Generator[bytes, None, None]:
        """Yield the lines of a watch or a log as they come."""
        from urllib3.exceptions import HTTPError

        reply, rest = self._send("GET", path, query, None, silence), b""
        try:
            for chunk in reply.stream():
                *whole, rest = (rest + chunk).split(b"\n")
                yield from whole
        except (HTTPError, OSError) as error:
            raise self._unanswered(cause_of(error)) from error
        finally:
            reply.close()

    def error_for(self, status: int, body: bytes) -> ProviderError:
        if status == 401:
            fix = "Log in to the cluster again, or get a new kubeconfig."
            return BadCredentials(f"Context '{self.name}' refuses your credentials.", fix=fix, scope=Scope.REGION)
        answer = _object(body) or {}
        message = str(answer.get("message", "")).removesuffix(".")
        if answer.get("kind") != "Status" or status == 429 or status >= 500:
            return self._unanswered(f"status {status}" + (f", {message}" if message else ""))
        error = Refused(f"{message}.", scope=Scope.REGION)
        error.status = status
        return error

    def unreachable(self, error: BaseException) -> ProviderError:
        cause = cause_of(error)
        if "certificate" in cause:
            message = f"No trusted connection to context '{self.name}' at {self.server}: {cause}."
            return BadCredentials(message, fix="Get your kubeconfig again.", scope=Scope.REGION)
        message = f"Cannot reach context '{self.name}' at {self.server}: {cause}."
        return Offline(message, fix="Check the cluster, your network and any VPN.", scope=Scope.REGION)

    def _call_once(self, method: str, path: str, query: Query | None, body: Json | None) -> Json:
        answer = _object(self._content(self._send(method, path, query, body, self.timeout)))
        if answer is None:
            raise self._unanswered("its answer was not JSON")
        return answer

    def _send(self, method: str, path: str, query: Query | None, body: Json | None, silence: float) -> Any:
        session = self.session()
        url = self.server + path + (f"?{urlencode(query)}" if query else "")
        reply = self._request(session, method, url, body, silence)
        if reply.status == 401:  # A token can be withdrawn before its time.
            self._content(reply)
            reply = self._request(self.session(rejected=session), method, url, body, silence)
        if reply.status >= 300:
            raise self.error_for(reply.status, self._content(reply))
        return reply

    def _request(self, session: Session, method: str, url: str, body: Json | None, silence: float) -> Any:
        from kubernetes.client.exceptions import ApiException
        from urllib3 import HTTPHeaderDict, exceptions

        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = HTTPHeaderDict([*session.headers, ("Content-Type", kind), ("User-Agent", "skytui")])
        try:
            return session.client.call_api(
                method, url, headers, body, _request_timeout=(self.timeout, silence)
            ).response
        except (exceptions.ConnectTimeoutError, exceptions.ProxyError, exceptions.LocationValueError) as error:
            raise self.unreachable(error) from error
        except (ApiException, exceptions.HTTPError, OSError) as error:
            if "certificate" in cause_of(error):
                raise self.unreachable(error) from error
            raise self._unanswered(cause_of(error)) from error

    def _content(self, reply: Any) -> bytes:
        from urllib3.exceptions import HTTPError

        try:
            return bytes(reply.data)
        except (HTTPError, OSError) as error:
            raise self._unanswered(cause_of(error)) from error

    def _unanswered(self, cause: str) -> Transient:
        return Transient(f"Context '{self.name}' gave no usable answer: {cause}.", scope=Scope.REGION)


def cause_of(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(getattr(error, "strerror", None) or error).lower().partition(" (_ssl.c")[0].removesuffix(".")


def _object(body: bytes) -> Json | None:
    try:
        answer = json.loads(body)
    except ValueError:
        return None
    return answer if isinstance(answer, dict) else None
