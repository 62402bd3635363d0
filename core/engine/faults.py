"""Keeps one unexpected exception from ending the engine, or work that it has to repeat."""

import contextlib
import logging
import time
from collections.abc import Iterator

log = logging.getLogger(__name__)
_QUIET_FOR = 600
_logged_at: dict[tuple[str, type[Exception]], float] = {}


@contextlib.contextmanager
def surviving(work: str) -> Iterator[None]:
    """Log an exception and go on. The caller tries again, so a fault that recurs is logged only now and then."""
    try:
        yield
    except Exception as error:
        key, now = (work, type(error)), time.monotonic()
        if key not in _logged_at or now - _logged_at[key] > _QUIET_FOR:
            _logged_at[key] = now
            log.exception("%s failed, and is tried again", work)
