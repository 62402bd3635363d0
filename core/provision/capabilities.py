"""What some providers do besides. The engine and the planner ask for these, and never for a provider's name."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol, runtime_checkable

from core.provision.contract import Machine, Order, Provider, RegistryLogin, Reporter
from core.provision.port_policy import PortPolicy, PortRules
from core.remote.channel import Channel
from skytui.model.errors import ProviderError
from skytui.model.infra import CloudResource, Host, ResourceListing
from skytui.model.volume import Volume


@runtime_checkable
class Stoppable(Protocol):
    async def stop(self, machines: Sequence[Machine], reason: str) -> None:
        """Returns once they have stopped."""

    async def start(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]: ...


@runtime_checkable
class Inspectable(Protocol):
    """Its nodes' logs can be read while their SSH servers are down."""

    def inspect(self, machine: Machine) -> AbstractAsyncContextManager[Channel]: ...


class CannotSwitch(ProviderError):
    """The account may not change what a poweroff does. Machines that were never changed stop when they run `script`."""

    script = ""


@runtime_checkable
class SelfEnding(Protocol):
    """Its nodes can end their own bill."""

    async def ending_script(self, order: Order, machines: Sequence[Machine], *, down: bool) -> str:
        """Get the machines ready to be stopped, or terminated, by the sh script that each runs when its timer fires."""


@runtime_checkable
class Keyed(Protocol):
    """Its nodes can be relied on to end themselves only with a second key, which the user may configure."""

    async def check_node_key(self) -> None:
        """Raises BadCredentials if the key cannot be read, or could not terminate a machine of this account."""

    async def give_node_key(self, machine: Machine) -> str:
        """Store the key on the node and try it there, ending nothing. Return why that failed, if it did."""


@runtime_checkable
class Repriced(Protocol):
    """The price of its spot machines moves while they run, up to their order's `max_price`."""

    async def spot_prices(self, order: Order, since: float) -> Sequence[tuple[float, float]]:
        """Return times from `since` on, oldest first, each with the most that one machine cost an hour from then on."""


@runtime_checkable
class GivesPreemptionNotice(Protocol):
    """Its nodes can find out that they are about to be taken away."""

    def notice_script(self, order: Order) -> str:
        """Python 3.8 that a node runs again and again, and that fails until then. Empty if there is nothing to ask."""


@runtime_checkable
class OpensPorts(Protocol):
    """It has a say in who reaches a cluster's ports. `create` opens none of them, unless the policy is `fixed`."""

    def port_policy(self, region: str | None, cluster: str) -> PortPolicy:
        """Answer from the settings alone, since every plan asks."""

    async def open_ports(
        self, order: Order, machines: Sequence[Machine], rules: PortRules, reporter: Reporter
    ) -> Sequence[Machine]:
        """Replace the rules that were made for the ports. Close before opening, so that a failure widens nothing."""


@runtime_checkable
class ListsResources(Protocol):
    """What it makes is marked as `core.provision.base.tags` says, and so can be found without a record."""

    async def list_resources(self) -> ResourceListing:
        """Everything that any skytui home has made in this account and that costs money, in every region."""

    async def delete_resource(self, resource: CloudResource) -> None: ...


@runtime_checkable
class HasHosts(Protocol):
    """It consists of places with hosts of their own, which `infra` names as regions: pools, or contexts."""

    async def places(self) -> Sequence[str]:
        """From the user's files alone. Raises BadCredentials if there are none."""

    def hosts(self, place: str) -> AsyncIterator[Sequence[Host]]:
        """Now, and again whenever they have changed."""


@runtime_checkable
class Borrowed(Protocol):
    """Its machines are someone's own, so a mount's target may be closed to the SSH user."""

    def may_sudo(self, order: Order, machine: Machine) -> bool:
        """Return whether the user's files now let skytui link such a target with sudo."""


@runtime_checkable
class SupportsVolumes(Protocol):
    """It has volumes. `create` attaches those of its order."""

    async def create_volume(self, volume: Volume, reporter: Reporter) -> Volume:
        """Or find the one that `use_existing` means. Returns it with its place, provider_id, size and price."""

    async def look_at_volume(self, volume: Volume) -> Volume:
        """With its present status and reason."""

    async def delete_volume(self, volume: Volume) -> None:
        """Also one whose creation had no answer."""

    async def mount_volumes(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        """Whatever is left to do once SSH answers, after each create and start."""


@runtime_checkable
class HasNodeIdentity(Protocol):
    """Its nodes can have a cloud identity of their own."""

    def identity_reaches(self, store: str) -> bool:
        """Whether, as configured, they have one for this kind of bucket: "s3", say."""


@runtime_checkable
class Registering(Protocol):
    """It has container registries that the caller's own credentials open."""

    async def registry_login(self, machine: Machine, login: RegistryLogin) -> RegistryLogin:
        """Add a short-lived password, if the registry is the cloud's and the machine may be trusted with one."""


@runtime_checkable
class Permitting(Protocol):
    """Its credentials can be good, and still not be allowed to launch."""

    async def missing_permissions(self, region: str | None) -> Sequence[str]:
        """Return those that can be found without making anything. Only Hosted providers mind `region`."""


class Remains(NamedTuple):
    left: Sequence[str] = ()  # These should have gone with the order: "a firewall rule", say.
    kept: Sequence[str] = ()  # These stay on purpose, for the home's later clusters.


@runtime_checkable
class Firewalled(Protocol):
    """It makes firewalls or keys for an order. They are free, so a survey does not list them."""

    async def remains(self, order: Order, machines: Sequence[Machine]) -> Remains:
        """Look for those that still exist, and change nothing."""


def can_stop(provider: Provider, *, spot: bool) -> bool:
    return isinstance(provider, Stoppable) and (provider.traits.spot_stops or not spot)


def is_cloud(provider: Provider) -> bool:
    """It has one account, and a stock that shows only when machines are asked for."""
    return provider.traits.rented and not isinstance(provider, HasHosts)
