# Mounts the Nebius filesystem that has this `tag`. Repeating it changes nothing.
root=/mnt/skytui/$tag
mkdir -p "$root"
keep_mounted "$tag" "$root" virtiofs defaults
# A new filesystem is root's. One that holds anything keeps its owner.
if [ "$mode" = rw ] && [ -z "$(ls -A "$root")" ]; then chown "$user": "$root"; fi
bind_to_target "$root"
