# Mounts an EBS volume. Repeating it changes nothing. Its own variables are volume (its id), attached_as (its device
# name at AWS), new (yes if it has never held data) and patience (seconds).
fail() { echo "$*" >&2; exit 1; }

# Nitro numbers its disks as they come, but gives each its volume's id as a serial. Xen keeps the attachment's letter.
find_device() {
    serial=vol${volume#vol-}
    for link in "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_$serial" "/dev/xvd${attached_as##*d}"; do
        [ -b "$link" ] && readlink -f "$link" && return
    done
    for file in /sys/block/nvme*/device/serial; do
        grep -qs "^$serial" "$file" && file=${file#/sys/block/} && echo "/dev/${file%%/*}" && return
    done
    return 1
}

probe() { blkid -p -o value -s "$1" "$device" || [ $? = 2 ] || fail "cannot read $device"; }

deadline=$(($(date +%s) + patience))
until device=$(find_device); do
    [ "$(date +%s)" -lt "$deadline" ] || fail "no disk has appeared for $volume"
    sleep 0.2
done

table=$(probe PTTYPE)
if [ -n "$table" ]; then
    partitions=$(lsblk -nrpo NAME,FSTYPE "$device" | awk 'NR > 1 && $2 { print $1 }')
    [ "$(echo "$partitions" | wc -w)" = 1 ] || fail "it has a partition table, and not exactly one file system"
    device=$partitions
fi

root=/mnt/skytui/$volume
mkdir -p "$root"
kind=$(probe TYPE)
if [ -z "$kind" ]; then
    # A new encrypted volume reads as noise, so only `new` can vouch for it.
    [ "$new" = yes ] || cmp -s -n 16777216 "$device" /dev/zero ||
        fail "it has no file system, but is not blank, so it was left as it is"
    mkfs.ext4 -q -m 0 -E "nodiscard,root_owner=$(id -u "$user"):$(id -g "$user")" "$device"
    kind=ext4
    echo formatted
fi
mountpoint -q "$root" || mount "$device" "$root"
keep_mounted "UUID=$(probe UUID)" "$root" "$kind" defaults
bind_to_target "$root"
