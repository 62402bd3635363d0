"""Who may reach a cluster's ports."""

from msgspec import Struct

EVERYONE = "0.0.0.0/0"


class Opening(Struct, frozen=True):
    """Ports, and the networks that may reach them. Neither is empty, since some clouds take that to mean all."""

    ports: tuple[str, ...]  # Numbers, or ranges such as 8000-8010.
    sources: tuple[str, ...]  # CIDR blocks.
