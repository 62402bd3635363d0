"""Checks a git workdir out on this machine, so that nodes need neither git nor the user's credentials."""

import asyncio
import base64
import contextlib
import hashlib
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote, urlsplit

from core.remote.programs import Outcome, run_program
from skytui.model.errors import SkytuiError
from skytui.model.requests import Caller
from skytui.model.task import GitWorkdir

_locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)


@contextlib.asynccontextmanager
async def checkout(
    workdir: GitWorkdir, cache: Path, caller: Caller, credentials: Mapping[str, str], limit: float
) -> AsyncIterator[Path]:
    """Yield a folder with the checkout. Nothing else changes it until the block ends."""
    url, variables = _access(workdir.url, credentials, caller)
    folder = cache / hashlib.sha256(f"{url}\n{workdir.ref}".encode()).hexdigest()[:24]

    async def git(*arguments: str) -> Outcome:
        # Git would otherwise look for a repository above the folder, if this one were damaged.
        place = ("-C", str(folder), "--git-dir=.git", "--work-tree=.")
        return await run_program(caller, "git", *place, *arguments, limit=limit, variables=variables)

    async def must(*arguments: str) -> None:
        outcome = await git(*arguments)
        if outcome.code:
            shutil.rmtree(folder, ignore_errors=True)
            raise SkytuiError(
                f"Cannot get {workdir.ref or 'the default branch'} of {url}: {outcome.errors[-400:]}",
                fix=f"Check the URL and ref. {_what_it_needs(url, credentials)}",
            )

    async with _locks[folder]:
        if any(folder.glob(".git/*.lock")):  # An earlier git was killed.
            shutil.rmtree(folder)
        folder.mkdir(parents=True, exist_ok=True)
        await must("init", "--quiet")
        await must("config", "remote.origin.url", url)
        await must("config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
        commit = "FETCH_HEAD"
        if (await git("fetch", "--quiet", "--depth=1", "--", "origin", workdir.ref or "HEAD")).code:
            # An abbreviated commit can only be found in the whole history.
            deeper = ["--unshallow"] if (folder / ".git/shallow").exists() else []
            await must("fetch", "--quiet", "--tags", "--prune", *deeper)
            commit = workdir.ref or "HEAD"
        if branch := await _branch(git, workdir.ref):
            if commit == "FETCH_HEAD":
                await must("update-ref", f"refs/remotes/origin/{branch}", commit)
            await must("switch", "--quiet", "--force", "--track", f"--force-create={branch}", f"origin/{branch}")
        else:
            await must("switch", "--quiet", "--force", "--detach", "--", commit)
        if (folder / ".gitmodules").exists():
            await must("submodule", "update", "--quiet", "--init", "--recursive", "--force")
        yield folder


async def _branch(git: Callable[..., Awaitable[Outcome]], ref: str | None) -> str | None:
    """Return the branch that has just been fetched, or None for a tag or a commit."""
    if ref in (None, "HEAD"):
        listed = (await git("ls-remote", "--symref", "origin", "HEAD")).output
        return found[1] if (found := re.match(r"ref: refs/heads/(\S+)", listed)) else None
    # A fetch also updates the remote-tracking branch of that name, if there is such a branch.
    name = str(ref).removeprefix("refs/heads/")
    return None if (await git("show-ref", "--verify", f"refs/remotes/origin/{name}")).code else name


def _access(url: str, credentials: Mapping[str, str], caller: Caller) -> tuple[str, dict[str, str]]:
    """Return the URL without credentials, and variables that hold them. Nodes receive .git, so it must have none."""
    variables = {"GIT_TERMINAL_PROMPT": "0"}
    parts = urlsplit(url)
    if parts.scheme in ("http", "https"):
        login, _, host = parts.netloc.rpartition("@")
        url = parts._replace(netloc=host).geturl()
        if token := _token_for(url, credentials):
            login = login if ":" in login else f"{login or 'x-access-token'}:{token}"
        if login:
            encoded = base64.b64encode(unquote(login if ":" in login else f"{login}:").encode()).decode()
            variables |= {
                "GIT_CONFIG_COUNT": "1",
                "GIT_CONFIG_KEY_0": f"http.{parts.scheme}://{host}/.extraHeader",
                "GIT_CONFIG_VALUE_0": f"Authorization: Basic {encoded}",
            }
    elif key := credentials.get("GIT_SSH_KEY_PATH"):
        path = Path(caller.cwd, caller.expand_home(key))
        variables["GIT_SSH_COMMAND"] = f"ssh -o BatchMode=yes -o IdentitiesOnly=yes -i {shlex.quote(str(path))}"
    return url, variables


def _token_for(url: str, credentials: Mapping[str, str]) -> str | None:
    patterns = credentials.get("GIT_TOKEN_HOSTS", "*").lower().replace(",", " ").split()
    is_meant = any(fnmatchcase(urlsplit(url).hostname or "", pattern) for pattern in patterns)
    return credentials.get("GIT_TOKEN") if is_meant else None


def _what_it_needs(url: str, credentials: Mapping[str, str]) -> str:
    if url.startswith("http") and "GIT_TOKEN" in credentials and not _token_for(url, credentials):
        return f"GIT_TOKEN was not sent. If it is for this host, set GIT_TOKEN_HOSTS={urlsplit(url).hostname}."
    return "A private repository needs GIT_TOKEN or GIT_SSH_KEY_PATH."
