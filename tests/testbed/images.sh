#!/bin/bash
# Builds the images of the Kubernetes tests from the hosts' disk, and prints the path of their archive.
#
#   localhost/node:test         root, with sshd and Python, and a PATH and variables of its own
#   localhost/nonroot:test      the same as user 1500, who has a home
#   localhost/bare:test         no sshd, no Python and no package manager
#   localhost/installable:test  the same, with a fake apt-get that has both
. "$(dirname "$0")/common.sh"

ARCHIVE=$CACHE/images-$(cat "$SELF" - <<<"$ROOTFS" | cksum | cut -d" " -f1).tar

# image NAME USER LAYER... Its default command only sleeps, so it doubles as the pause image.
image() {
    local name=$1 user=$2 layer digests=() files=()
    shift 2
    for layer; do
        [ -f "$layer.sum" ] || sha256sum "$layer.tar" | cut -d" " -f1 >"$layer.sum"
        digests+=("\"sha256:$(<"$layer.sum")\"")
        files+=("\"$layer.tar\"")
    done
    local IFS=,
    cat >"$name.json" <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Cmd": ["sleep", "infinity"], "User": "$user",
  "Env": ["PATH=/opt/toolkit/bin:/usr/local/bin:/usr/sbin:/usr/bin", "CUDA_VERSION=12.8.1", "AWKWARD=it's \"a\"\\n\$b"]},
 "rootfs": {"type": "layers", "diff_ids": [${digests[*]}]}}
END
    echo "{\"Config\": \"$name.json\", \"RepoTags\": [\"localhost/$name:test\"], \"Layers\": [${files[*]}]}"
}

build() {
    mkdir -p extra/{etc,home/app,opt/toolkit/bin} bare/usr/{bin,sbin} apt/{opt/packages/usr/{bin,sbin},usr/bin}
    printf '#!/bin/sh\necho from the toolkit\n' >extra/opt/toolkit/bin/toolkit
    cat "$ROOTFS/etc/passwd" - <<<"app:x:1500:1500::/home/app:/bin/bash" >extra/etc/passwd
    chown 1500:1500 extra/home/app
    touch bare/usr/bin/.wh.{python3,python3.11,ssh} bare/usr/sbin/.wh.sshd
    for file in usr/bin/{python3,python3.11,ssh} usr/sbin/sshd; do cp -a "$ROOTFS/$file" "apt/opt/packages/$file"; done
    cat >apt/usr/bin/apt-get <<'END'
#!/bin/sh
for package; do
    case $package in
        openssh-server) cp -a /opt/packages/usr/sbin/sshd /usr/sbin ;;
        openssh-client) cp -a /opt/packages/usr/bin/ssh /usr/bin ;;
        python3) cp -a /opt/packages/usr/bin/python3* /usr/bin ;;
    esac
done
END
    chmod +x extra/opt/toolkit/bin/toolkit apt/usr/bin/apt-get
    tar -C "$ROOTFS" -cf base.tar .
    for layer in extra bare apt; do tar -C "$layer" -cf "$layer.tar" .; done
    {
        image node "" base extra
        image nonroot 1500 base extra
        image bare "" base bare
        image installable "" base bare apt
    } | paste -sd, | sed 's/.*/[&]/' >manifest
    mv manifest manifest.json
    tar -cf archive ./*.json ./*.tar --transform 's|^\./||'
    mv archive "$ARCHIVE"
}

need_rootfs
if [ ! -f "$ARCHIVE" ]; then
    cd "$(mktemp -d "$CACHE/images.XXXXXX")"
    build
    rm -r "$PWD"
fi
echo "$ARCHIVE"
