#!/bin/bash
# Builds a cloud image, Debian with systemd and cloud-init, and prints the folder that holds its disk, kernel and initrd.
. "$(dirname "$0")/common.sh"

IMAGE=$CACHE/vm-$(cksum <"$SELF" | cut -d" " -f1)
GUEST_PACKAGES=systemd-sysv,udev,dbus,libpam-systemd,linux-image-cloud-amd64,cloud-init,openssh-server,sudo,cron
GUEST_PACKAGES+=,python3,ifupdown,isc-dhcp-client,iproute2,procps,mount,e2fsprogs,apt

build() {
    unshare --mount mmdebstrap --quiet --variant=essential --architectures=amd64 --include="$GUEST_PACKAGES" \
        --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' bookworm root >&2
    rm -f root/etc/ssh/ssh_host_* root/etc/apt/sources.list
    : >root/etc/resolv.conf
    : >root/etc/machine-id
    echo "/dev/vda / ext4 defaults 0 1" >root/etc/fstab
    # With NoCloud alone, cloud-init asks no metadata service. An RSA host key is slow to make under emulation.
    cat >root/etc/cloud/cloud.cfg.d/90-testbed.cfg <<END
datasource_list: [NoCloud]
locale: false
ssh_genkeytypes: [ed25519]
system_info: {default_user: {name: ubuntu}}
END
    # Tests run commands as root through this port, since a login over SSH would hold the idle timer.
    cat >root/etc/systemd/system/side-door.socket <<END
[Unit]
DefaultDependencies=no
[Socket]
ListenStream=9
Accept=yes
END
    cat >root/etc/systemd/system/side-door@.service <<END
[Unit]
DefaultDependencies=no
[Service]
ExecStart=-/bin/bash
StandardInput=socket
END
    mkdir -p root/etc/systemd/system/sysinit.target.wants
    ln -s ../side-door.socket root/etc/systemd/system/sysinit.target.wants/
    mkdir image
    cp root/boot/vmlinuz-* image/kernel
    cp root/boot/initrd.img-* image/initrd
    mke2fs -q -t ext4 -d root image/disk 2G >&2
    mv -T image "$IMAGE"
}

mkdir -p "$CACHE"
exec 9>"$CACHE/vm.lock"
flock 9
need_packages qemu-system-x86 qemu-utils genisoimage
if [ ! -d "$IMAGE" ]; then
    need_packages mmdebstrap e2fsprogs
    cd "$(mktemp -d "$CACHE/vm.XXXXXX")"
    build
    rm -r --one-file-system "$PWD"
fi
echo "$IMAGE"
