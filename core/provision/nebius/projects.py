"""The caller's tenant, and its project in each region."""

import contextlib

from nebius.api.nebius.iam import v2 as iam
from nebius.api.nebius.iam.v1 import GetProfileRequest

from core.provision.base.errors import Denied
from core.provision.base.key_files import unusable
from core.provision.nebius import credentials
from core.provision.nebius.api import Api
from skytui.model.errors import BadRequest, Scope

_CHOOSE = "Set nebius.tenant_id, or put the id in ~/.nebius/NEBIUS_TENANT_ID.txt."


class NoProject(BadRequest):
    pass


async def tenant(api: Api) -> str:
    if named := credentials.named_tenant(api.context, api.login):
        return named
    profile = await api.read(api.profiles.get, GetProfileRequest())
    tenants = [each.tenant_id for each in profile.user_profile.tenants] if profile.user_profile else []
    if profile.service_account_profile:
        home = iam.GetProjectRequest(id=profile.service_account_profile.info.metadata.parent_id)
        with contextlib.suppress(Denied):
            tenants = [(await api.read(api.projects.get, home)).metadata.parent_id]
    if len(tenants) != 1:
        raise unusable(f"The Nebius credentials lead to {' and '.join(tenants) or 'no tenant'}.", _CHOOSE)
    return tenants[0]


async def regions_of_all(api: Api, tenant_id: str) -> dict[str, str]:
    """By project, with those that we would sooner use first."""
    configs = api.settings.region_configs.items()
    regions = {config.project_id: region for region, config in configs if config.project_id}
    try:
        listed: list[iam.Project] = await api.all(api.projects.list, iam.ListProjectsRequest(parent_id=tenant_id))
    except (Denied, BadRequest) as error:
        if not regions:
            fix = f"{_CHOOSE} If you have rights in single projects only, name them in nebius.region_configs."
            raise unusable(f"The Nebius tenant {tenant_id} cannot be used: {error.message}", fix) from None
        return regions

    def preference(project: iam.Project) -> tuple[bool, bool, str]:
        metadata = project.metadata
        return (metadata.id != api.login.project, not metadata.name.startswith("default"), str(metadata.created_at))

    return regions | {project.metadata.id: project.spec.region for project in sorted(listed, key=preference)}


async def project_in(api: Api, region: str) -> str:
    if configured := api.settings.region(region).project_id:
        return configured
    for project, its_region in (await regions_of_all(api, await tenant(api))).items():
        if its_region == region:
            return project
    fix = f"Create one, or set nebius.region_configs.{region}.project_id."
    raise NoProject(f"The Nebius tenant has no project in {region}.", fix=fix, scope=Scope.REGION)
