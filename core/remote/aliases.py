"""Asks OpenSSH how it would reach a host, so that every feature of ssh_config means what it does there."""

import os
import pwd
import re
from collections import defaultdict

from msgspec.structs import replace

from core.remote.programs import run_program
from core.remote.target import SshTarget
from skytui.model.errors import HostRefused
from skytui.model.requests import Caller
from skytui.model.settings import PoolHost

_MOST_JUMPS = 8
_DEFAULT_KEY = re.compile(r"~/\.ssh/id_(rsa|dsa|xmss|ecdsa(_sk)?|ed25519(_sk)?)")
_DESTINATION = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<bracketed>.+)\]|(?P<host>[^:]+))(?::(?P<port>\d+))?")
_NO_HOST = "skytui.invalid"  # Only ever given to `ssh -G`, which connects to nothing.

Options = dict[str, list[str]]


async def resolve_pool_host(host: PoolHost, caller: Caller) -> SshTarget:
    """The host's own user and key win over an alias's, and an alias's over the pool's."""
    options = await _ask_openssh(host.address, caller, host.user)
    user, key = host.user, host.identity_file
    if host.pool_user and not user and "@" not in host.address and not await _sets_user(host.address, options, caller):
        user = host.pool_user
        options = await _ask_openssh(host.address, caller, user)
    target = await _target(host.address, options, caller, depth=0)
    own_keys = not all(_DEFAULT_KEY.fullmatch(path) for path in options["identityfile"])
    if key or (host.pool_identity_file and not own_keys):
        first = caller.expand_home(key or host.pool_identity_file or "")
        return replace(target, identity_files=(first, *target.identity_files))
    if host.pool_identity_file:
        return replace(target, identity_files=(*target.identity_files, caller.expand_home(host.pool_identity_file)))
    return target


async def _sets_user(destination: str, options: Options, caller: Caller) -> bool:
    """Whether ssh_config has a block for this very host. A `Host *` user does not outrank the pool's."""
    anywhere = await _ask_openssh(_NO_HOST, caller, None)
    is_alias = options["hostname"][0].lower() != _split(destination)[1].lower()
    return options["user"] != anywhere["user"] or (is_alias and options["user"] != [_login()])


async def _ask_openssh(destination: str, caller: Caller, user: str | None) -> Options:
    named_user, host, port = _split(destination)
    arguments = [*(["-l", user or named_user] if user or named_user else []), *(["-p", port] if port else [])]
    if caller.home != _account_home():  # OpenSSH looks for its files through the password file, not HOME.
        config = f"{caller.home}/.ssh/config"
        arguments += ["-F", config if os.path.exists(config) else os.devnull]
    outcome = await run_program(caller, "ssh", "-G", *arguments, "--", host, limit=30)
    if outcome.code:
        raise HostRefused(f"OpenSSH cannot resolve {destination}: {outcome.errors}.", fix="Correct your ssh_config.")
    options: Options = defaultdict(list)
    for line in outcome.output.splitlines():
        name, _, value = line.partition(" ")
        options[name].append(value)
    return options


async def _target(destination: str, options: Options, caller: Caller, depth: int) -> SshTarget:
    def one(name: str) -> str | None:
        return next((value for value in options[name] if value != "none"), None)

    host, port, user = options["hostname"][0], options["port"][0], options["user"][0]
    tokens = {"%": "%", "h": host, "p": port, "r": user, "n": _split(destination)[1], "d": caller.home, "u": _login()}

    def expand(text: str) -> str:
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def paths(values: list[str]) -> tuple[str, ...]:
        return tuple(caller.expand_home(expand(value)) for value in values if value != "none")

    # OpenSSH prints these on one line with no quoting, but each starts at the root or the home.
    known_hosts = re.split(r" (?=[/~])", " ".join(options["userknownhostsfile"] + options["globalknownhostsfile"]))
    agent = next((value for value in options["identityagent"] if "SSH_AUTH_SOCK" not in value), None)
    proxy_command = one("proxycommand")
    identity_files = paths(options["identityfile"])
    if len(identity_files) > 2 and all(map(_DEFAULT_KEY.fullmatch, options["identityfile"])):
        # Most of OpenSSH's default keys are absent. Without them, a file that is missing is one that the user named.
        identity_files = tuple(path for path in identity_files if os.path.exists(path) or os.path.exists(f"{path}.pub"))
    return SshTarget(
        host=host,
        port=int(port),
        user=user,
        identity_files=identity_files,
        certificate_files=paths(options["certificatefile"]),
        identities_only=one("identitiesonly") == "yes",
        identity_agent=agent and caller.expand_home(expand(agent)),
        forward_agent=one("forwardagent") == "yes",
        jump=await _jumps(one("proxyjump"), caller, depth),
        proxy_command=proxy_command and expand(proxy_command),
        known_hosts_files=paths([re.sub(f"^{re.escape(_account_home())}/\\.ssh/", "~/.ssh/", p) for p in known_hosts]),
        host_key_alias=one("hostkeyalias"),
        must_be_known=one("stricthostkeychecking") in ("true", "yes"),
    )


async def _jumps(hops: str | None, caller: Caller, depth: int) -> SshTarget | None:
    if not hops:
        return None
    if depth >= _MOST_JUMPS:
        raise HostRefused(f"The ProxyJump through {hops} loops.", fix="Give the jump host `ProxyJump none`.")
    earlier, _, last = hops.rpartition(",")
    options = await _ask_openssh(last, caller, None)
    if earlier:
        options["proxyjump"], options["proxycommand"] = [earlier], []
    return await _target(last, options, caller, depth + 1)


def _split(destination: str) -> tuple[str, str, str]:
    match = _DESTINATION.fullmatch(destination)
    if match is None:  # A bare IPv6 address.
        return "", destination, ""
    return match["user"] or "", match["bracketed"] or match["host"], match["port"] or ""


def _account_home() -> str:
    return pwd.getpwuid(os.getuid()).pw_dir


def _login() -> str:
    return pwd.getpwuid(os.getuid()).pw_name
