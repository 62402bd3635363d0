import msgspec

from core.engine.accounts.callers import Credentials
from skytui.model.requests import Caller

KEYS = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "hush-hush", "RUNPOD_API_KEY": "rp-hush"}
CALLER = Caller(user="me", home="/", cwd="/", variables={"AWS_PROFILE": "work", **KEYS})


def test_a_stored_caller_has_no_secret_and_a_later_engine_completes_it_once_it_has_seen_them():
    stored = Credentials().admit(CALLER)
    assert stored.variables == {"AWS_PROFILE": "work"}
    assert not any(value.encode() in msgspec.json.encode(stored) for value in KEYS.values())
    later = Credentials()
    assert later.are_lost(stored)
    later.admit(CALLER)
    assert not later.are_lost(stored)
    assert later.complete(stored).variables == CALLER.variables
