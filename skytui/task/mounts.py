"""Reads `workdir`, `file_mounts` and `volumes`. Nothing here looks at the disk."""

import posixpath
import re
from functools import partial

from msgspec import structs

from skytui.model.task import Bucket, GitWorkdir, Task, VolumeMount
from skytui.model.volume import ClaimConfig
from skytui.reader import fields
from skytui.reader.nodes import Entry, Node, Place, Scalar, Table
from skytui.reader.records import expand, read_record
from skytui.reader.report import Report, suggest
from skytui.task.quantities import parse_size

REMOTE_WORKDIR = "~/sky_workdir"
_BUCKET_FIRST = ("s3", "gs", "r2", "oci", "nebius", "cw", "vastdata")  # The bucket's name follows the scheme.
_SCHEMES = (*_BUCKET_FIRST, "cos", "hf", "https")


def scheme_of(path: str) -> str | None:
    """Return a URI's scheme, or None for a local path."""
    found = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", path)
    return found and found[1]


def read_workdir(node: Node | None, report: Report) -> str | GitWorkdir | None:
    if isinstance(node, Table):
        return read_record(node, GitWorkdir, "workdir", report)
    folder = fields.read_string(node, "workdir", report)
    if node and folder and (scheme_of(folder) or folder.startswith("git@")):
        fix = "For a git repository, write 'workdir: {url: ...}' or pass --git-url."
        report.error(node.place, "workdir is a folder on this machine, not a URL.", fix)
    return folder or None


def read_file_mounts(node: Node | None, report: Report) -> tuple[dict[str, str], dict[str, Bucket]]:
    """Return the copies and the buckets."""
    table = fields.read_table(node, "file_mounts", report)
    copies, buckets = {}, {}
    for target, entry in table.entries.items() if table else ():
        name = f"file_mounts.{target}"
        if scheme_of(target) or not target.strip() or "\0" in target:
            report.error(entry.place, "A mount's target must be a path on the node.", "Write 'target: source'.")
        elif isinstance(entry.value, Table) and (source := _plain_copy(entry.value)):
            report.note(entry.place, "With no 'name', this is a plain copy, and no bucket.", "Write 'target: source'.")
            copies[target] = _read_copy(target, Entry(entry.place, source), name, report)
        elif isinstance(entry.value, Table):
            buckets[target] = _read_bucket(entry.value, entry.place, name, report)
        else:
            copies[target] = _read_copy(target, entry, name, report)
    return copies, buckets


def check_workdir_is_free(targets: list[str], place: Place, report: Report) -> None:
    if REMOTE_WORKDIR in (posixpath.normpath(_rooted(target)) for target in targets):
        message = f"A mount at {REMOTE_WORKDIR} would replace the workdir."
        report.error(place, message, "Mount it somewhere else, or leave the workdir out.")


def with_rooted_targets(task: Task) -> Task:
    """Start relative targets at the workdir, as SkyPilot does."""
    copies = {_rooted(target): source for target, source in task.file_mounts.items()}
    buckets = {_rooted(target): bucket for target, bucket in task.buckets.items()}
    return structs.replace(task, file_mounts=copies, buckets=buckets)


def _rooted(target: str) -> str:
    is_rooted = target == "~" or target.startswith(("/", "~/"))
    return target if is_rooted else "~/" + posixpath.normpath(f"{REMOTE_WORKDIR[2:]}/{target}")


def _plain_copy(table: Table) -> Scalar | None:
    """Return the source of `{source: local path, mode: COPY}`, which can mean only one thing."""
    source, mode = table.get("source"), table.get("mode")
    if table.filled().keys() != {"source", "mode"} or not isinstance(source, Scalar) or not isinstance(mode, Scalar):
        return None
    return source if mode.text.upper() == "COPY" and not scheme_of(source.text) and not source.unresolved else None


def _read_copy(target: str, entry: Entry, name: str, report: Report) -> str:
    errors = len(report.errors)
    source = fields.read_string(entry.value, name, report) or ""
    if not source and len(report.errors) == errors:
        report.error(entry.place, f"The mount {report.quote_key(target)} has no source.", "Write 'target: source'.")
    if target.endswith("/") or source.endswith("/"):
        place = entry.place if target.endswith("/") else entry.value.place
        report.error(place, "Neither side of a mount may end in '/'.", "Name the file or folder itself on both sides.")
    _check_scheme(source, entry.value.place, report)
    return source


def _check_scheme(source: str, place: Place, report: Report) -> None:
    scheme = scheme_of(source)
    if scheme and scheme not in _SCHEMES:
        fix = suggest(f"{scheme}://", [f"{known}://" for known in _SCHEMES])
        report.error(place, f"{report.quote(f'{scheme}://')} is not a known kind of bucket.", fix)


def _read_bucket(table: Table, place: Place, name: str, report: Report) -> Bucket:
    errors = len(report.errors)
    bucket = read_record(table, Bucket, name, report) or Bucket()
    undecided = any(isinstance(node := table.get(key), Scalar) and node.unresolved for key in ("source", "mode"))
    if undecided or len(report.errors) > errors:
        return bucket
    if bucket.mode != "MOUNT_CACHED" and (bucket.type or bucket.config.mount_cached):
        report.error(place, "'type' and 'config.mount_cached' tune a cache.", "Add 'mode: MOUNT_CACHED'.")
    if isinstance(bucket.source, str) and scheme_of(bucket.source):
        _check_existing_bucket(bucket, bucket.source, table, report)
    elif isinstance(bucket.source, tuple) and any(map(scheme_of, bucket.source)):
        report.error(table.place_of("source"), "A list of sources holds only local paths.", "Mount each bucket apart.")
    elif not bucket.name:
        fix = "Add 'name', give a bucket's URI as 'source', or write 'target: path' for a plain copy."
        report.error(place, "A bucket with a local source, or with none, needs a name.", fix)
    return bucket


def _check_existing_bucket(bucket: Bucket, uri: str, table: Table, report: Report) -> None:
    scheme, _, path = uri.partition("://")
    _check_scheme(uri, table.place_of("source"), report)
    if bucket.name and scheme != "cos":
        report.error(table.place_of("name"), "The source's URI already names the bucket.", "Remove 'name'.")
    if bucket.mode == "MOUNT" and scheme in _BUCKET_FIRST and "/" in path.strip("/"):
        fix = "Give the bucket's root, or add 'mode: COPY'."
        report.error(table.place_of("source"), "Only a whole bucket can be mounted.", fix)


def read_volumes(node: Node | None, report: Report) -> dict[str, VolumeMount]:
    table = fields.read_table(node, "volumes", report)
    volumes = {}
    for target, entry in table.entries.items() if table else ():
        name = f"volumes.{target}"
        block = fields.read_table(expand(entry.value, "name"), name, report) or Table(entry.place, {})
        volumes[target] = read_record(block, VolumeMount, name, report) or VolumeMount()
        fields.read_parsed(block.get("size"), f"{name}.size", parse_size, report)
        if sum(block.get(key) is not None for key in ("name", "size", "host_path")) != 1:
            report.error(entry.place, f"{name} needs exactly one of 'name', 'size' and 'host_path'.")
        elif block.get("size") is not None:
            fields.read_parsed(
                block.get("type"), f"{name}.type", partial(fields.parse_choice, choices=["k8s-pvc"]), report
            )
            claim = read_record(block.get("config"), ClaimConfig, f"{name}.config", report)
            if claim and claim.access_mode:  # As Kubernetes spells it.
                config = volumes[target].config | {"access_mode": claim.access_mode}
                volumes[target] = structs.replace(volumes[target], config=config)
        else:
            for key in block.filled().keys() & {"type", "config", "labels"}:
                report.note(block.place_of(key), f"{name}.{key} has no effect without 'size'.", "Remove it.")
    return volumes
