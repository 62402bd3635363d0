import tomllib
from pathlib import Path

from core.provision.registry import PROVIDERS
from skytui.model.clouds import CLOUDS, SUPPORTED_CLOUDS


def test_the_table_of_clouds_the_registry_and_the_import_contract_agree():
    assert sorted(cloud.name for cloud in SUPPORTED_CLOUDS) == sorted(PROVIDERS)
    assert len(set(CLOUDS)) == len(CLOUDS)
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())
    contracts = project["tool"]["importlinter"]["contracts"]
    (independent,) = (each["modules"] for each in contracts if each["name"].startswith("The engine knows no provider"))
    packages = {".".join(target.partition(":")[0].split(".")[:3]) for target in PROVIDERS.values()}
    assert set(independent) == {"core.engine", *packages}
