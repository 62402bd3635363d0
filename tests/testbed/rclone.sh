#!/bin/bash
# Prints the path of a recent rclone, packed as its makers release it. Debian's, which equipped hosts have, is 1.60.
. "$(dirname "$0")/common.sh"

VERSION=1.73
ARCHIVE=$CACHE/rclone-$VERSION.zip

mkdir -p "$CACHE"
if [ ! -f "$ARCHIVE" ]; then
    cd "$(mktemp -d "$CACHE/rclone.XXXXXX")"
    micromamba create -qy -p "$PWD/env" -c conda-forge "rclone=$VERSION" >&2
    python3 -c 'import zipfile; zipfile.ZipFile("archive", "w").write("env/bin/rclone", "release/rclone")'
    mv archive "$ARCHIVE"
    rm -r "$PWD"
fi
echo "$ARCHIVE"
