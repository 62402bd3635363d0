"""Machines whose timer only the engine could fire are listed, and rented only once the user has chosen a way out."""

import json

import pytest
from msgspec.structs import replace

import skytui
from skytui.config import consent
from skytui.model.errors import NeedsConsent
from skytui.model.managed import PoolRequest
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, Budget
from skytui.model.workspace import Workspace
from tests.support.managed import submit, task_on
from tests.support.planning import open_planning
from tests.support.pseudo_terminal import PseudoTerminal

DOWN = Autostop(idle_minutes=60, down=True)
QUESTION = "Rely on this computer"


async def test_such_offers_come_last_and_set_no_ceiling_until_the_user_has_a_way_out(tmp_path, monkeypatch):
    with open_planning(tmp_path, monkeypatch) as planning:
        planning.caller, task = replace(planning.caller, trusted=()), "cpus: 2+"
        usual = await planning.plan(task)
        cheapest = planning.clouds[usual.offers[0].cloud]
        cheapest.traits = replace(cheapest.traits, autodown_by="engine", autostop_by="engine")
        assert (await planning.plan(task)).consent is None
        for timer in ({"autostop": DOWN}, {"budget": Budget(max_cost=5)}, {"managed": True}):
            plan = await planning.plan(task, **timer)
            assert plan.consent.worth_asking and not plan.consent.required
            assert plan.offers[0].cloud != usual.offers[0].cloud == plan.offers[-1].cloud
            assert plan.offers[-1].note == "needs your consent"
            assert plan.limits == pytest.approx([2 * plan.hourly])
        for way_out in ("engine.may_enforce=true", "engine.always_on=true"):
            assert (await planning.plan(task, way_out, autostop=DOWN)).offers == usual.offers

        consent.remember(planning.engine.home, False)
        assert not (await planning.plan(task, autostop=DOWN)).consent.worth_asking
        alone = await planning.plan(f"{task}, infra: {usual.offers[0].cloud}", autostop=DOWN)
        assert alone.offers and alone.consent.required and alone.consent.worth_asking
        assert not alone.warnings, "the request for consent already says that only the engine ends them"
        # Work that 0.2.0 stored has a caller with a workspace and no list of what is trusted.
        today, planning.caller = planning.caller, replace(planning.caller, workspace=Workspace())
        assert (await planning.plan(task, autostop=DOWN)).consent
        planning.caller = replace(planning.caller, trusted=None)
        assert (await planning.plan(task, autostop=DOWN)).consent is None
        planning.caller = replace(today, remote=True)
        assert (await planning.plan(task, autostop=DOWN)).consent is None


def test_nothing_is_rented_or_given_a_timer_without_consent_and_a_terminal_asks_once(sky, monkeypatch):
    cloud, box = sky.open("lambda"), sky.box
    cloud.forget_consent()
    timed = ("launch", "--infra", "lambda", "-c", "a", "-i", "60", "--down")
    listed = box.run(*timed, "--dryrun", "-o", "json")
    assert json.loads(listed.stdout)["offers"] and "would be refused" in listed.stderr
    assert "--engine-may-enforce" in box.run(*timed, "-y", expect=2).stderr
    with pytest.raises(NeedsConsent):
        box.finish(box.client.launch(LaunchRequest(task=task_on("lambda"), autostop=DOWN, retry_until_up=True)))
    with pytest.raises(NeedsConsent):
        submit(box, task_on("lambda", run="true"))
    with pytest.raises(NeedsConsent):
        box.client.managed.apply_pool(PoolRequest(name="workers", task=task_on("lambda")))
    project = box.write(".sky.yaml", "engine: {may_enforce: true, always_on: true}")
    refusal = box.run(*timed, "-y", expect=2).stderr
    assert all(words in refusal for words in ("needs your trust", "may_enforce", "always_on"))
    project.write_text("lambda: {node_key_file: ~/.ssh/id_rsa}")
    assert "a project cannot set it" in box.run(*timed, "-y", env={"SKYTUI_TRUST": "1"}, expect=2).stderr
    project.unlink()
    assert cloud.create_call not in cloud.calls

    box.launch("a", "lambda")
    with pytest.raises(NeedsConsent):
        box.client.set_autostop("a", DOWN)
    with pytest.raises(NeedsConsent):
        box.launch("a", "lambda", autostop=DOWN)
    assert box.cluster("a").autostop is None
    box.run("autostop", "a", "-i", "50", "--down", "-y", "--engine-may-enforce")
    monkeypatch.chdir(box.project)
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    python, task = skytui.Client(), skytui.Task.from_yaml("resources: {infra: lambda}")
    python.launch(task, "a", idle_minutes=40, down=True, engine_may_enforce=True)
    with pytest.raises(skytui.BadInput):
        python.launch(task, "a", idle_minutes=30, down=True)
    assert box.cluster("a").autostop.idle_minutes == 40

    with PseudoTerminal(box.command(*timed), box.env, box.project) as terminal:
        terminal.wait_for(QUESTION)
        terminal.send("y\n")
        assert terminal.finish() == 0
    assert box.cluster("a").autostop.idle_minutes == 60
    box.finish(box.client.set_autostop("a", DOWN))
