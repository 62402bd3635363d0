"""What a login to one of the user's own hosts says to them."""

from msgspec import Struct


class Prompt(Struct, frozen=True, kw_only=True):
    host: str
    text: str = ""  # It comes from the host or from OpenSSH, and is not sanitised.
    id: str = ""  # An answer is sent with this. Without one, the text is only to be shown.
    logged_in: bool = False
