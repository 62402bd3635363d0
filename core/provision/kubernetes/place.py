"""One namespace of one context, with the settings that apply there."""

import contextlib
import hashlib
from collections.abc import Mapping
from urllib.parse import quote

import msgspec

from core.provision.base import tags, threads
from core.provision.contract import ProviderContext
from core.provision.kubernetes.mirror import Mirror, mirror_of
from core.remote.concurrency import each
from core.remote.kube.api import Json, Query, Refused, api_for
from core.remote.kube.kubeconfig import Kubeconfig, files_of
from core.remote.target import Pod
from skytui.config.pod_config import merge_pods
from skytui.model.cloud_settings.kubernetes import ContextSettings, KubernetesSettings
from skytui.model.errors import BadCredentials, NotSetUp, Scope
from skytui.task.secrets import is_secret

CLOUD = "kubernetes"
_NEEDED = (
    *(f"{verb} pods" for verb in ("create", "list", "watch", "delete", "get")),
    "get pods/log",
    "get pods/portforward",
    "create pods/portforward",  # From Kubernetes 1.35, a WebSocket needs both.
)
_OPTIONAL = (
    ("events", "list watch", "the launch log"),
    ("services", "create get list patch delete", "shared ports"),
    ("secrets", "create delete", "private registries"),
    ("persistentvolumeclaims", "create get list delete", "volumes"),
)


def contexts(context: ProviderContext) -> list[str]:
    """Those that launches use unless the task names one."""
    kubeconfig, allowed = Kubeconfig(files_of(context.caller)), context.settings.kubernetes.allowed_contexts
    if allowed == ("all",):
        return sorted(kubeconfig.names, key=lambda name: name != kubeconfig.current)
    if not (kubeconfig.current if allowed is None else allowed):
        problem = "Your kubeconfig has no current context." if allowed is None else "allowed_contexts is empty."
        fix = f"List some of these in kubernetes.allowed_contexts: {', '.join(kubeconfig.names)}."
        raise NotSetUp(problem, fix=fix, scope=Scope.REGION)
    return list(dict.fromkeys(allowed or [str(kubeconfig.current)]))


class Place:
    def __init__(self, context: ProviderContext, name: str | None, namespace: str | None = None) -> None:
        self.context = context
        self.name = name or contexts(context)[0]
        self.settings = settings_of(context.settings.kubernetes, self.name)
        self._entry = Kubeconfig(files_of(context.caller)).entry(self.name)
        self.namespace = namespace or self.settings.namespace or self._entry.namespace
        self.api = api_for(self._entry, context.caller, context.settings.provision.api_timeout)

    @property
    def id(self) -> str:
        """The same for everyone who reaches this namespace at this address, whatever they may read."""
        return f"{self.namespace}@{hashlib.sha256(self.api.server.encode()).hexdigest()[:8]}"

    @property
    def pods(self) -> Mirror[Json]:
        """This home's."""
        return mirror_of(self.api, self.path("pods"), {"labelSelector": f"{tags.HOME}={self.context.home_id}"}, dict)

    def route_to(self, pod: str) -> Pod:
        caller = self.context.caller
        return Pod(
            context=self.name,
            namespace=self.namespace,
            name=pod,
            kubeconfigs=self._entry.files,
            path=caller.path,
            variables={name: value for name, value in caller.variables.items() if not is_secret(name, value)},
            timeout=self.api.timeout,
        )

    def metadata(self, name: str, labels: Mapping[str, str]) -> Json:
        custom = self.settings.custom_metadata
        return {"name": name, "labels": {**custom.labels, **labels}, "annotations": dict(custom.annotations)}

    def path(self, kind: str, name: str = "") -> str:
        return f"/api/v1/namespaces/{quote(self.namespace, '')}/{kind}/{quote(name, '')}".removesuffix("/")

    async def require_rights(self) -> None:
        allowed = await each(map(self._may, _NEEDED))
        if lacking := [right for right, granted in zip(_NEEDED, allowed, strict=True) if not granted]:
            raise BadCredentials(
                f"In namespace {self.namespace} of context '{self.name}' you may not {', '.join(lacking)}.",
                fix="Set kubernetes.namespace to one of yours, or ask for the `edit` role in it.",
                scope=Scope.REGION,
            )

    async def missing_rights(self) -> list[str]:
        """Return those that only some tasks need, each with what it is for."""

        async def lacking(kind: str, verbs: str, use: str) -> str:
            allowed = await each(self._may(f"{verb} {kind}") for verb in verbs.split())
            denied = [verb for verb, granted in zip(verbs.split(), allowed, strict=True) if not granted]
            return f"{'/'.join(denied)} {kind} (for {use})" if denied else ""

        return list(filter(None, await each(lacking(*row) for row in _OPTIONAL)))

    async def _may(self, right: str) -> bool:
        verb, resource, subresource = (*right.replace("/", " ").split(), "")[:3]
        asked = {"namespace": self.namespace, "verb": verb, "resource": resource, "subresource": subresource}
        path, body = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": {"resourceAttributes": asked}}
        return bool((await threads.reading(self.api.call, "POST", path, None, body)).get("status", {}).get("allowed"))

    async def get(self, kind: str, name: str) -> Json | None:
        try:
            return await threads.reading(self.api.call, "GET", self.path(kind, name))
        except Refused as error:
            if error.status != 404:
                raise
            return None

    async def cluster_wide(self, path: str) -> Json:
        return await threads.reading(self.api.call, "GET", path)

    async def all(self, kind: str, query: Query) -> list[Json]:
        def listing() -> list[Json]:
            return [item for page in self.api.pages(self.path(kind), query) for item in page["items"]]

        return await threads.reading(listing)

    async def ensure(self, kind: str, body: Json) -> Json:
        """Our names are unique, so an object that has this one is from an earlier try."""
        try:
            return await threads.writing(self.api.call, "POST", self.path(kind), {"fieldValidation": "Strict"}, body)
        except Refused as error:
            # Admission comes first, so a quota that the earlier try has filled answers before the name does.
            if error.status == 409 or "exceeded quota" in error.message:
                existing = await self.get(kind, body["metadata"]["name"])
                if existing:
                    return existing
            raise

    async def dry_run(self, kind: str, body: Json) -> Json:
        """Return the object as admission would change it, without making it."""
        return await threads.reading(self.api.call, "POST", self.path(kind), {"dryRun": "All"}, body)

    async def patch(self, kind: str, name: str, changes: Json) -> Json:
        return await threads.writing(self.api.call, "PATCH", self.path(kind, name), None, changes)

    async def delete(self, kind: str, name: str) -> None:
        try:
            await threads.writing(self.api.call, "DELETE", self.path(kind, name))
        except Refused as error:
            if error.status != 404:
                raise

    async def delete_if_made(self, kind: str, name: str) -> None:
        """A user who may neither delete nor read such a thing has made none."""
        try:
            await self.delete(kind, name)
        except Refused:
            exists = None
            with contextlib.suppress(Refused):
                exists = await self.get(kind, name)
            if exists:
                raise


def settings_of(section: KubernetesSettings, context: str) -> ContextSettings:
    own = msgspec.to_builtins(section.context_configs.get(context, ContextSettings()))
    return msgspec.convert(merge_pods(msgspec.to_builtins(section), own), ContextSettings)
