"""Names that every provider accepts, from the names that users choose."""

import re
import unicodedata


def legal_name(cluster: str, owner: str, unique: str) -> str:
    """An RFC 1035 label, with room left for a node's number."""
    return "-".join(filter(None, (slug(cluster, 24), slug(owner, 12), unique)))


def slug(text: str, limit: int = 63) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub("[^a-z0-9]+", "-", letters).strip("-")[:limit].rstrip("-")
