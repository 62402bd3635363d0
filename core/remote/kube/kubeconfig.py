"""Reads and merges the caller's kubeconfig files as kubectl does. The SDK lets the last current-context win."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from skytui.model.errors import BadCredentials, NotSetUp, Scope
from skytui.model.requests import Caller

_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Entry(Struct, frozen=True):
    """Holds one context's settings, with absolute paths."""

    name: str
    namespace: str
    cluster: dict[str, Any]
    user: dict[str, Any]
    files: tuple[str, ...]


class _Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str | None = None


class _Named(Struct):
    name: str
    context: _Context | None = None
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None


class _File(Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[_Named] | None = None
    clusters: list[_Named] | None = None
    users: list[_Named] | None = None


def files_of(caller: Caller) -> tuple[str, ...]:
    paths = filter(None, (caller.variables.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep))
    return tuple(os.path.join(caller.cwd, caller.expand_home(path)) for path in paths)


class Kubeconfig:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = tuple(dict.fromkeys(filter(os.path.isfile, paths)))
        files = [_read(path) for path in self._paths]
        self.current = next((file.current_context for file in files if file.current_context), None)
        self._contexts = {each.name: each.context for file in files[::-1] for each in file.contexts or ()}
        self._clusters = {each.name: each.cluster for file in files[::-1] for each in file.clusters or ()}
        self._users = {each.name: each.user for file in files[::-1] for each in file.users or ()}
        self.names = sorted(self._contexts)
        if not self.names:
            raise NotSetUp(
                f"There is no Kubernetes context in {' or '.join(dict.fromkeys(paths))}.",
                fix="Save your cluster's kubeconfig as ~/.kube/config, or set KUBECONFIG.",
                scope=Scope.REGION,
            )

    def entry(self, name: str) -> Entry:
        context = self._contexts.get(name)
        if context is None:
            raise _mistake(f"Your kubeconfig has no context '{name}'.", f"It has {', '.join(self.names)}.")
        cluster = self._clusters.get(context.cluster)
        if not cluster or not isinstance(cluster.get("server"), str):
            raise _mistake(f"Context '{name}' names a cluster with no server, '{context.cluster}'.", self._get_again)
        if context.user and context.user not in self._users:
            raise _mistake(f"Context '{name}' names a user that is not there, '{context.user}'.", self._get_again)
        return Entry(name, context.namespace or "default", cluster, self._users.get(context.user) or {}, self._paths)

    @property
    def _get_again(self) -> str:
        return f"Correct {' or '.join(self._paths)}, or get your kubeconfig again."


def _read(path: str) -> _File:
    try:
        with open(path, "rb") as file:
            return _parse(path, file.read())
    except OSError as error:
        raise _mistake(f"Cannot read {path}: {error.strerror}.", "Check its permissions.") from None
    except yaml.YAMLError as error:  # Its message would quote the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise _mistake(f"{path}{f':{mark.line + 1}' if mark else ''} is not valid YAML.", "Correct it.") from None
    except ValueError as error:
        raise _mistake(f"{path} is not a kubeconfig: {error}.", "Correct it, or get it again.") from None


@functools.lru_cache(32)
def _parse(path: str, content: bytes) -> _File:
    file = msgspec.convert(yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}, _File)
    folder = os.path.dirname(path)
    for named in (*(file.clusters or ()), *(file.users or ())):
        block = named.cluster or named.user or {}
        block |= {key: os.path.join(folder, str(block[key])) for key in _PATH_KEYS if block.get(key)}
        if isinstance(plugin := block.get("exec"), dict) and "/" in str(plugin.get("command")):
            plugin["command"] = os.path.join(folder, str(plugin["command"]))
    return file


def _mistake(message: str, fix: str) -> BadCredentials:
    return BadCredentials(message, fix=fix, scope=Scope.REGION)
