"""The RunInstances request for an order."""

from core.provision.aws import images, marks
from core.provision.aws.api import Record, tagging
from core.provision.base import cloud_init
from core.provision.base.rented import identity, public_key
from core.provision.contract import Order, ProviderContext
from skytui.model.cloud_settings.aws import for_cluster


def for_order(context: ProviderContext, order: Order, *, default_image: bool) -> Record:
    """All but its image, disk and network. One call for all nodes, so that it gets all of them or none."""
    request: Record = {
        "ClientToken": order.name,
        "InstanceType": order.offer.instance_type,
        "MinCount": order.num_nodes,
        "MaxCount": order.num_nodes,
        # The key goes here, so that no key pair is left in the account.
        "UserData": user_data(context, order, context.settings.aws.ssh_user, default_image=default_image),
        # The second hop is for containers.
        "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 2},
        "TagSpecifications": tagging(marks.on(order, context), "instance", "volume", "network-interface"),
    }
    if order.offer.spot:
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        if order.max_price is not None:  # A spot price moves, by default as far as the on-demand price.
            options["MaxPrice"] = f"{order.max_price - order.offer.extras:.6f}"
        request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
    else:
        request["InstanceInitiatedShutdownBehavior"] = "stop"
    if profile := identity(for_cluster(context.settings.aws.remote_identity, order.cluster)):
        request["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    return request


def user_data(context: ProviderContext, order: Order, user: str, *, default_image: bool) -> str:
    at_boot = {"bootcmd": [images.HIDE_SYSTEM_CUDA]} if default_image else {}
    return cloud_init.user_data(order, users=["default", cloud_init.sudoer(user, public_key(context))], **at_boot)


def interfaces(efa_kinds: list[str], subnet_id: str, group_id: str, *, public: bool) -> list[Record]:
    each = {"SubnetId": subnet_id, "Groups": [group_id], "DeleteOnTermination": True}
    cards = [
        each | {"NetworkCardIndex": card, "DeviceIndex": min(card, 1), "InterfaceType": kind}
        for card, kind in enumerate(efa_kinds)
    ] or [each | {"DeviceIndex": 0}]
    return cards if len(cards) > 1 else [cards[0] | {"AssociatePublicIpAddress": public}]
