"""Starts the programs that are installed beside this library.

They are loaded by location, because users' projects often put a `core` or `tui` of their own on PYTHONPATH.
"""

import importlib
import os
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

INSTALL_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def run_command() -> None:
    try:
        run("tui.commands.main")
    except KeyboardInterrupt:  # While it was being imported.
        sys.exit(130)


def run(module: str) -> None:
    """Call `main()` of one of our modules."""
    package = module.partition(".")[0]
    spec = PathFinder.find_spec(package, [INSTALL_ROOT])
    if spec is None or spec.loader is None:
        sys.exit(f"skytui's package '{package}' is missing from {INSTALL_ROOT}. Install skytui again.")
    sys.modules[package] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[package])
    importlib.import_module(module).main()


def command_line(module: str, *arguments: str) -> list[str]:
    """The arguments of a new process that runs `module`. Start it with `environment()`."""
    start = f"import sys; sys.path.append({INSTALL_ROOT!r}); from skytui.programs import run; run({module!r})"
    return [sys.executable, "-P", "-c", start, *arguments]


def environment(inherited: Mapping[str, str]) -> dict[str, str]:
    """`inherited` without PYTHONPATH, which could shadow a dependency of a long-lived process."""
    return {name: value for name, value in inherited.items() if name != "PYTHONPATH"}
