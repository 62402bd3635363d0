"""Fetches a tool when a task first calls its stub. It runs within the job, with the job's variables and output."""

from __future__ import annotations

import contextlib
import glob
import http.client
import os
import shutil
import subprocess
import sys
import tarfile
import urllib.request

from ..base.commands import succeeds
from ..base.folder import AgentError, NodeFolder, locked, read_json, write_file
from .stock_tools import CONDA, ENVIRONMENT


class Tools:
    def __init__(self, folder: NodeFolder) -> None:
        self._home = folder.home
        self._tools = folder.tools
        self._python = f"{folder.home}/{ENVIRONMENT}/bin/python"
        self._sources = read_json(f"{self._tools}/sources.json")

    def get(self, name: str, arguments: list[str]) -> int:
        """Install a tool. Messages go to stderr, since stdout is the tool's own."""
        os.dup2(2, 1)
        try:
            if name == "venv":
                self._venv(arguments)
                return 0
            with locked(f"{self._tools}/{name}.lock"):  # Jobs may run side by side.
                if not os.path.exists(f"{self._tools}/has-{name}"):
                    {"pip": self._pip, "uv": self._uv, "conda": self._conda}[name]()
                    write_file(f"{self._tools}/has-{name}", b"")
        except (AgentError, OSError) as error:
            print(f"skytui: {error}", file=sys.stderr)
            return 1
        return 0

    def _pip(self) -> None:
        if not succeeds([self._python, "-c", "import pip"]):
            self._put_pip_in(self._python)

    def _put_pip_in(self, python: str) -> None:
        install = [python, self._download("pip", "pip.pyz"), "install", "--no-compile", "--ignore-installed", "pip"]
        _run(install, "pip could not install itself. PIP_INDEX_URL chooses its index.")

    def _venv(self, arguments: list[str]) -> None:
        """Make a virtual environment with a Python whose distribution has left out ensurepip."""
        plain = [word for word in arguments if word != "--upgrade-deps"]
        _run([self._python, "-m", "venv", "--without-pip", *plain], "The environment could not be made.")
        for word in plain:
            if os.path.exists(f"{word}/pyvenv.cfg"):
                self._put_pip_in(os.path.abspath(f"{word}/bin/python"))

    def _uv(self) -> None:
        path = self._download("uv", "uv.tar.gz")
        try:
            with tarfile.open(path) as archive:
                files = {os.path.basename(member.name): archive.extractfile(member) for member in archive}
                for name in ("uvx", "uv"):
                    file = files.get(name)
                    if not file:
                        raise tarfile.TarError(f"it has no {name}")
                    write_file(f"{self._home}/.local/bin/{name}", file.read(), 0o755)
        except (tarfile.TarError, EOFError) as error:
            raise AgentError(f"provision.uv_url does not lead to a release of uv: {error}.") from None
        finally:
            os.unlink(path)

    def _conda(self) -> None:
        installer, prefix = self._download("conda", "conda.sh"), f"{self._home}/{CONDA}"
        try:
            _run(["bash", installer, "-b", "-u", "-p", prefix], "conda's installer failed. Check provision.conda_url.")
        except AgentError:
            with contextlib.suppress(OSError):
                os.unlink(f"{prefix}/bin/conda")  # Otherwise the next call would take it for complete.
            raise
        finally:
            os.unlink(installer)
        # `conda install X` is meant for `python`. But a Python that already has packages must stay the default.
        packages = f"{glob.escape(self._home)}/{ENVIRONMENT}/lib/*/site-packages/*.dist-info"
        if os.path.exists(self._python) and not glob.glob(packages):
            write_file(f"{self._tools}/base-is-default", b"")

    def _download(self, name: str, file_name: str) -> str:
        url, path = self._sources[name].replace("{arch}", os.uname().machine), f"{self._tools}/{file_name}"
        if os.path.exists(path):
            return path
        print(f"skytui: this image has no {name}, so it is fetched once.", file=sys.stderr, flush=True)
        partial = f"{path}.{os.getpid()}"
        try:
            with urllib.request.urlopen(url, timeout=self._sources["timeout"]) as reply, open(partial, "wb") as file:
                shutil.copyfileobj(reply, file)
                if getattr(reply, "length", None):
                    raise OSError("the download was cut short")
            os.replace(partial, path)
        except (OSError, ValueError, http.client.HTTPException) as error:
            fix = f"Set provision.{name}_url to an address that the node can reach, then `skytui start --force`."
            raise AgentError(f"Cannot download {name}: {error}. {fix}") from None
        finally:
            with contextlib.suppress(OSError):
                os.unlink(partial)
        return path


def _run(command: list[str], failure: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise AgentError(f"{failure} It said:\n{done.stdout.decode(errors='replace').strip()}")
