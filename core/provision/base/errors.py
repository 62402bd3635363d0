"""The finer kinds of error that several providers' APIs tell apart."""

from skytui.model.errors import BadCredentials, BadRequest, NoCapacity, ProviderError, Transient


class Missing(BadRequest):
    """The provider itself says that what the request names does not exist, which a proxy's 404 does not."""


class Exists(BadRequest):
    pass


class Denied(BadCredentials):
    """The credentials are good, and lack a permission."""


class Unplaced(NoCapacity):
    """The provider gives the same answer for no stock and for a broken rule, which any offer would break."""

    label = "refused"


class TooExpensive(ProviderError):
    """The machine turns out to cost more than its order allows. Nothing was asked for."""

    label = "too expensive"


class BadMachine(ProviderError):
    """A rented machine came up, and is not what was ordered."""

    label = "bad machine"


class Busy(Transient):
    """Nothing was done: too many requests, or another operation has the resource."""


class Throttled(Transient):
    """Refused for coming too soon, and so not carried out."""

    label = "rate limit"
