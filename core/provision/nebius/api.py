"""Nebius's services, with their pages and operations."""

import contextlib
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from nebius.aio.request import Request
from nebius.aio.service_error import RequestStatusExtended
from nebius.api.nebius.billing import v1 as billing
from nebius.api.nebius.billing import v1alpha1 as market
from nebius.api.nebius.capacity import v1 as capacity
from nebius.api.nebius.common import v1 as common
from nebius.api.nebius.compute import v1 as compute
from nebius.api.nebius.iam import v1 as iam
from nebius.api.nebius.iam import v2 as iam2
from nebius.api.nebius.vpc import v1 as vpc

from core.provision.base import rented
from core.provision.base.errors import Exists, Missing
from core.provision.contract import ProviderContext, Reporter
from core.provision.nebius import errors
from core.provision.nebius.credentials import Login
from core.provision.nebius.session import Session

T = TypeVar("T")


class Api:
    def __init__(self, context: ProviderContext, login: Login) -> None:
        self.context, self.login = context, login
        self.settings = context.settings.nebius
        self._session = Session(context, login)
        sdk = self._session.sdk
        self.profiles, self.projects = iam.ProfileServiceClient(sdk), iam2.ProjectServiceClient(sdk)
        self.instances, self.disks = compute.InstanceServiceClient(sdk), compute.DiskServiceClient(sdk)
        self.filesystems, self.gpu_clusters = compute.FilesystemServiceClient(sdk), compute.GpuClusterServiceClient(sdk)
        self.images, self.advice = compute.ImageServiceClient(sdk), capacity.ResourceAdviceServiceClient(sdk)
        self.pricing_policies = billing.PricingPolicyServiceClient(sdk)
        self.spot_prices = market.SpotPriceServiceClient(sdk)
        self.subnets = vpc.SubnetServiceClient(sdk)
        self.groups, self.rules = vpc.SecurityGroupServiceClient(sdk), vpc.SecurityRuleServiceClient(sdk)

    async def read(self, method: Callable[..., Request[Any, T]], request: object) -> T:
        return await self._session.call(method, request, [], self.context.settings.provision.api_timeout)

    async def all(self, method: Callable[..., Request[Any, Any]], request: Any, field: str = "items") -> list[Any]:
        items: list[Any] = []
        while True:
            page = await self.read(method, request)
            items += getattr(page, field)
            if not page.next_page_token:
                return items
            request.page_token = page.next_page_token

    async def begin(self, method: Callable[..., Request[Any, Any]], request: object, key: str = "") -> common.Operation:
        """A request with the same `key` is done once. Any error but Transient means that it was not done now."""
        token = uuid.uuid5(uuid.NAMESPACE_URL, f"skytui:{self.context.home_id}/{key}") if key else uuid.uuid4()
        patience = self.context.settings.provision.provider_timeout
        begun = await self._session.call(method, request, [("x-idempotency-key", str(token))], patience, writing=True)
        operation: common.Operation = begun.raw()
        return operation

    async def finish(
        self, service: Any, operation: common.Operation, what: str, reporter: Reporter | None = None
    ) -> str:
        """Returns the id of its resource."""
        asking = common.GetOperationRequest(id=operation.id)
        async for _ in rented.polls(self.context, what, reporter):
            if operation.status is None:
                operation = await self.read(service.operation_service().get, asking)
                operation = operation.raw() if hasattr(operation, "raw") else operation
            if isinstance(operation.status, RequestStatusExtended):
                if error := errors.of_operation(operation.status):
                    raise error
                break
        return operation.resource_id

    async def create(self, service: Any, request: Any, what: str, reporter: Reporter | None = None) -> str:
        """Returns the id of what has the request's name, which must be ours alone."""
        name, parent = request.metadata.name, request.metadata.parent_id
        try:
            operation = await self.begin(service.create, request)
        except Exists:
            found: str = (await self.named(service, parent, name)).metadata.id
            await self.await_latest(service, found, f"Nebius to create {what}", reporter)
            return found
        return await self.finish(service, operation, f"Nebius to create {what}", reporter)

    async def delete(self, service: Any, request: Any) -> None:
        with contextlib.suppress(Missing):
            await self.finish(service, await self.begin(service.delete, request), f"Nebius to delete {request.id}")

    async def named(self, service: Any, parent_id: str, name: str) -> Any:
        kinds = {self.groups: vpc.GetSecurityGroupByNameRequest, self.rules: vpc.GetSecurityRuleByNameRequest}
        request = kinds.get(service, common.GetByNameRequest)(parent_id=parent_id, name=name)
        return await self.read(service.get_by_name, request)

    async def operations(self, service: Any, resource_id: str) -> list[common.Operation]:
        """Oldest first. Nebius drops them after a while."""
        request = common.ListOperationsRequest(resource_id=resource_id)
        found: list[common.Operation] = await self.all(service.operation_service().list, request, "operations")
        return sorted(found, key=lambda operation: operation.created_at.timestamp() if operation.created_at else 0)

    async def await_latest(self, service: Any, resource_id: str, what: str, reporter: Reporter | None = None) -> None:
        for operation in (await self.operations(service, resource_id))[-1:]:
            await self.finish(service, operation, what, reporter)
