"""The second API key with which Lambda's and RunPod's nodes end themselves, if the user has made one."""

import os

from msgspec.structs import replace

from core.provision.base import node_scripts
from core.provision.base.api_keys import ApiKey, KeySource
from core.provision.contract import Machine, ProviderContext, Traits
from skytui.model.errors import BadCredentials

# The key comes on stdin, and `printf` is built into the shell, so no process has it as an argument.
_STORE = """\
umask 077
mkdir -p "${file%/*}" && printf %s "$text" >"$file.new" && mv "$file.new" "$file" || exit
"""


def traits(usual: Traits, file: str | None) -> Traits:
    return replace(usual, autodown_by="node") if file else usual


def read(context: ProviderContext, source: KeySource, file: str | None, own: ApiKey) -> ApiKey:
    """The file holds the key alone, or has the form of the cloud's usual one."""
    path = os.path.join(context.caller.home, context.caller.expand_home(file or ""))
    if not (file and os.path.exists(path)):
        raise BadCredentials(f"{file or 'Its file'} does not exist.")
    key = source.read(path, file, lambda text: text if len(text.split()) == 1 else source.parse(text))
    if key.secret == own.secret:
        raise BadCredentials(f"{file} holds your own key, which could not be revoked alone.")
    return key


async def give(context: ProviderContext, machine: Machine, file: str, text: str, trial: str) -> str:
    """Store `text` in a file of root's, and run the script `trial`. Return its complaint, if it fails."""
    variables = {"file": file, "text": text}
    done = await node_scripts.run(context, machine, _STORE + trial, variables, as_root=machine.ssh.user != "root")
    return "" if done.code == 0 else f"{done.complaint or 'The test gave no reason'}."
