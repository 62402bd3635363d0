"""The API key, from where SkyPilot keeps it."""

import re

from core.provision.base.api_keys import KeySource

_LINE = re.compile(r"^\s*(?:export\s+)?(?:lambda_)?api_key[^\S\n]*[=:](.*)$", re.IGNORECASE | re.MULTILINE)


def _parse(text: str) -> str | None:
    keys = {re.split(r"\s#", value)[0].strip().strip("\"'") for value in _LINE.findall(text)} - {""}
    if len(keys) > 1:
        raise ValueError("holds several API keys")
    return keys.pop() if keys else None


SOURCE = KeySource(
    vendor="Lambda",
    variable="LAMBDA_API_KEY",
    file=".lambda_cloud/lambda_keys",
    parse=_parse,
    fix="Make one at https://cloud.lambda.ai/api-keys, and write `api_key = KEY` in ~/.lambda_cloud/lambda_keys.",
)
