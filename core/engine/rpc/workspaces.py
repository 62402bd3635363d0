"""The engine's calls that tell a client who it is and which workspace it is in."""

import msgspec

from core.agent.base.folder import write_file
from core.engine.context import Workbench
from core.engine.managed.records import Records
from core.engine.planning import workspaces
from skytui.config.load import load_config
from skytui.config.workspaces import preferred_by_users
from skytui.model.errors import BadInput, EngineError
from skytui.model.requests import PROJECT_FILE, Caller, LaunchRequest
from skytui.model.trust import Concern
from skytui.model.workspace import Owned, Viewpoint
from skytui.sanitise import one_line


def viewpoint(bench: Workbench, managed: Records, caller: Caller) -> Viewpoint:
    live: list[Owned] = [*bench.clusters.live.values(), *bench.volumes.live.values()]
    live += [*managed.jobs.values(), *managed.pools.values()]
    in_use = sorted({record.workspace for record in live})
    try:
        config = load_config(bench.home, caller)
    except BadInput as error:  # Nothing is hidden for that, and whatever bills can still be ended.
        return Viewpoint(
            user=caller.user,
            guests=bench.guests.names,
            workspace=None,
            problem=str(error),
            workspaces=tuple(in_use),
            warnings=bench.warnings(),
        )
    active, ignored = config.workspace, one_line(", ".join(each.key for each in config.untrusted))
    untrusted = [f"{PROJECT_FILE} sets {ignored}, which has no effect until `skytui trust`."] if ignored else []
    return Viewpoint(
        user=caller.user,
        guests=bench.guests.names,
        workspace=active.name,
        source=active.source,
        problem=str(active.refusal or ""),
        workspaces=tuple(dict.fromkeys((*active.names, *in_use))),
        warnings=(*bench.warnings(), *untrusted),
    )


class ViewpointCalls:
    """Each public method is a call of the engine's."""

    def __init__(self, bench: Workbench, managed: Records) -> None:
        self._bench = bench
        self._managed = managed

    def viewpoint(self, caller: Caller) -> Viewpoint:
        return viewpoint(self._bench, self._managed, caller)

    def untrusted(self, caller: Caller, request: LaunchRequest) -> tuple[Concern, ...]:
        return load_config(self._bench.home, caller, request.task.config).untrusted

    def workspace_keys(self, caller: Caller) -> dict[str, object]:
        active = load_config(self._bench.home, caller)
        prefix = f"workspaces.{active.workspace.name}."
        return {each.key.removeprefix(prefix): each.value for each in active.entries if each.key.startswith(prefix)}

    def use_workspace(self, caller: Caller, name: str | None) -> Viewpoint:
        home = self._bench.home
        preferred = {person: its for person, its in preferred_by_users(home).items() if person != caller.person}
        if name is not None:
            preferred[caller.person] = workspaces.usable(load_config(home, caller.choosing(name))).workspace.name
        try:
            write_file(str(home.preferred_workspaces), msgspec.json.encode(preferred))
        except OSError as error:
            raise EngineError(f"Cannot write to {home.preferred_workspaces}: {error.strerror}.") from error
        return self.viewpoint(caller)
