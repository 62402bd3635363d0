"""Each reader of users' files, with a clean file and what that means."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from skytui.config.load import load_config
from skytui.config.node_pools import load_node_pools
from skytui.home import Home
from skytui.model.requests import Caller
from skytui.task.load import load_entrypoint, load_tasks
from skytui.task.overrides import Overrides
from skytui.volume.load import load_volume


class Reader(NamedTuple):
    name: str  # Of the file, in a folder that is both the skytui home and the current one.
    text: str
    read: Callable[[Path], tuple]  # The values, and the notes.
    values: tuple

    @property
    def is_yaml(self):
        return self.name.endswith(".yaml")


def _caller(path, *flags):
    return Caller(user="me", home=os.environ["HOME"], cwd=str(path.parent), config_overrides=flags)


def _task(path):
    loaded = load_tasks(path)
    (task,) = loaded.tasks
    (wanted,) = task.resources
    return (task.envs, wanted.cloud, wanted.use_spot, wanted.disk_tier, task.run), loaded.notes


def _config(path):
    config = load_config(Home(path.parent), _caller(path, *[path.name] * (path.name == "flag.yaml")))
    settings = config.settings
    return (settings.allowed_clouds, settings.aws.labels, settings.app.bell, settings.app.keys), config.warnings


def _pools(path):
    hosts = load_node_pools(Home(path.parent), _caller(path))["équipe"]
    return tuple((host.address, host.user or host.pool_user, host.price_per_hour) for host in hosts), ()


def _volume(path):
    spec, notes = load_volume(str(path), {})
    return (spec.name, spec.type, spec.size_gb, spec.labels, spec.config), notes


def _envs(path):
    loaded = load_entrypoint(["true"], Overrides(env_file=str(path)))
    return (loaded.tasks[0].envs,), loaded.notes


def _secrets(path):
    loaded = load_entrypoint(["true"], Overrides(secret_file=str(path)))
    return (loaded.tasks[0].secrets,), loaded.notes


_TASK = """\
# A task
run: |
  python train.py \\
    --epochs 3
envs:
  WHO: "René D"
resources:
  infra: aws
  use_spot: true
  disk_tier: high
"""
_CONFIG = """\
# Settings
allowed_clouds: [aws]
aws:
  labels:
    who: "René D"
app:
  bell: false
  keys:
    quit: q
"""
_POOLS = """\
# Hosts
équipe:
  user: "rene"
  price_per_hour: 1.5
  hosts:
    - one
    - ana@two
"""
_VOLUME = """\
# A volume
name: cache
type: k8s-pvc
size: 2Gi
labels:
  who: "René D"
config:
  access_mode: ReadWriteMany
"""
_VARIABLES = '# Variables\nWHO="René D"\nexport EPOCHS=3\n'

_SETTINGS = (("aws",), {"who": "René D"}, False, {"quit": "q"})
_VALUES = ({"WHO": "René D", "EPOCHS": "3"},)
_READERS = (
    Reader("task.yaml", _TASK, _task, ({"WHO": "René D"}, "aws", True, "high", "python train.py \\\n  --epochs 3\n")),
    *(Reader(name, _CONFIG, _config, _SETTINGS) for name in ("config.yaml", ".sky.yaml", "flag.yaml")),
    Reader("ssh_node_pools.yaml", _POOLS, _pools, (("one", "rene", 1.5), ("two", "ana", 1.5))),
    Reader(
        "volume.yaml", _VOLUME, _volume, ("cache", "k8s-pvc", 2, {"who": "René D"}, {"access_mode": "ReadWriteMany"})
    ),
    Reader("vars.env", _VARIABLES, _envs, _VALUES),
    Reader("secrets.env", _VARIABLES, _secrets, _VALUES),
)
READERS = {reader.name: reader for reader in _READERS}
