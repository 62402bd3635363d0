"""What a call tells the engine of this process: who makes it, from where, and with which credentials."""

import os
import pwd
from collections.abc import Sequence

from skytui.model.errors import BadInput
from skytui.model.requests import CLOUD_VARIABLE_PREFIXES, Caller
from skytui.model.task import GitWorkdir, Task


def current_caller(config_overrides: Sequence[str] = ()) -> Caller:
    try:
        login = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        login = str(os.getuid())
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise BadInput("The current folder no longer exists.", fix="Change to one that does.") from None
    return Caller(
        guest=bool(os.environ.get("SKYTUI_USER")),
        user=os.environ.get("SKYTUI_USER") or os.environ.get("LOGNAME") or os.environ.get("USER") or login,
        home=os.path.expanduser("~"),
        cwd=cwd,
        path=os.environ.get("PATH", os.defpath),
        agent_socket=os.environ.get("SSH_AUTH_SOCK"),
        config_overrides=tuple(config_overrides),
        variables={name: value for name, value in os.environ.items() if name.startswith(CLOUD_VARIABLE_PREFIXES)},
    )


def git_credentials(task: Task) -> dict[str, str]:
    if not isinstance(task.workdir, GitWorkdir):
        return {}
    variables = {**os.environ, **task.envs, **task.secrets}
    return {name: value for name in ("GIT_TOKEN", "GIT_SSH_KEY_PATH") if (value := variables.get(name))}
