"""EC2 in one region of one account. Each method is an action that moto lacks or gets wrong; moto has the rest."""

import time
from fnmatch import fnmatchcase
from xml.etree import ElementTree

from tests.fakes.aws import images
from tests.fakes.aws.instance_calls import InstanceCalls
from tests.fakes.aws.wire import Refused, xml


class Region(InstanceCalls):
    def __init__(self, bed, account, name):
        from moto.ec2.models import ec2_backends

        self.bed, self.name, self.backend = bed, name, ec2_backends[account][name]
        self.servers = {}
        self.placement_groups = {}  # Name: tags.
        self._tokens = {}
        self._listed_from = {}
        # moto's default VPC has no way out.
        vpc, gateway = self.backend.get_default_vpc(), self.backend.create_internet_gateway()
        [table] = self.backend.describe_route_tables(filters={"vpc-id": [vpc.id]})
        self.backend.create_route(table.id, "0.0.0.0/0", gateway_id=gateway.id)

    def answer(self, call):
        self.tick()
        root = getattr(self, call.action, type(call).xml_from_moto)(call)
        for listing in root if call.action.startswith("Describe") else ():
            for item in list(listing):
                if any(self._is_too_new(element.text) for element in item):
                    listing.remove(item)
        return root

    def tick(self):
        for server in self.servers.values():
            server.tick()

    def live(self):
        return [server for server in self.servers.values() if server.state != "terminated"]

    def _made(self, name):
        self._listed_from.setdefault(name, time.time() + self.bed.lag)

    def _is_too_new(self, name):
        return time.time() < self._listed_from.get(name, 0)

    def _once(self, call, make):
        token = (call.action, call.form["ClientToken"])
        if token not in self._tokens:
            self._tokens[token] = (call.form, None)  # Even one that is refused uses its token up.
        if self._tokens[token] == (call.form, None):
            self._tokens[token] = (call.form, make(call))
        if self._tokens[token][0] != call.form:
            raise Refused("IdempotentParameterMismatch", "The token was used with other arguments.")
        return self._tokens[token][1]

    def _image(self, image_id):
        if image := next((each for each in images.PARAMETERS.values() if each.id_in(self.name) == image_id), None):
            return image
        raise Refused("InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")

    def DescribeRegions(self, call):
        return xml(regionInfo=[{"regionName": name} for name in self.bed.regions])

    def _images_named(self, pattern, owners):
        """Each image has an older release, and a stranger has published a newer one under its name."""
        for image in images.PARAMETERS.values():
            for image_id, owner, day in [
                ("ami-0a", image.owner, "01"),
                (image.id_in(self.name), image.owner, "20"),
                ("ami-0bad", "666", "30"),
            ]:
                if fnmatchcase(image.title, pattern) and owner in (owners or [owner]):
                    yield {"imageId": image_id, "creationDate": f"2026-11-{day}T00:00:00.000Z"}

    def DescribeImages(self, call):
        if pattern := call.pairs("Filter", "Name", "Value.1").get("name"):
            return xml(imagesSet=list(self._images_named(pattern, call.listed("Owner"))))
        image = self._image(call.form["ImageId.1"])
        disks = [{"deviceName": "/dev/sda1", "ebs": {"volumeSize": image.size_gb}}]
        disks += self.bed.other_image_disks
        described = {"architecture": image.architecture, "rootDeviceName": "/dev/sda1", "blockDeviceMapping": disks}
        return xml(imagesSet=[{"imageId": call.form["ImageId.1"], **described}])

    def CreateSecurityGroup(self, call):
        root = call.xml_from_moto()
        self._made(root.findtext("groupId"))
        return root

    def DeleteSecurityGroup(self, call):
        if any(call.form["GroupId"] in (group.id for group in s.instance.nics[0].group_set) for s in self.live()):
            raise Refused("DependencyViolation", f"resource {call.form['GroupId']} has a dependent object")
        return call.xml_from_moto()

    def CreatePlacementGroup(self, call):
        name = call.form["GroupName"]
        if name in self.placement_groups:
            raise Refused("InvalidPlacementGroup.Duplicate")
        self.placement_groups[name] = call.pairs("TagSpecification.1.Tag")
        self._made(name)
        return xml(placementGroup={"groupName": name})

    def DescribePlacementGroups(self, call):
        wanted = {name.removeprefix("tag:"): value for name, value in call.pairs("Filter", "Name", "Value.1").items()}
        names = [name for name, tags in self.placement_groups.items() if wanted.items() <= tags.items()]
        return xml(placementGroupSet=[{"groupName": name, "state": "available"} for name in names])

    def DeletePlacementGroup(self, call):
        name = call.form["GroupName"]
        if any(server.instance.placement.group_name == name for server in self.live()):
            raise Refused("InvalidPlacementGroup.InUse")
        if self.placement_groups.pop(name, None) is None:
            raise Refused("InvalidPlacementGroup.Unknown")
        return xml()

    def AllocateAddress(self, call):
        if len(self.backend.addresses) >= 5:
            raise Refused("AddressLimitExceeded", "The maximum number of addresses has been reached.")
        root = call.xml_from_moto()
        root.find("publicIp").text = self.backend.addresses[-1].public_ip = self.bed.lasting_address()
        self._made(root.findtext("allocationId"))
        return root

    def AssociateAddress(self, call):
        server = self.servers[self.backend.get_network_interface(call.form["NetworkInterfaceId"]).instance.id]
        if server.state == "pending":
            raise Refused("IncorrectInstanceState", "The pending instance is not in a valid state for this.")
        root = call.xml_from_moto()
        server.associate(self.backend.address_by_allocation([call.form["AllocationId"]])[0].public_ip)
        return root

    def ReleaseAddress(self, call):
        if any(each.allocation_id == call.form["AllocationId"] and each.eni for each in self.backend.addresses):
            raise Refused("InvalidIPAddress.InUse")
        return call.xml_from_moto()

    def CreateVolume(self, call):
        root = ElementTree.fromstring(self._once(call, lambda call: ElementTree.tostring(call.xml_from_moto())))
        self._made(root.findtext("volumeId"))
        return root

    def AttachVolume(self, call):
        volume, server = self.backend.volumes.get(call.form["VolumeId"]), self.servers[call.form["InstanceId"]]
        if volume and volume.attachment:
            raise Refused("VolumeInUse")
        if volume and volume.zone.name != server.instance.availability_zone:
            raise Refused("InvalidVolume.ZoneMismatch", "The volume is not in the instance's zone.")
        if server.state not in ("running", "stopped"):
            raise Refused("IncorrectState")
        root = call.xml_from_moto()
        self.bed.disks.plug_in(server)
        return root
