"""`check` asks Google what the user may not do."""

from tests.fakes.gcp.rules import Refusal


def test_check_lists_the_missing_permissions_or_says_that_it_could_not_ask(gcp):
    box = gcp.box
    box.forks_for_commands = True
    gcp.withheld = {"compute.instances.delete", "compute.firewalls.create"}
    said = box.run("check", "gcp").stdout
    assert "gcp: enabled" in said
    assert "Missing permissions: compute.firewalls.create, compute.instances.delete\n" in said
    box.configure(gcp={"vpc_name": "host-project/shared"})
    assert box.json("check", "gcp")[0]["missing_permissions"] == ["compute.instances.delete"]

    disabled = Refusal(403, "accessNotConfigured", "Cloud Resource Manager API has not been used in project 1 before")
    gcp.refusals["cloudresourcemanager.projects.testIamPermissions"] = [disabled]
    *_, infra = box.client.infra(["gcp"])
    assert (infra.enabled, infra.missing_permissions) == (True, None)
    assert "could not be checked" in infra.note
    assert "Resource Manager" in infra.note
