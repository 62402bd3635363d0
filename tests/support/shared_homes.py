"""One home for several test-bed hosts, with the habits of an unkind network filesystem.

The test bed cannot count on a kernel with NFS, so each host mounts the same folder through a bindfs of its own. As on
NFS, an open file that is deleted keeps its folder from being removed. Locks hold on one host only, as with `nolock` or
GPFS. Root cannot enter, as with `root_squash` and a private home.
"""

HOME = "/home/ubuntu"
_MOUNT = f"""
export=/shared/$(ls /shared | tail -1)
mount -o remount,bind,rw $export
cp -a {HOME}/. $export
runuser -u ubuntu -- bindfs --no-allow-other -o nonempty $export {HOME} </dev/null &>/run/bindfs.log
"""
# sshd keeps root's real id while it reads a user's keys, which NFS allows and FUSE does not.
_READ_KEYS = f"""
echo 'AuthorizedKeysCommand /usr/bin/cat {HOME}/.ssh/authorized_keys
AuthorizedKeysCommandUser ubuntu' >/etc/ssh/sshd_config.d/home.conf
kill -HUP $(cat /run/sshd.pid)
until (read -r </dev/tcp/127.0.0.1/22) 2>/dev/null; do sleep 0.05; done
"""


def share_a_home(hosts, folder, *numbers):
    """Boot the hosts. `folder` is the home as its server has it."""
    folder.mkdir()
    hosts.equipped = True
    for number in numbers:
        hosts.share(number, folder)
        hosts.boot(number)
        hosts.root(number, _MOUNT + _READ_KEYS)
    return folder
