"""The public images, their SSM parameters, and the price list, none of which moto has."""

import zlib
from typing import NamedTuple


class Image(NamedTuple):
    name: str
    architecture: str
    size_gb: int
    owner: str
    title: str  # What EC2 calls its name.

    def id_in(self, region):
        return f"ami-{zlib.crc32(f'{region}/{self.name}'.encode()):017x}"


def _public_images():
    for release, disk in (("22.04", "ebs-gp2"), ("24.04", "ebs-gp3")):
        for arch, debian_arch in (("x86_64", "amd64"), ("arm64", "arm64")):
            name = f"canonical/ubuntu/server/{release}/stable/current/{debian_arch}/hvm/{disk}/ami-id"
            series = "hvm-ssd/ubuntu-jammy" if release == "22.04" else "hvm-ssd-gp3/ubuntu-noble"
            yield Image(
                name, arch, 8, "099720109477", f"ubuntu/images/{series}-{release}-{debian_arch}-server-20261120"
            )
            name = f"deeplearning/ami/{arch}/base-oss-nvidia-driver-gpu-ubuntu-{release}/latest/ami-id"
            title = f"Deep Learning {'ARM64 ' * (arch == 'arm64')}Base OSS Nvidia Driver GPU AMI (Ubuntu {release})"
            yield Image(name, arch, 75, "amazon", f"{title} 20261120")
        name = f"neuron/dlami/multi-framework/ubuntu-{release}/latest/image_id"
        yield Image(name, "x86_64", 100, "amazon", f"Deep Learning AMI Neuron (Ubuntu {release}) SDK 2.33.0 20261020")


PARAMETERS = {f"/aws/service/{image.name}": image for image in _public_images()}

# The prices are made up. The account has not enabled ap-east-1.
_ZONES = (("us-east-1", "use1-az1", 1), ("us-east-1", "use1-az6", 1), ("us-west-2", "usw2-az2", 1.25))
_ZONES += (("ap-east-1", "ape1-az1", 1.5),)
_TYPES = (
    ("m6i.large,,,2,8,x86_64", 0.1),
    ("m6i.2xlarge,,,8,32,x86_64", 0.4),
    ("m7g.xlarge,,,4,16,arm64", 0.16),
    ("g4dn.xlarge,T4,1,4,16,x86_64", 0.52),
    ("g5g.xlarge,T4g,1,4,8,arm64", 0.42),
    ("g5.8xlarge,A10G,1,32,128,x86_64", 2.4),
    ("p4d.24xlarge,A100,8,96,1152,x86_64", 22),
    ("trn1.2xlarge,Trainium,1,8,32,x86_64", 1.4),
)
INSTANCE_TYPES = [row.partition(",")[0] for row, _ in _TYPES]
PRICE_LIST = (
    "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Arch,Price,SpotPrice,Region,AvailabilityZone\n"
)
PRICE_LIST += "".join(
    f"{row},{price * factor:g},{price * factor / 4:g},{region},{zone}\n"
    for row, price in _TYPES
    for region, zone, factor in _ZONES
)
