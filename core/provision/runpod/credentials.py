"""The API key, from where RunPod's SDK, SkyPilot or runpodctl keeps it."""

import re
import tomllib

from core.provision.base.api_keys import KeySource


def _parse(text: str) -> str | None:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line \d+", str(error))
        raise ValueError(f"is not valid TOML {line[0] if line else 'at its end'}") from None
    for table in (document.get("default"), document):
        for name, value in table.items() if isinstance(table, dict) else ():
            if name.lower() in ("api_key", "apikey") and isinstance(value, str) and value:
                return value
    return None


SOURCE = KeySource(
    vendor="RunPod",
    variable="RUNPOD_API_KEY",
    file=".runpod/config.toml",
    parse=_parse,
    fix="Make one at https://console.runpod.io/user/settings, and write"
    ' `api_key = "KEY"` under `[default]` in ~/.runpod/config.toml.',
)
