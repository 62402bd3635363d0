"""Nebius's resources and operations, kept as the SDK's own messages."""

import itertools
import re
import secrets
from datetime import UTC, datetime

from nebius.api.google.rpc import Status
from nebius.api.nebius.common import v1 as common

from tests.fakes.nebius.rules import Refusal

_PAGE = 2


class Resources:
    def __init__(self):
        self._numbers = itertools.count(1)
        self.by_id = {}
        self.operations = {}
        self.pending = {}  # The work of an operation, which is done once its request has been answered.

    def add(self, prefix, resource):
        """`prefix` is the kind, as ids begin with it."""
        metadata = resource.metadata
        if any(other.metadata.name == metadata.name for other in self.of(prefix, metadata.parent_id)):
            raise Refusal("ALREADY_EXISTS", f"{metadata.name} already exists")
        metadata.id, metadata.created_at = f"{prefix}-e00{secrets.token_hex(8)}", datetime.now(UTC)
        self.by_id[metadata.id] = resource
        return resource

    def of(self, prefix, parent_id=None):
        found = (item for key, item in list(self.by_id.items()) if key.startswith(f"{prefix}-"))
        return [item for item in found if parent_id in (None, item.metadata.parent_id)]

    def get(self, resource_id):
        if resource_id not in self.by_id:
            raise Refusal("NOT_FOUND", f"{resource_id} not found")
        return self.by_id[resource_id]

    def named(self, prefix, request):
        for item in self.of(prefix, request.parent_id):
            if item.metadata.name == request.name:
                return item
        raise Refusal("NOT_FOUND", f"{request.name} not found")

    def root_of(self, resource_id):
        """The tenant that something is in, even after it has gone."""
        while resource_id in self.by_id:
            resource_id = self.by_id[resource_id].metadata.parent_id
        return resource_id if re.match("tenant-", resource_id) else None

    def begin(self, request, resource_id, work=lambda: None):
        if any(self.operations[other].resource_id == resource_id for other in self.pending):
            conflict = common.OperationConflict(resource_id=resource_id)
            raise Refusal("ABORTED", "Another operation is running", operation_conflict=conflict)
        operation = common.Operation(id=f"operation-{next(self._numbers)}", resource_id=resource_id)
        operation.created_by = "useraccount-e00ada"
        operation.created_at, operation.request = datetime.now(UTC), Status.__REGISTRY__.pack_any(request)
        self.operations[operation.id], self.pending[operation.id] = operation, work
        return operation

    def record_own(self, resource_id, description):
        """Nebius lists what it does by itself too, with no request and no account."""
        operation = common.Operation(id=f"operation-{next(self._numbers)}", resource_id=resource_id, status=Status())
        operation.description, operation.created_at = description, datetime.now(UTC)
        self.operations[operation.id] = operation

    def finish_operations(self):
        while self.pending:
            operation = self.operations[next(iter(self.pending))]
            try:
                self.pending.pop(operation.id)()
                operation.status = Status()
            except Refusal as refusal:
                operation.status = refusal.status
            operation.finished_at = datetime.now(UTC)


def page(items, request):
    start = int(request.page_token or 0)
    return items[start : start + _PAGE], str(start + _PAGE) if items[start + _PAGE :] else ""
