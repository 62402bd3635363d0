"""skytui and SkyPilot, each in a scratch home with the same price list and account, behind the same few methods."""

import contextlib
import os
import signal
import statistics
from pathlib import Path

from benchmarks.commands import to_exit
from benchmarks.homes import CLUSTER_PREFIX, stock
from tests.support.sandbox import Sandbox
from tests.support.waiting import until

_SEEDER = Path(__file__).with_name("baselines") / "skypilot_clusters.py"
# Small lists that SkyPilot would download beside the prices. Its dry run needs an image, though any will do.
_SIDE_LISTS = {
    "common/accelerators.csv": "AcceleratorName,Clouds\nL4,['AWS']\n",
    "common/metadata.csv": "GPU,MemoryGB,Manufacturer\nL4,24,NVIDIA\n",
    "aws/instance_quota_mapping.csv": "InstanceType,OnDemandInstanceCode,SpotInstanceCode\n",
    "aws/images.csv": "Tag,Region,OS,OSVersion,ImageId,CreationDate\n"
    + "".join(
        f"skypilot:custom-{kind},{region},ubuntu,22.04,ami-12c6146b,20250101\n"
        for kind in ("cpu-ubuntu", "gpu-ubuntu", "gpu-ubuntu-cuda13")
        for region in ("us-east-1", "us-east-2", "us-west-2")
    ),
}


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _open_account(home: Path, endpoint: str) -> dict[str, str]:
    _write(home / ".aws/credentials", "[default]\naws_access_key_id = bench\naws_secret_access_key = not-a-secret\n")
    _write(home / ".aws/config", "[default]\nregion = us-east-1\n")
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}


class Skytui:
    runs = first_runs = 11
    typical = staticmethod(statistics.median)

    def __init__(self, box: Sandbox, endpoint: str, prices: str) -> None:
        self._box, self.command, self.project = box, box.command, box.project
        box.env |= _open_account(box.user_home, endpoint)
        self.env = box.env
        _write(box.catalog / "aws/vms.csv", prices)

    def processes(self) -> list[int]:
        family = [self._box.client.engine_status().pid]
        for parent in family:
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                family += map(int, children.read_text().split())
        return family

    def wait_until_warm(self) -> None:
        """Its first plan goes on asking for the account's zones in the background."""
        until(lambda: any(self._box.home.cache.glob("aws-zones-*.json")), limit=300)

    def stop(self) -> None:
        self._box.client.stop_engine()

    def store_clusters(self, count: int) -> None:
        self.stop()
        stock(self._box, count, jobs=0)
        self._box.run("engine", "start")


class SkyPilot:
    """Only for a process namespace of our own, in which everything else is SkyPilot's."""

    runs, first_runs = 2, 1
    typical = staticmethod(min)  # Few runs are all there is time for, so it gets its best.

    def __init__(self, sky: Path, wheels: Path, home: Path, endpoint: str, prices: str) -> None:
        self._sky, self.project = sky, home / "project"
        for folder in (self.project, home / "tmp"):
            folder.mkdir()
        for name, text in (_SIDE_LISTS | {"aws/vms.csv": prices}).items():
            _write(home / ".sky/catalogs/v8" / name, text)
        self.env = _open_account(home, endpoint) | {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": f"{sky.parent}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(wheels),
        }

    def command(self, *arguments: str) -> list[str]:
        return [str(self._sky), *arguments]

    def processes(self) -> list[int]:
        return list({int(name) for name in os.listdir("/proc") if name.isdecimal()} - {1, os.getpid()})

    def wait_until_warm(self) -> None:
        """Its first dry run has waited for the account's zones."""

    def stop(self) -> None:
        def all_gone() -> bool:
            for pid in (left := self.processes()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not left

        until(all_gone)

    def store_clusters(self, count: int) -> None:
        to_exit(self, [str(self._sky.with_name("python")), str(_SEEDER), CLUSTER_PREFIX, str(count)])
