"""Makes an order's instances, once however often it is asked."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.aws import disks, efa, firewall, images, instances, network, power, request, volumes
from core.provision.aws.api import Api, Record
from core.provision.aws.refusals import code_of, is_forbidden
from core.provision.base.rented import intended, polls, proxy_command
from core.provision.contract import Machine, Order, Reporter
from core.remote.concurrency import each
from skytui.model.errors import BadRequest, NoCapacity, NoQuota, Offline, ProviderError, Scope, Transient
from skytui.model.resources import DEFAULT_DISK_GB
from skytui.task.images import images_in

# AWS's view of what was made a moment ago may lag.
_LAGGING = ("InvalidGroup.NotFound", "InvalidSecurityGroupID.NotFound", "InvalidPlacementGroup.Unknown")
_ASKED_BEFORE = ("IdempotentParameterMismatch", "IdempotentInstanceTerminated")
_ALWAYS_ENABLED = ("us-east-1", "us-west-2")


async def create(api: Api, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> list[Machine]:
    machines = list(recorded)
    if not machines or not all(machine.provider_id for machine in machines):
        machines = await _Launch(api, order, reporter).run(recorded)
    if machines[0].details.get("elastic"):
        await efa.associate_addresses(api, order, await power.running(api, machines, reporter))
    machines = await power.addressed(api, machines, reporter)
    await volumes.attach(api, order, machines[0], reporter)
    return machines


class _Launch:
    def __init__(self, api: Api, order: Order, reporter: Reporter) -> None:
        self._api, self._order, self._reporter = api, order, reporter
        self._settings = api.context.settings.aws

    async def run(self, recorded: Sequence[Machine]) -> list[Machine]:
        try:
            hardware = await self._hardware()
        except Offline as error:
            if recorded or not await self._reaches_another_region():
                raise
            message = f"Cannot reach {self._api.region}, though other regions answer."
            raise ProviderError(message, scope=Scope.REGION) from error
        efa_kinds = self._efa_kinds(hardware)
        machines = list(recorded) or await self._intend(hardware, efa_kinds)
        self._reporter.record(machines)
        try:
            launched = await self._send(await self._request(machines[0].details, efa_kinds), machines)
        except ProviderError as error:
            # AWS looks for the token first, so a lack of room proves that an earlier call made nothing either.
            if isinstance(error, NoCapacity | NoQuota) or not (recorded or isinstance(error, Transient)):
                self._reporter.record(())
            raise
        launched.sort(key=lambda instance: instance["AmiLaunchIndex"])
        machines = [instances.located(*pair) for pair in zip(machines, launched, strict=True)]
        self._reporter.record(machines)
        return machines

    async def _reaches_another_region(self) -> bool:
        other = next(each for each in (self._api.profile.region, *_ALWAYS_ENABLED) if each != self._api.region)
        try:
            await Api(self._api.context, other).enabled_regions()
        except ProviderError:
            return False
        return True

    async def _hardware(self) -> Record:
        kind = self._order.offer.instance_type
        found = await self._api.listing("ec2:DescribeInstanceTypes", "InstanceTypes", InstanceTypes=[kind])
        if not found:
            raise BadRequest(f"There is no instance type {kind} in {self._api.region}.")
        return found[0]

    def _efa_kinds(self, hardware: Record) -> list[str]:
        if self._order.resources.network_tier != "best":
            return []
        kinds = efa.interface_kinds(hardware)
        if not kinds:
            self._reporter.note(f"warning: {hardware['InstanceType']} has no EFA, so it gets the standard network.")
        return kinds

    async def _intend(self, hardware: Record, efa_kinds: list[str]) -> list[Machine]:
        """What was looked up is recorded with them, so that a replay makes the same request."""
        api, order, settings = self._api, self._order, self._settings
        subnet, details = await each([network.subnet_in(api, order.offer.zone), self._image(hardware, efa_kinds)])
        disk = details.pop("disks_hourly")
        details |= {
            "subnet": subnet["SubnetId"],
            "vpc": subnet["VpcId"],
            "internal": "yes" if settings.use_internal_ips else "",
            "elastic": "yes" if len(efa_kinds) > 1 and not settings.use_internal_ips else "",
            "proxy_command": proxy_command(settings.ssh_proxy_command, api.region),
        }
        price = order.offer.price + disk + (0 if details["internal"] else disks.ADDRESS_HOURLY)
        return [
            replace(
                intended(api.context, order, rank, settings.ssh_user, price),
                stopped_price=disk + (disks.ADDRESS_HOURLY if details["elastic"] else 0),
                details={key: value for key, value in details.items() if value},
            )
            for rank in range(order.num_nodes)
        ]

    async def _image(self, hardware: Record, efa_kinds: list[str]) -> Record:
        resources = self._order.resources
        named = images_in(resources, self._api.region)
        image = await images.choose(self._api, named, hardware, efa=bool(efa_kinds))
        device, least, others = await images.disks_of(self._api, image, hardware)
        size = resources.disk_size or DEFAULT_DISK_GB
        if size < least:
            self._reporter.note(f"warning: the image {image} needs a disk of {least} GB, so it gets that, not {size}.")
        root = disks.of_tier(resources.disk_tier, max(size, least))
        return {
            "image": image,
            "default_image": "yes" if images.is_default(named) else "",
            "root_device": device,
            "disk_gb": str(max(size, least)),
            "other_disks": " ".join(others),
            "disks_hourly": sum(map(disks.hourly, (root, *others.values()))),
        }

    async def _request(self, details: dict[str, str], efa_kinds: list[str]) -> Record:
        api, order = self._api, self._order
        group = await firewall.group_for(api, order, details["vpc"], efa=bool(efa_kinds))
        # An image may say that its other disks are to outlive the instance.
        every = {"DeleteOnTermination": True} | ({"Encrypted": True} if self._settings.disk_encrypted else {})
        mapped = {details["root_device"]: disks.of_tier(order.resources.disk_tier, int(details["disk_gb"])) | every}
        mapped |= dict.fromkeys(details.get("other_disks", "").split(), every)
        parameters = request.for_order(api.context, order, default_image="default_image" in details) | {
            "ImageId": details["image"],
            "BlockDeviceMappings": [{"DeviceName": device, "Ebs": disk} for device, disk in mapped.items()],
            "NetworkInterfaces": request.interfaces(
                efa_kinds, details["subnet"], group, public="internal" not in details
            ),
        }
        if efa_kinds:
            parameters["Placement"] = {"GroupName": await efa.placement_group(api, order)}
        if "elastic" in details:
            await efa.allocate_addresses(api, order)
        return parameters

    async def _send(self, parameters: Record, machines: Sequence[Machine]) -> list[Record]:
        deadline = machines[0].created_at + self._api.context.settings.provision.settle_time
        async for _ in polls(self._api.context, "AWS to take the request"):
            try:
                launched = (await self._run_instances(parameters)).get("Instances")
                break
            except BadRequest as error:
                if code_of(error) in _ASKED_BEFORE:  # And the config has changed since, or they have ended.
                    return await self._find(machines)
                if code_of(error) not in _LAGGING or time.time() > deadline:
                    raise
        if not launched:
            raise Transient("AWS answered ec2:RunInstances with something other than instances.")
        return list(launched)

    async def _run_instances(self, parameters: Record) -> Record:
        try:
            return await self._api.call("ec2:RunInstances", **parameters)
        except ProviderError as error:
            if not is_forbidden(error):
                raise
        # Some policies let only instances be tagged. Their disks and interfaces go with them anyway.
        tags = [each for each in parameters["TagSpecifications"] if each["ResourceType"] == "instance"]
        plainer: Record = parameters | {"TagSpecifications": tags}
        return await self._api.call("ec2:RunInstances", **plainer)

    async def _find(self, machines: Sequence[Machine]) -> list[Record]:
        """AWS also remembers the token of a request that it has refused, and of instances that it lists no more."""
        settled_at = time.time() + self._api.context.settings.provision.settle_time
        async for _ in polls(self._api.context, "AWS to list the instances", self._reporter):
            found = [instance for instance in await instances.find(self._api, machines) if instance]
            if len(found) == len(machines):
                break
            if time.time() > settled_at:
                raise ProviderError("AWS has had this request before, and has no instances from it.")
        return found
