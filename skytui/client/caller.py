"""Describes this process to the engine: who makes a call, from where, and with which credentials."""

import os
import pwd
from collections.abc import Sequence

from skytui.model.clouds import CLOUD_VARIABLE_PREFIXES
from skytui.model.requests import Caller
from skytui.model.task import GitWorkdir, Task
from skytui.reader.paths import current_folder

# The token in the user's environment goes only to these. A stranger cannot read what they are sent.
_TOKEN_HOSTS = "github.com gitlab.com bitbucket.org huggingface.co localhost 127.0.0.1"


def current_caller(config_overrides: Sequence[str] = ()) -> Caller:
    try:
        login = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        login = str(os.getuid())
    return Caller(
        is_named_user=bool(os.environ.get("SKYTUI_USER")),
        user=os.environ.get("SKYTUI_USER") or os.environ.get("LOGNAME") or os.environ.get("USER") or login,
        home=os.path.expanduser("~"),
        cwd=current_folder(),
        path=os.environ.get("PATH", os.defpath),
        agent_socket=os.environ.get("SSH_AUTH_SOCK"),
        visible_gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
        config_overrides=tuple(config_overrides),
        variables={name: value for name, value in os.environ.items() if name.startswith(CLOUD_VARIABLE_PREFIXES)},
    )


def git_credentials(task: Task) -> dict[str, str]:
    if not isinstance(task.workdir, GitWorkdir):
        return {}
    variables = {**os.environ, **task.envs, **task.secrets}
    found = {name: value for name in ("GIT_TOKEN", "GIT_SSH_KEY_PATH") if (value := variables.get(name))}
    if "GIT_TOKEN" in found:
        # The task names the host, and may be a stranger's. It chooses freely only for a token that it was given.
        given = "GIT_TOKEN" in task.envs | task.secrets
        found["GIT_TOKEN_HOSTS"] = "*" if given else os.environ.get("GIT_TOKEN_HOSTS") or _TOKEN_HOSTS
    return found
