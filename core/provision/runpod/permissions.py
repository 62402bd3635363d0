"""Finds out before a launch whether the API key, which may be limited by service, can read what a launch reads."""

import contextlib

from core.provision.runpod import pods
from core.provision.runpod.api import Api
from skytui.model.errors import BadCredentials, ProviderError, Scope

_READ = {"/pods": "pods", "/catalog/cpus": "the catalog", "/registries": "registries"}
_PASSED: set[object] = set()  # Every operation checks its key, and these calls count against a rate limit.


async def unreadable(api: Api) -> list[str]:
    if api.key.fingerprint in _PASSED:
        return []
    denied = []
    for path, name in _READ.items():
        try:
            await api.get(path, object)
        except BadCredentials:
            denied.append(name)
    return denied


async def require(api: Api) -> None:
    try:
        denied = await unreadable(api)
    except ProviderError:  # It says nothing of the key.
        return
    if not denied:
        _PASSED.add(api.key.fingerprint)
        return
    with contextlib.suppress(BadCredentials):
        if await pods.listing(api):  # A key that fails its check could not end them.
            return
    raise BadCredentials(
        f"RunPod's API key may not read {' or '.join(denied)}.",
        fix="Let it read the catalog, and read and write pods, network volumes and registries.",
        scope=Scope.PROVIDER,
    )
